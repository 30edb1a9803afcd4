/* Calls whose bytes travel as they are: broadcast, all_gather, and sums of floats in rank order. */
#include "methods.h"
#include "rounds.h"
#include "segment.h"
#include "tensor.h"

/* The segment's elements of each of these ranks, side by side in rows. */
static void gather(ns_queue *q, segment *s, uint32_t root, uint32_t roots, void *rows,
                   resume_fn *resume)
{
    uint64_t size = s->count * s->call->plan->type.bytes;
    ns_run run = rounds_raw(s->call, rows, roots * size);
    run.route = NS_FROM_SOURCE;
    run.root = (int32_t)root;
    run.share = roots > 1 ? size : 0;
    run.input = s->values;
    run.start = s->values ? (q->config.rank - root) * size : 0;
    run.stop = s->values ? run.start + size : 0;
    /* A rank that is alone has all that it needs. */
    run.length = q->config.ranks > 1 ? run.length : 0;
    rounds_add(q, &q->data, &run, s, resume);
}

/* ---- Copies. An element is a byte, and the output has each root's input in turn. ---- */

static bool has_output(const ns_call *call)
{
    return call->output.data || call->output.count;
}

static bool finish_copy(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    const ns_plan *p = call->plan;
    (void)q;
    for (uint32_t i = 0; has_output(call) && i < p->roots; i++)
        tensor_write(&call->output, i * p->length, p->length, rows + (p->root + i) * stride);
    return true;
}

static void on_copied(ns_queue *q, segment *s, void *rows)
{
    const ns_plan *p = s->call->plan;
    for (uint32_t i = 0; has_output(s->call) && i < p->roots; i++) {
        const void *row = p->root + i == q->config.rank ? s->values : (char *)rows + i * s->count;
        tensor_write(&s->call->output, i * p->length + s->first, s->count, row);
    }
    segment_free(q, s);
}

/* Each root gives whole chunks, so that nearly every chunk has one source. */
static uint64_t begin_copy(ns_queue *q, ns_call *call)
{
    const ns_plan *p = call->plan;
    uint64_t chunk = 4 * q->config.words;
    segment *s = segment_next(q, call, (ROUND_BYTES / p->roots / chunk + 1) * chunk);
    if (q->config.rank - p->root < p->roots)
        segment_read(q, s);
    void *rows = NULL;
    if (p->roots == 1 && !s->values)
        rows = tensor_direct(&call->output, s->first, s->count, 1);
    if (!rows && (p->roots > 1 || !s->values))
        rows = segment_allocate(q, s, p->roots * s->count);
    gather(q, s, p->root, p->roots, rows, on_copied);
    return p->roots * s->count;
}

const method copy_method = {.finish = finish_copy, .begin = begin_copy};

/* ---- Sums in rank order. ---- */

static void add_rows(ns_queue *q, segment *s, const char *rows, size_t stride)
{
    const ns_plan *p = s->call->plan;
    segment_place_result(q, s);
    for (uint64_t at = s->keep_from; at < s->keep_to; at += NS_BLOCK)
        ns_sum_small(p->type.dtype, rows + at * p->type.bytes, stride, (int)q->config.ranks,
                     (uint32_t)MIN(NS_BLOCK, s->keep_to - at), p->divisor,
                     (char *)s->result + (at - s->keep_from) * p->type.bytes);
    segment_finish(q, s);
}

static bool finish_sum(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    add_rows(q, segment_new(q, call, 0, call->plan->length), rows, stride);
    return true;
}

static void on_gathered(ns_queue *q, segment *s, void *rows)
{
    size_t size = s->count * s->call->plan->type.bytes;
    memcpy((char *)rows + q->config.rank * size, s->values, size);
    add_rows(q, s, rows, size);
}

static uint64_t begin_sum(ns_queue *q, ns_call *call)
{
    uint64_t each = (uint64_t)q->config.ranks * call->plan->type.bytes;
    segment *s = segment_next(q, call, ROUND_BYTES / each + 1);
    segment_read(q, s);
    gather(q, s, 0, q->config.ranks, segment_allocate(q, s, s->count * each), on_gathered);
    return s->count * each;
}

const method rank_order_method = {.finish = finish_sum, .begin = begin_sum};
