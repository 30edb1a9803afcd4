#define _GNU_SOURCE
#include "balance.h"

#include <sched.h>

#include "wait.h"

#define LOOK_EVERY (200 * US)
/* A move to a processor that other programs keep busy is slow, and so is not soon repeated. */
enum { PAUSE_PER_MOVE = 64 };

/* Counts each processor's ranks. Every rank finds the same one to move: the last on the fullest. */
static int find_mover(const group *g, uint16_t *counts, int *most)
{
    int mover = -1;
    for (int rank = 0; rank < g->ranks; rank++) {
        int processor = atomic_load(&post_at(g, g->step, rank)->processor);
        if (processor < 0 || processor >= CPU_SETSIZE)
            return -1;
        if (++counts[processor] >= *most)
            *most = counts[processor], mover = rank;
    }
    return mover;
}

void balance(group *g, uint64_t time)
{
    /* While yields are paused, the ranks are not all that runs, and the kernel knows better. */
    if (time < g->balance_at || time < g->patience.no_yield_until)
        return;
    g->balance_at = time + LOOK_EVERY;
    uint16_t counts[CPU_SETSIZE] = {0};
    int most = 0, target = -1;
    cpu_set_t allowed, only, found;
    if (find_mover(g, counts, &most) != g->rank || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    for (int processor = 0, fewest = most - 1; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed) && counts[processor] < fewest)
            fewest = counts[processor], target = processor;
    if (target < 0)
        return;
    CPU_ZERO(&only);
    CPU_SET(target, &only);
    /* The move takes a while, and an affinity that somebody else has set meanwhile stands. */
    if (!sched_setaffinity(0, sizeof only, &only) && !sched_getaffinity(0, sizeof found, &found)
        && CPU_EQUAL(&found, &only))
        sched_setaffinity(0, sizeof allowed, &allowed);
    g->balance_at += PAUSE_PER_MOVE * (now() - time);
}
