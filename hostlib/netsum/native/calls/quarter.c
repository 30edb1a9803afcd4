/* Sums of floats at quarter precision. A segment's life is its scales, and then its lanes. It is
 * encoded once and sent as a raw run, so no resend can change a word or the feedback. */
#include "../codec/wire.h"
#include "codes.h"
#include "methods.h"
#include "non_finite.h"
#include "rounds.h"
#include "segment.h"
#include "tensor.h"

/* No packet moves while a segment is coded. So the first are short, and each is coded while the one
 * before it travels. The longest is a round by itself. It stays in cache, and is coded before the
 * window drains, even if several ranks share the core. */
enum { GROWTH = 2, LONGEST_SEGMENT = ROUND_BYTES / 8 };

static ns_quarter codec_of(const ns_queue *q, const segment *s)
{
    const ns_plan *p = s->call->plan;
    return (ns_quarter){.dtype = p->type.dtype, .ranks = (int32_t)q->config.ranks,
                        .rank = (int32_t)q->config.rank, .divisor = p->divisor,
                        .seed = s->call->seed, .first = s->first, .count = s->count};
}

/* ---- Lanes ---- */

static void on_lanes(ns_queue *q, segment *s, void *words)
{
    ns_quarter codec = codec_of(q, s);
    segment_place_result(q, s);
    if (s->result)
        ns_quarter_decode(&codec, s->codes, words, s->keep_from, s->keep_to, s->result);
    non_finite_restore(s);
    segment_finish(q, s);
}

static void send_lanes(ns_queue *q, segment *s)
{
    ns_quarter codec = codec_of(q, s);
    uint32_t *blocks = segment_allocate(q, s, 4 * blocks_in(s->count)), listed = 0;
    for (uint32_t block = 0; block < blocks_in(s->count); block++)
        if (s->codes[block] & MAGNITUDE)
            blocks[listed++] = block;
    uint32_t each = 4 * ns_quarter_block_words(codec.ranks);
    uint32_t *words = segment_allocate(q, s, listed * each);
    non_finite_count(q, s);
    ns_quarter_encode(&codec, s->codes, s->values, s->feedback, words);
    if (s->feedback)
        tensor_write(&s->call->feedback, 4 * s->first, 4 * s->count, s->feedback);
    ns_run run = rounds_raw(s->call, words, listed * each);
    run.blocks = blocks;
    run.block_bytes = each;
    segment_route(s, &run, 1);
    rounds_add(q, &q->data, &run, s, on_lanes);
}

/* ---- Scales ---- */

static void find_scales(ns_queue *q, segment *s, uint16_t *codes)
{
    ns_quarter codec = codec_of(q, s);
    ns_quarter_scales(&codec, s->values, s->feedback, codes);
}

static void exchange_scales(ns_queue *q, segment *s, uint16_t bits, resume_fn *resume)
{
    uint32_t *words = segment_allocate(q, s, 4 * blocks_in(s->count));
    for (uint64_t i = 0; i < blocks_in(s->count); i++)
        words[i] = s->codes[i] & bits;
    ns_run run = rounds_raw(s->call, words, 4 * blocks_in(s->count));
    run.op = OP_MAX32;
    rounds_add(q, &q->ahead, &run, s, resume);
}

static void on_finite_scales(ns_queue *q, segment *s, void *result)
{
    const uint32_t *largest = result;
    for (uint64_t i = 0; i < blocks_in(s->count); i++)
        s->codes[i] = (uint16_t)(largest[i] | (s->codes[i] & NS_NON_FINITE));
    send_lanes(q, s);
}

/* A rank with an Inf or a NaN wins its block's maximum, and hides the others' scales. Those are then
 * exchanged again. */
static void on_scales(ns_queue *q, segment *s, void *result)
{
    const uint32_t *largest = result;
    uint32_t any = 0;
    for (uint64_t i = 0; i < blocks_in(s->count); i++) {
        uint32_t flag = largest[i] & NS_NON_FINITE;
        s->codes[i] = (uint16_t)(flag ? s->codes[i] | flag : largest[i]);
        any |= flag;
    }
    if (any)
        exchange_scales(q, s, MAGNITUDE, on_finite_scales);
    else
        send_lanes(q, s);
}

/* A seed counts the calls of this method that all ranks accepted. If one that is listed earlier is
 * refused instead, this one is listed again. */
static uint32_t seed_of(const ns_queue *q, const ns_call *call)
{
    uint32_t seed = q->quarter_calls;
    for (const ns_call *c = q->unopened; c != call; c = c->next)
        seed += c->plan->method == NS_QUARTER;
    return seed;
}

static size_t write_scales(ns_queue *q, ns_call *call, void *out)
{
    if (out) {
        call->seed = call->has_seed ? call->seed : seed_of(q, call);
        segment *s = segment_new(q, call, 0, FIRST_SEGMENT);
        segment_read_apart(q, s);
        find_scales(q, s, out);
        segment_free(q, s);
    }
    return 2 * blocks_in(MIN(call->plan->length, FIRST_SEGMENT));
}

static void read_scales(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    for (uint64_t block = 0; block < write_scales(q, call, NULL) / 2; block++)
        call->scales[block] = largest_code(q, rows, stride, block);
    q->quarter_calls++;
}

/* ---- The method ---- */

/* Its scales fill whole chunks, and so do its lanes. */
static uint64_t longest_segment(const ns_queue *q)
{
    uint64_t unit = (uint64_t)q->config.words * NS_BLOCK;
    return MAX(1, LONGEST_SEGMENT / unit) * unit;
}

static uint64_t begin(ns_queue *q, ns_call *call)
{
    uint64_t elements = MIN(GROWTH * call->begun, longest_segment(q));
    segment *s = segment_next(q, call, call->begun ? elements : FIRST_SEGMENT);
    segment_read_apart(q, s);
    if (!s->first) {
        s->codes = call->scales;
        send_lanes(q, s);
        return 2 * s->count;
    }
    s->codes = segment_allocate(q, s, 2 * blocks_in(s->count));
    find_scales(q, s, s->codes);
    exchange_scales(q, s, UINT16_MAX, on_scales);
    return call->begun < call->plan->length ? ROUND_BYTES : 2 * s->count;
}

const method quarter_method = {.write_scales = write_scales, .read_scales = read_scales,
                               .begin = begin};
