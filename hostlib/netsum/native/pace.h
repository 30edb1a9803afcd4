/* How fast a worker sends, and how long it waits: a round-trip estimate and a congestion window. */
#ifndef PACE_H
#define PACE_H

#include "netsum.h"

typedef struct {
    uint64_t rtt, deviation;
    uint64_t echo;              /* the latest time to the switch and back */
    uint32_t window;            /* chunks in flight */
    bool growing;               /* doubles each round until the first sign of congestion */
    uint32_t results, marked, lost;     /* in this round */
} pace;

pace pace_new(void);
/* came_last: whether this rank's contribution completed the sum. */
void pace_sample(pace *p, uint64_t rtt, bool came_last);
/* A packet took this long to the switch and back, and no result can be quicker. */
void pace_echo(pace *p, uint64_t rtt);
/* Counts one result. The window changes once a round, and stays at or below limit. */
void pace_result(pace *p, bool marked, bool lost, uint32_t limit);
/* How long a reply may take before it is given up. Doubles with each attempt, up to a bound. */
uint64_t pace_patience(const pace *p, uint32_t attempts);

#endif
