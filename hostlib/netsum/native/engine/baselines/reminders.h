/* Reminders, as ATP and DSA have them. Their switches have no tracker, so a chunk can be split
 * between a slot and its reducer. The reducer then flushes the slot, on a timer. */
#ifndef REMINDERS_H
#define REMINDERS_H

#include "../state.h"

static inline bool has_reminders(const ns_engine *e)
{
    return e->config.reminder;
}

/* A probe comes no sooner than a reminder could have finished the chunk. */
static inline uint64_t reminders_delay_first_probe(const ns_engine *e, uint64_t wait)
{
    return wait + 2 * e->config.reminder;
}

static inline uint64_t reminders_delay_next_probe(const ns_engine *e, uint64_t wait)
{
    return MAX(wait, e->config.reminder);
}

static inline uint64_t reminders_next(const ns_engine *e)
{
    return MIN(timers_next(&e->nodes[0].reminders), timers_next(&e->nodes[1].reminders));
}

/* Sets an open sum's timer, unless it is set or the policy has no reminders. */
void reminders_start(ns_engine *e, int level, uint64_t position, uint64_t now);
/* Sends those that are due. */
void reminders_tick(ns_engine *e, uint64_t now);

#endif
