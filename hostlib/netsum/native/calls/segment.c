/* A segment's memory, and its place in the call's input and output. */
#include "segment.h"

#include <stdlib.h>

#include "feedback.h"
#include "rounds.h"
#include "tensor.h"

/* Refining a sum that only its owner sees takes two more round trips, which a short one would feel. */
enum { LEAST_ROUTED_BYTES = 128 << 10 };

typedef struct allocation {
    struct allocation *next;
    size_t size;
    max_align_t bytes[];
} allocation;

ns_extent kept_elements(const ns_queue *q, const ns_plan *p)
{
    if (!p->roots)
        return (ns_extent){0, p->length};
    uint64_t share = p->length / p->roots;
    uint32_t index = q->config.rank - p->root;
    return index < p->roots ? (ns_extent){index * share, (index + 1) * share} : (ns_extent){0, 0};
}

segment *segment_new(ns_queue *q, ns_call *call, uint64_t first, uint64_t count)
{
    const ns_plan *p = call->plan;
    ns_extent kept = kept_elements(q, p);
    uint64_t stop = first + MIN(count, p->length - first);
    segment *s = reallocate(q, NULL, sizeof *s);
    *s = (segment){.call = call, .first = first, .count = stop - first,
                   .keep_from = MIN(MAX(kept.first, first), stop) - first,
                   .keep_to = MIN(MAX(kept.stop, first), stop) - first,
                   .routed = p->roots && input_bytes(p) >= LEAST_ROUTED_BYTES,
                   .next = q->segments, .link = &q->segments};
    if (s->next)
        s->next->link = &s->next;
    q->segments = s;
    call->segments++;
    return s;
}

segment *segment_next(ns_queue *q, ns_call *call, uint64_t count)
{
    segment *s = segment_new(q, call, call->begun, count);
    call->begun += s->count;
    return s;
}

void *segment_allocate(ns_queue *q, segment *s, size_t size)
{
    allocation *a = reallocate(q, NULL, sizeof *a + size);
    a->next = s->memory;
    a->size = size;
    s->memory = a;
    q->status.memory += size;
    q->status.most_memory = MAX(q->status.most_memory, q->status.memory);
    return a->bytes;
}

/* The segment's part of a tensor, where it lies or else in a copy. */
static void *view(ns_queue *q, segment *s, const ns_tensor *t, uint64_t each, bool *copied)
{
    uint64_t at = s->first * each, size = s->count * each;
    void *place = tensor_direct(t, at, size, each);
    if ((*copied = !place))
        tensor_read(t, at, size, place = segment_allocate(q, s, size));
    return place;
}

void segment_read_apart(ns_queue *q, segment *s)
{
    bool copied;
    s->values = view(q, s, &s->call->input, s->call->plan->type.bytes, &s->copied);
    if (has_feedback(s->call))
        s->feedback = view(q, s, &s->call->feedback, sizeof(float), &copied);
}

void segment_read(ns_queue *q, segment *s)
{
    if (!has_feedback(s->call)) {
        segment_read_apart(q, s);
        return;
    }
    void *sums = segment_allocate(q, s, s->count * s->call->plan->type.bytes);
    feedback_read_input(s->call, s->first, s->count, sums);
    s->values = sums;
    s->copied = true;
}

/* The kept elements, in bytes of the output. */
static ns_extent kept_bytes(const ns_queue *q, const segment *s)
{
    const ns_plan *p = s->call->plan;
    uint64_t first = (s->first + s->keep_from - kept_elements(q, p).first) * p->type.bytes;
    return (ns_extent){first, first + (s->keep_to - s->keep_from) * p->type.bytes};
}

void segment_place_result(ns_queue *q, segment *s)
{
    if (s->keep_from == s->keep_to)
        return;
    ns_extent kept = kept_bytes(q, s);
    uint64_t size = kept.stop - kept.first;
    s->result = tensor_direct(&s->call->output, kept.first, size, s->call->plan->type.bytes);
    s->staged = !s->result;
    if (s->staged && s->copied)
        s->result = (char *)s->values + s->keep_from * s->call->plan->type.bytes;
    else if (s->staged)
        s->result = segment_allocate(q, s, size);
}

void segment_route(const segment *s, ns_run *run, uint64_t positions)
{
    const ns_plan *p = s->call->plan;
    if (!s->routed)
        return;
    run->route = NS_TO_OWNER;
    run->root = (int32_t)p->root;
    run->origin = s->first * positions;
    run->share = p->length / p->roots * positions;
}

void segment_finish(ns_queue *q, segment *s)
{
    if (s->staged) {
        ns_extent kept = kept_bytes(q, s);
        tensor_write(&s->call->output, kept.first, kept.stop - kept.first, s->result);
    }
    if (!s->feedback)
        feedback_clear(s->call, s->first, s->count);
    segment_free(q, s);
}

void segment_free(ns_queue *q, segment *s)
{
    for (allocation *a = s->memory, *next; a; a = next) {
        next = a->next;
        q->status.memory -= a->size;
        free(a);
    }
    free(s->refinement.elements);
    if ((*s->link = s->next))
        s->next->link = s->link;
    s->call->segments--;
    free(s);
}
