#define _GNU_SOURCE
#include "wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* How long a waiter may stay awake, with a processor for each rank and without. */
#define AWAKE (1000 * US)
#define AWAKE_CROWDED (200 * US)
#define LEAST_AWAKE (10 * US)
/* How long it spins before it first offers its processor to other threads. */
#define SPIN (4 * US)
/* A yield that lasts this long went to a thread that computes, and keeps its whole time slice. A
 * sleeper would have preempted that thread, so yields stop for a while. */
#define COSTLY_YIELD (1000 * US)
#define YIELD_PAUSE (50 * MS)

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 * MS + (uint64_t)time.tv_nsec;
}

void ring(bell *b)
{
    if (atomic_load(&b->sleepers)) {
        atomic_fetch_add(&b->rings, 1);
        syscall(SYS_futex, &b->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}

bool wait_awake(patience *p, bool crowded, condition *ready, void *context)
{
    readiness state = ready(context);
    for (int spins = 0; state == ELSEWHERE && spins < 16; spins++)
        relax(), state = ready(context);
    if (state == READY)
        return true;
    uint64_t most = crowded ? AWAKE_CROWDED : AWAKE, began = now(), time = began;
    uint64_t awake = p->awake ? p->awake : most;
    while (state != READY && time - began < awake) {
        bool may_yield = time >= p->no_yield_until;
        if (state == ELSEWHERE && time - began < (may_yield ? SPIN : LEAST_AWAKE)) {
            relax();
            time = now();
        } else if (may_yield) {
            uint64_t before = time;
            sched_yield();
            if ((time = now()) - before > COSTLY_YIELD)
                p->no_yield_until = time + YIELD_PAUSE;
        } else {
            return false;
        }
        state = ready(context);
    }
    p->awake = state == READY ? MIN(most, 2 * awake) : MAX(LEAST_AWAKE, awake / 2);
    return state == READY;
}

bool wait_asleep(bell *b, uint64_t until, condition *ready, void *context)
{
    struct timespec time = {(time_t)(until / (1000 * MS)), (long)(until % (1000 * MS))};
    atomic_fetch_add(&b->sleepers, 1);
    uint32_t rings = atomic_load(&b->rings);
    if (ready(context) != READY)
        syscall(SYS_futex, &b->rings, FUTEX_WAIT_BITSET, rings, &time, NULL, FUTEX_BITSET_MATCH_ANY);
    atomic_fetch_sub(&b->sleepers, 1);
    return ready(context) == READY;
}
