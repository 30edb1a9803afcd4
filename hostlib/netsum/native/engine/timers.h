/* A timer for each chunk of a ring. Only those that are set cost anything: they are in a heap. */
#ifndef TIMERS_H
#define TIMERS_H

#include "../netsum.h"

typedef struct {
    uint64_t when, position;
} timer;

typedef struct {
    timer *heap;
    uint32_t *places;           /* by ring index: its index in the heap + 1, or 0 if it is not set */
    uint32_t count, mask;
} timers;

void timers_set(timers *t, uint64_t position, uint64_t when);
void timers_remove(timers *t, uint64_t position);

static inline bool timers_has(const timers *t, uint64_t position)
{
    return t->count && t->places[position & t->mask];
}

static inline void timers_cancel(timers *t, uint64_t position)
{
    if (timers_has(t, position))
        timers_remove(t, position);
}

static inline uint64_t timers_next(const timers *t)
{
    return t->count ? t->heap->when : NEVER;
}

#endif
