/* Waiting for other ranks: awake while that pays, and then asleep on a futex. */
#ifndef WAIT_H
#define WAIT_H

#include "group.h"

/* The longest sleep, and so the longest that a death or a signal goes unnoticed. */
#define SLICE (100 * MS)

typedef enum {
    READY,
    ELSEWHERE, /* not yet */
    BEHIND_ME  /* not yet, and a rank that is needed last ran on this processor */
} readiness;
typedef readiness condition(void *context);

static inline void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

/* Nanoseconds, by the clock of Python's time.monotonic. */
uint64_t now(void);
/* Wakes whoever sleeps on the bell. What they wait for must have been stored before. */
void ring(bell *b);
/* Both say whether the condition holds. The first keeps the thread runnable for a short while. */
bool wait_awake(patience *p, bool crowded, condition *ready, void *context);
/* It also returns for a ring or a signal. */
bool wait_asleep(bell *b, uint64_t until, condition *ready, void *context);

#endif
