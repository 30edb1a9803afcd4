/* The filters of the round-trip estimator, and the formulas of its timeouts. */
#include "rtt.h"

/* In units of the granularity. */
enum { RTO_MARGIN = 2, MAX_RTO = 250 };

/* Results further apart than this tell of a pause, which must not delay later repairs for long. */
#define LONGEST_SPACING (250 * MS)

rtt_estimator rtt_new(const ns_config *config)
{
    uint64_t granularity = config->granularity ? config->granularity : MS;
    return (rtt_estimator){.granularity = granularity, .srtt = 2 * granularity,
                           .rttvar = granularity, .idle_rtt = 2 * granularity, .ping = NEVER};
}

void rtt_sample(rtt_estimator *r, uint64_t rtt, bool came_last)
{
    /* A result waits for the slowest rank, which may be computing, or waiting out its own timeout.
     * Were that time counted, each loss would lengthen the wait for the next, without bound. */
    if (!came_last && rtt > r->srtt)
        return;
    rtt = MIN(rtt, 2 * r->srtt + 2 * r->granularity);
    uint64_t error = rtt > r->srtt ? rtt - r->srtt : r->srtt - rtt;
    r->rttvar = (7 * r->rttvar + error) / 8;
    r->srtt = (15 * r->srtt + rtt) / 16;
}

void rtt_sample_idle(rtt_estimator *r, uint64_t rtt, bool came_last)
{
    if (came_last || rtt < r->idle_rtt)
        r->idle_rtt = (7 * r->idle_rtt + MIN(rtt, 2 * r->idle_rtt + 2 * r->granularity)) / 8;
}

void rtt_sample_spacing(rtt_estimator *r, uint64_t spacing, bool paced)
{
    r->spacings[1] = r->spacings[0];
    r->spacings[0] = MIN(spacing, paced ? LONGEST_SPACING : r->spacings[1]);
}

void rtt_on_ping(rtt_estimator *r, uint64_t rtt)
{
    /* One late packet says little, so the ping before it must agree. */
    r->srtt = MAX(r->srtt, MIN(rtt, r->ping));
    r->ping = rtt;
    r->peak_ping = MAX(rtt, (3 * r->peak_ping + rtt) / 4);
}

uint64_t rto(const rtt_estimator *r, uint32_t attempts)
{
    uint64_t first = 2 * r->srtt + 4 * r->rttvar + RTO_MARGIN * r->granularity;
    return MAX(first, MIN(first << MIN(attempts, 8), MAX_RTO * r->granularity));
}

uint64_t rto_tail(const rtt_estimator *r, uint32_t attempts)
{
    return (2 * MIN(r->idle_rtt, rtt_current(r)) + r->granularity) << MIN(attempts, 16);
}

uint64_t rto_gap(const rtt_estimator *r, const loss_estimator *l, uint32_t probes, bool slow)
{
    if (slow || probes > loss_tries(l))
        return rto(r, probes / loss_patience(l));
    /* The ring stops at a gap, so a gap has only a few round trips to be filled in. The first probe
     * is given the two that a repair takes, since it seldom fails and every rank sends one. */
    return (probes == 1 ? 2 : probes > 0) * rtt_current(r) + rtt_current(r) / 8 + r->granularity;
}

uint64_t rto_min_stall(const rtt_estimator *r)
{
    /* One late result says little, so the one before it must agree. */
    return 4 * MIN(r->spacings[0], r->spacings[1]);
}
