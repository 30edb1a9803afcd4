/* Measures the path: the chunks in flight that keep a rank's link busy.
 *
 * That is the best rate of results, times a round trip with empty queues. The quickest ping leaves
 * out the time that hosts take to serve their packets, which shows as pauses between results. So
 * does a window that is too small, and the estimate then rises above that window. */
#ifndef GAUGE_H
#define GAUGE_H

#include "congestion.h"

typedef struct {
    uint64_t peak_rate;         /* results a second, in the best round */
    uint64_t idle_time;         /* of the switch that was last pinged */
    uint64_t pause, usual_pause;    /* the longest in this round, and its mean over recent ones */
    uint32_t rounds;
} gauge;

enum { GAUGE_LEAST_ROUNDS = 4, GAUGE_MEMORY = 64 };

/* Follows congestion_on_result. With little in flight, a pause may be a peer that still computes. */
static inline void gauge_on_result(gauge *g, const congestion *c, uint32_t in_flight, uint64_t pause)
{
    if (2 * in_flight >= c->cwnd)
        g->pause = MAX(g->pause, pause);
    if (c->results || !g->pause)
        return;
    g->peak_rate = MAX(g->peak_rate, c->delivery_rate);
    g->rounds = MIN(g->rounds + 1, GAUGE_MEMORY);
    g->usual_pause = (g->usual_pause * (g->rounds - 1) + g->pause) / g->rounds;
    g->pause = 0;
}

/* 0 until it is known. */
static inline uint32_t gauge_path(const gauge *g)
{
    if (g->rounds < GAUGE_LEAST_ROUNDS || !g->idle_time)
        return 0;
    double chunks = (double)g->peak_rate * (double)(g->idle_time + g->usual_pause) / (1000 * MS);
    return (uint32_t)MIN(chunks + 1, INT32_MAX);
}

#endif
