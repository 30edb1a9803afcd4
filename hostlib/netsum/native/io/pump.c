/* A queue of calls on a driver. Whichever thread does the I/O also advances the queue. */
#include "../engine/state.h"
#include "driver.h"
#include "progress.h"

/* While calls are left, the progress thread takes over this soon, unless a thread waits for them. */
#define HAND_OVER_CALLS (MS / 5)
/* The wait for a call of up to this many bytes polls before it sleeps. */
enum { SHORT_CALL_BYTES = 16 << 10 };

static uint64_t advance(void *queue, ns_engine *e, uint64_t now)
{
    ns_queue_offer(queue, ns_engine_pool_version(e));
    for (ns_run *run; (run = ns_queue_advance(queue, now));)
        ns_engine_submit(e, run);
    if (ns_queue_inspect(queue)->out_of_memory && e->state == STATE_RUNNING)
        ns_engine_stop(e, STATE_INTERRUPTED, bit(e->nodes[0].me));
    if (e->state != STATE_RUNNING)
        ns_queue_fail(queue);
    return NEVER;
}

void ns_driver_attach(ns_driver *d, ns_queue *queue)
{
    driver_lock(d);
    driver_set_hook(d, advance, queue);
    driver_unlock(d);
}

void ns_driver_start(ns_driver *d)
{
    driver_lock(d);
    driver_hand_over(d, HAND_OVER_CALLS);
    driver_unlock(d);
}

static int state_of(const void *call)
{
    return ((const ns_call *)call)->state;
}

int ns_driver_finish(ns_driver *d, ns_queue *queue, const ns_call *call, uint64_t timeout)
{
    ns_engine *e = driver_lock(d);
    advance(queue, e, clock_now());
    bool is_short = call->plan->length * call->plan->type.bytes <= SHORT_CALL_BYTES;
    int state = driver_wait(d, state_of, call, timeout, is_short);
    if (state && ns_queue_awaited(queue))
        driver_hand_over(d, HAND_OVER_CALLS);
    driver_unlock(d);
    return state;
}
