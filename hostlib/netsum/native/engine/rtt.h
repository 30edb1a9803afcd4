/* The round-trip estimator, and the retransmission timeouts that follow from it, as in RFC 6298. */
#ifndef RTT_H
#define RTT_H

#include "loss.h"

typedef struct {
    uint64_t granularity;       /* the unit of every wait that is not measured */
    uint64_t srtt, rttvar;      /* from a chunk to its result: the smoothed time and its variation */
    uint64_t idle_rtt;          /* the same time, for a chunk that had none ahead of it */
    uint64_t spacings[2];       /* between the last results */
    uint64_t ping;              /* the latest time to a switch and back */
    uint64_t peak_ping;         /* the same time, quick to rise and slow to fall */
} rtt_estimator;

rtt_estimator rtt_new(const ns_config *config);
/* came_last: whether this rank's contribution completed the sum. */
void rtt_sample(rtt_estimator *r, uint64_t rtt, bool came_last);
/* The same, for a chunk that was sent with none in flight. */
void rtt_sample_idle(rtt_estimator *r, uint64_t rtt, bool came_last);
/* A result came this long after the one before it. paced: by a link, and by no repair. */
void rtt_sample_spacing(rtt_estimator *r, uint64_t spacing, bool paced);
/* A ping or a heartbeat took this long to the switch and back, and no result can be quicker. */
void rtt_on_ping(rtt_estimator *r, uint64_t rtt);

/* A round trip through this rank's queues as they are now. */
static inline uint64_t rtt_current(const rtt_estimator *r)
{
    return MAX(r->srtt, r->peak_ping);
}

/* How long a reply may take before it is given up. Doubles with each attempt, up to a bound. */
uint64_t rto(const rtt_estimator *r, uint32_t attempts);
/* How long a rank on a lossy path waits for any result. Its own queues have drained by then, so this
 * rests on the idle round trip. */
uint64_t rto_tail(const rtt_estimator *r, uint32_t attempts);
/* The wait before the next probe for a chunk that later results have overtaken. slow: it may
 * simply be on a longer way. */
uint64_t rto_gap(const rtt_estimator *r, const loss_estimator *l, uint32_t probes, bool slow);
/* No stall is shorter than this: results come no faster than the slowest link carries them. */
uint64_t rto_min_stall(const rtt_estimator *r);

#endif
