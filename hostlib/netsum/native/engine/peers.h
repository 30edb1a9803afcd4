/* The failure detector: who is gone, who is behind, and when this rank may leave. */
#ifndef PEERS_H
#define PEERS_H

#include "state.h"

enum { MISSED_BEATS = 5 };

static inline bool is_silent(const peer *p)
{
    return p->missed >= MISSED_BEATS;
}

/* A silent peer may only be paused. One that has just ended may still have packets on their way. */
static inline bool is_dead(const peer *p)
{
    return p->ended && is_silent(p);
}

/* Whether this rank is the one to report for its rack. */
bool peers_is_reporter(const ns_engine *e);
/* This rank's rack, as one peer. */
peer peers_summary(const ns_engine *e);
/* Stops the engine if a submitted chunk needs a peer that is gone. */
void peers_judge(ns_engine *e);
/* Some ranks not known to have sent this chunk, all in one rack. 0 if there are none. */
uint32_t peers_behind(const ns_engine *e, uint64_t position, uint32_t *rack);
/* Whom a call waits for, all in one rack: silent ranks, or else those that are behind. */
uint32_t peers_awaited(const ns_engine *e, uint32_t *rack);

#endif
