#define _GNU_SOURCE
#include "steps.h"

#include <sched.h>

#include "balance.h"
#include "wait.h"

typedef struct {
    const group *group;
    int arrived; /* every rank below this one has */
} barrier;

static bool has_arrived(const group *g, int rank)
{
    return atomic_load(&post_at(g, g->step, rank)->step) == g->step;
}

static readiness all_arrived(void *context)
{
    barrier *b = context;
    const group *g = b->group;
    while (b->arrived < g->ranks && has_arrived(g, b->arrived))
        b->arrived++;
    if (b->arrived == g->ranks)
        return READY;
    int here = sched_getcpu();
    for (int rank = b->arrived; rank < g->ranks; rank++) {
        post *p = post_at(g, g->step, rank);
        if (atomic_load_explicit(&p->processor, memory_order_relaxed) == here
            && !has_arrived(g, rank))
            return BEHIND_ME;
    }
    return ELSEWHERE;
}

/* Collects the ranks that have left short of this step. Leaving is read first, as it comes last. */
static bool any_gone(const group *g, rank_set *gone)
{
    bool any = false;
    for (int rank = 0; rank < g->ranks; rank++)
        if (has_left(g, rank) && !has_arrived(g, rank))
            add_rank(gone, rank), any = true;
    return any;
}

static readiness wait_is_over(void *context)
{
    const group *g = ((barrier *)context)->group;
    return has_failed(g) || any_gone(g, &(rank_set){0}) ? READY : all_arrived(context);
}

/* A rank may end once a step is complete. One that ended before that, even if it had arrived, has
 * died within the call. */
static bool any_died(const group *g, rank_set *dead)
{
    barrier b = {g, 0};
    bool any = false;
    for (int rank = 0; rank < g->ranks && all_arrived(&b) != READY; rank++)
        if (group_died(g, rank))
            add_rank(dead, rank), any = true;
    return any && all_arrived(&b) != READY;
}

/* Looking for deaths costs a system call for each rank, so one waiter does it for all. */
static bool takes_roll_call(group *g)
{
    uint32_t next = g->roll_calls + 1;
    bool mine = atomic_compare_exchange_strong(&g->header->roll_calls, &g->roll_calls, next);
    g->roll_calls += mine;
    return mine;
}

/* The checks that are made once a SLICE, and at the deadline. */
static status look_around(call *c, uint64_t time, uint64_t waited)
{
    group *g = c->group;
    rank_set missing = {0}, dead = {0};
    if ((takes_roll_call(g) || time >= c->deadline) && any_died(g, &dead))
        return group_fail(g, DIED, &dead);
    for (int rank = 0; rank < g->ranks; rank++)
        if (!has_arrived(g, rank))
            add_rank(&missing, rank);
    if (time >= c->deadline)
        return group_fail(g, LATE, &missing);
    c->attend_at = MIN(time + SLICE, c->deadline);
    if (c->attend(c, &missing, waited))
        return DONE;
    return g->header ? group_blame(g, INTERRUPTED, g->rank) : INTERRUPTED;
}

static status sleep_at(call *c, barrier *b)
{
    group *g = c->group;
    for (uint64_t began = now();;) {
        wait_asleep(&g->header->steps, c->attend_at, wait_is_over, b);
        /* A step that every rank has reached is good, whatever has become of them since. */
        status result = group_failure(g);
        if (all_arrived(b) == READY)
            return DONE;
        rank_set gone = {0};
        uint64_t time = now();
        if (!result && any_gone(g, &gone))
            result = group_fail(g, GONE, &gone);
        if (result || (time >= c->attend_at && (result = look_around(c, time, time - began))))
            return result;
    }
}

static status check_agreement(call *c)
{
    const group *g = c->group;
    for (int rank = 0; rank < g->ranks; rank++)
        if (memcmp(&post_at(g, g->step, rank)->call, &c->descriptor, sizeof(descriptor)))
            return MISMATCH;
    c->agreed = true;
    return DONE;
}

status step(call *c)
{
    group *g = c->group;
    status result;
    if (has_failed(g))
        return group_failure(g);
    if (c->agreed) {
        uint64_t time = now();
        if (time >= c->attend_at && (result = look_around(c, time, 0)))
            return result;
        if (g->crowded)
            balance(g, time);
    }
    post *mine = post_at(g, ++g->step, g->rank);
    mine->call = c->descriptor;
    atomic_store_explicit(&mine->processor, sched_getcpu(), memory_order_relaxed);
    atomic_store(&mine->step, g->step);
    /* The last rank to arrive sees all the others, so it alone need wake them. */
    barrier b = {g, 0};
    if (all_arrived(&b) == READY)
        ring(&g->header->steps);
    else if (!wait_awake(&g->patience, g->crowded, all_arrived, &b) && (result = sleep_at(c, &b)))
        return result;
    return c->agreed ? DONE : check_agreement(c);
}
