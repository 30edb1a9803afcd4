/* The runs in flight, and those gathered for the next round. */
#include "rounds.h"

#include <stdlib.h>

#include "budget.h"

void *reallocate(ns_queue *q, void *memory, size_t size)
{
    void *grown = realloc(memory, MAX(size, 1));
    if (!grown)
        longjmp(q->no_memory, 1);
    return grown;
}

static void append(steps *list, steps more)
{
    if (!more.first)
        return;
    *(list->first ? &list->last->next : &list->first) = more.first;
    list->last = more.last;
}

void rounds_add(ns_queue *q, steps *list, const ns_run *run, segment *s, resume_fn *resume)
{
    step *added = reallocate(q, NULL, sizeof *added);
    *added = (step){.run = *run, .resume = resume, .segment = s};
    added->run.chunks = ns_chunks(run, q->config.words);
    append(list, (steps){added, added});
}

ns_run rounds_raw(const ns_call *call, void *bytes, uint64_t size)
{
    return (ns_run){.format = NS_RAW, .layer = call->layer, .input = bytes, .output = bytes,
                    .length = size, .stop = size};
}

void *rounds_exchange(ns_queue *q, segment *s, size_t size, resume_fn *resume)
{
    parcel *p = &q->parcel;
    size = (size + 3) & ~(size_t)3;
    if (p->size + size >= p->capacity) {
        p->bytes = reallocate(q, p->bytes, 2 * (p->size + size) + 1);
        p->capacity = 2 * (p->size + size) + 1;
    }
    s->resume = resume;
    s->offset = p->size;
    s->next_in_parcel = NULL;
    *(p->first ? &p->last->next_in_parcel : &p->first) = s;
    p->last = s;
    p->layer = MAX(p->layer, s->call->layer);
    p->size += size;
    return memset(p->bytes + s->offset, 0, size);
}

bool rounds_has_next(const ns_queue *q)
{
    return q->ahead.first || q->parcel.first || q->data.first;
}

static void send(ns_queue *q, steps *list)
{
    for (step *s = list->first; s; s = s->next)
        s->run.pool = q->agreed_pool;
    q->unsent = q->unsent ? q->unsent : list->first;
    append(&q->flight, *list);
    *list = (steps){0};
}

void rounds_send_ahead(ns_queue *q)
{
    send(q, &q->ahead);
}

/* An empty parcel has no chunks, and only marks the end of the round before. */
void rounds_send(ns_queue *q)
{
    parcel *p = &q->parcel;
    ns_run run = {.format = NS_RAW, .layer = p->layer, .input = p->bytes, .output = p->bytes,
                  .length = p->size, .stop = p->size};
    rounds_add(q, &q->ahead, &run, p->first, NULL);
    q->ahead.last->is_parcel = true;
    *p = (parcel){0};
    send(q, &q->ahead);
    send(q, &q->data);
}

static void drop_first(steps *list)
{
    step *first = list->first;
    list->first = first->next;
    if (first->is_parcel)
        free(first->run.output);
    free(first);
}

bool rounds_resume(ns_queue *q)
{
    step *done = q->flight.first;
    bool is_parcel = done->is_parcel;
    if (done->run.tally)
        budget_record(q, &done->run);
    if (done->resume)
        done->resume(q, done->segment, done->run.output);
    for (segment *s = done->segment, *next; is_parcel && s; s = next) {
        next = s->next_in_parcel;
        s->resume(q, s, (char *)done->run.output + s->offset);
    }
    if (q->unsent == done)
        q->unsent = done->next;
    drop_first(&q->flight);
    return is_parcel;
}

void rounds_free(ns_queue *q)
{
    send(q, &q->ahead);
    send(q, &q->data);
    while (q->flight.first)
        drop_first(&q->flight);
    q->unsent = NULL;
    free(q->parcel.bytes);
    q->parcel = (parcel){0};
}
