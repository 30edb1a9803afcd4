/* The queue's entry points. Calls begin in order, overlap, and end in order. */
#include <stdatomic.h>
#include <stdlib.h>

#include "methods.h"
#include "opening.h"
#include "rounds.h"
#include "segment.h"

ns_queue *ns_queue_new(const ns_queue_config *config)
{
    ns_queue *q = calloc(1, sizeof *q);
    if (q)
        q->config = *config;
    return q;
}

static void drop_work(ns_queue *q)
{
    rounds_free(q);
    while (q->segments)
        segment_free(q, q->segments);
}

/* Its calls may be gone by now, so the segments are given another. */
void ns_queue_free(ns_queue *q)
{
    ns_call stand_in = {0};
    for (segment *s = q->segments; s; s = s->next)
        s->call = &stand_in;
    drop_work(q);
    opening_free(q);
    free(q);
}

void ns_queue_post(ns_queue *q, ns_call *parts, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        memset(&parts[i].state, 0, sizeof *parts - offsetof(ns_call, state));
        parts[i].part = i;
        parts[i].fences = q->fences;
        parts[i].next = i ? &parts[i - 1] : atomic_load(&q->posted);
    }
    while (!atomic_compare_exchange_weak(&q->posted, &parts->next, &parts[count - 1]))
        ;
}

void ns_queue_fence(ns_queue *q)
{
    q->fences++;
}

void ns_queue_release(ns_queue *q)
{
    q->released++;
}

void ns_queue_offer(ns_queue *q, uint32_t pool)
{
    q->offered_pool = (uint16_t)pool;
}

static void take_posted(ns_queue *q)
{
    if (!q->posted)
        return;
    ns_call *oldest = NULL;
    for (ns_call *call = atomic_exchange(&q->posted, NULL), *older; call; call = older) {
        older = call->next;
        call->next = oldest;
        oldest = call;
    }
    *(q->first ? &q->last->next : &q->first) = oldest;
    q->unopened = q->unopened ? q->unopened : oldest;
    for (ns_call *call = oldest; call; call = call->next) {
        call->number = q->numbered++;
        q->last = call;
    }
}

static void end_first(ns_queue *q, int state)
{
    ns_call *call = q->first;
    q->first = call->next;
    q->unopened = q->unopened == call ? call->next : q->unopened;
    q->ended++;
    /* Last: a thread that sees the call ended may free it. */
    __atomic_store_n(&call->state, state, __ATOMIC_RELEASE);
}

static void end_calls(ns_queue *q)
{
    for (ns_call *call; (call = q->first) != q->unopened;) {
        if (call->begun < call->plan->length || call->segments)
            return;
        end_first(q, call->refused ? NS_MISMATCHED : NS_DONE);
    }
}

/* More calls are asked for only once all of the open ones are under way. */
static void send_round(ns_queue *q)
{
    uint64_t bytes = 0;
    ns_call *call = q->first;
    while (call != q->unopened && (bytes < ROUND_BYTES || call->begun == call->plan->length)) {
        if (call->begun < call->plan->length)
            bytes += method_of(call)->begin(q, call);
        else
            call = call->next;
    }
    if (call == q->unopened)
        opening_add_to_round(q);
    if (rounds_has_next(q))
        rounds_send(q);
}

/* A collective is in progress while any run is in flight. */
static void keep_time(ns_queue *q, bool busy)
{
    ns_queue_status *s = &q->status;
    if (busy != (s->busy < 0))
        s->busy += busy ? -(int64_t)q->now - 1 : (int64_t)q->now + 1;
    if (busy && !s->first_call)
        s->first_call = q->now;
}

static void take_up_oldest(ns_queue *q)
{
    bool round_is_due = rounds_resume(q) || !q->flight.first;
    end_calls(q);
    if (round_is_due)
        send_round(q);
}

static void make_progress(ns_queue *q)
{
    take_posted(q);
    for (step *s; (s = q->flight.first) && s->run.received == s->run.chunks;)
        take_up_oldest(q);
    if (!q->flight.first)
        opening_send_alone(q);
    keep_time(q, q->flight.first);
}

static void make_progress_within_memory(ns_queue *q)
{
    if (setjmp(q->no_memory))
        q->status.out_of_memory = true;
    else
        make_progress(q);
}

ns_run *ns_queue_advance(ns_queue *q, uint64_t now)
{
    q->now = now;
    if (!q->unsent && !q->failed && !q->status.out_of_memory)
        make_progress_within_memory(q);
    step *s = q->status.out_of_memory ? NULL : q->unsent;
    if (!s)
        return NULL;
    q->unsent = s->next;
    return &s->run;
}

ns_run *ns_queue_awaited(ns_queue *q)
{
    return q->flight.first ? &q->flight.first->run : NULL;
}

void ns_queue_fail(ns_queue *q)
{
    q->failed = true;
    drop_work(q);
    keep_time(q, false);
    for (take_posted(q); q->first; end_first(q, NS_FAILED))
        ns_call_free_evidence(q->first);
}

const ns_queue_status *ns_queue_inspect(const ns_queue *q)
{
    return &q->status;
}

void ns_call_free_evidence(ns_call *call)
{
    free(call->evidence);
    call->evidence = NULL;
}
