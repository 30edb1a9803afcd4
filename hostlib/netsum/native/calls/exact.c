/* Reductions that lose nothing: sums of integers, and max and min. */
#include "../codec/exact.h"
#include "../codec/wire.h"
#include "methods.h"
#include "rounds.h"
#include "segment.h"

enum { SEGMENT_ELEMENTS = ROUND_BYTES / 4 };

static bool finish(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    const ns_plan *p = call->plan;
    segment *s = segment_new(q, call, 0, p->length);
    segment_place_result(q, s);
    rows += s->keep_from * p->type.bytes;
    uint64_t count = s->keep_to - s->keep_from;
    if (p->method == NS_KEYS)
        keys_reduce(p->type, p->least, rows, stride, q->config.ranks, count, s->result);
    else
        limbs_reduce(p->type, p->divisor, rows, stride, q->config.ranks, count, s->result);
    segment_finish(q, s);
    return true;
}

static void on_combined(ns_queue *q, segment *s, void *words)
{
    const ns_plan *p = s->call->plan;
    const uint32_t *kept = (uint32_t *)words + s->keep_from * s->words;
    uint64_t count = s->keep_to - s->keep_from;
    segment_place_result(q, s);
    if (p->method == NS_KEYS)
        keys_decode(p->type, p->least, kept, count, s->result);
    else
        limbs_decode(p->type, q->config.ranks, s->words, p->divisor, kept, count, s->result);
    segment_finish(q, s);
}

/* Returns the words, for the caller to fill. */
static uint32_t *send(ns_queue *q, segment *s, uint32_t words_each, int op)
{
    uint64_t size = 4 * s->count * (s->words = words_each);
    uint32_t *words = segment_allocate(q, s, size);
    ns_run run = rounds_raw(s->call, words, size);
    run.op = op;
    segment_route(s, &run, 4 * words_each);
    rounds_add(q, &q->data, &run, s, on_combined);
    return words;
}

static uint64_t begin_keys(ns_queue *q, ns_call *call)
{
    const ns_plan *p = call->plan;
    uint32_t each = p->type.bytes == 8 ? 2 : 1;
    segment *s = segment_next(q, call, SEGMENT_ELEMENTS / each);
    segment_read(q, s);
    uint32_t *words = send(q, s, each, each == 2 ? OP_MAX64 : OP_MAX32);
    keys_encode(p->type, p->least, s->values, s->count, words);
    return 4 * each * s->count;
}

const method keys_method = {.finish = finish, .begin = begin_keys};

/* ---- Integers. Ranks agree on the words that each segment's largest needs. ---- */

static uint8_t most(const uint8_t *counts, size_t stride, uint32_t ranks)
{
    uint8_t largest = 1;
    for (uint32_t rank = 0; rank < ranks; rank++)
        largest = MAX(largest, counts[rank * stride]);
    return MIN(largest, MOST_LIMBS);
}

static uint8_t count_limbs(ns_queue *q, const segment *s)
{
    return limbs_needed(s->call->plan->type, q->config.ranks, s->values, s->count);
}

static size_t write_limbs(ns_queue *q, ns_call *call, void *out)
{
    if (out) {
        segment *s = segment_new(q, call, 0, SEGMENT_ELEMENTS);
        segment_read(q, s);
        *(uint8_t *)out = count_limbs(q, s);
        segment_free(q, s);
    }
    return 1;
}

static void read_limbs(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    call->scales[0] = most((const uint8_t *)rows, stride, q->config.ranks);
}

static void send_limbs(ns_queue *q, segment *s, uint32_t limbs)
{
    uint32_t *words = send(q, s, limbs, OP_SUM);
    limbs_encode(s->call->plan->type, q->config.ranks, limbs, s->values, s->count, words);
}

static void on_limbs(ns_queue *q, segment *s, void *counts)
{
    send_limbs(q, s, most(counts, 1, q->config.ranks));
}

static uint64_t begin_limbs(ns_queue *q, ns_call *call)
{
    segment *s = segment_next(q, call, SEGMENT_ELEMENTS);
    segment_read(q, s);
    if (!s->first || limbs_always_one(call->plan->type)) {
        send_limbs(q, s, call->scales[0]);
    } else {
        uint8_t *counts = rounds_exchange(q, s, q->config.ranks, on_limbs);
        counts[q->config.rank] = count_limbs(q, s);
    }
    return 4 * s->count;
}

const method limbs_method = {finish, write_limbs, read_limbs, begin_limbs};
