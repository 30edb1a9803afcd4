/* A delay-based congestion window, like TCP Vegas's.
 *
 * It keeps a set number of this rank's packets queued on its own path. Jobs that keep the same
 * number get the same share of a link. No delay, whatever its cause, takes the window below that
 * number: only marks and loss do. */
#include "congestion.h"

#include "../codec/wire.h"

enum { INITIAL_CWND = 32, MIN_CWND = 16 };

/* The packets to keep queued, and those delivered in a short time on top: enough for the link to
 * stay busy while a process waits for a core. A shorter queue fills a gap sooner. */
enum { BACKLOG = 160, GAPPED_PART = 2, MARKED_PART = 5 };

/* In a pool every link is a bottleneck, and one whose queue runs dry never makes up the time. But
 * a gap must be filled before the ring comes round, and may mean that some queue is short. */
enum { STRIPES_A_PATH = 4, WARY_ROUNDS = 256 };

/* In units of the timers' granularity. A foreign queue is kept by a flow that answers only loss,
 * and would take whatever is yielded. */
enum { SLACK = 3, FOREIGN_QUEUE = 30 };

congestion congestion_new(const ns_config *config)
{
    return (congestion){.least_backlog = config->backlog ? config->backlog : BACKLOG,
                        .cwnd = INITIAL_CWND, .min_cwnd = MIN_CWND, .slow_start = true,
                        .detoured = true};
}

void congestion_set_paths(congestion *c, uint32_t paths, uint32_t stripe)
{
    uint64_t striped = paths > 1 ? (uint64_t)STRIPES_A_PATH * paths * stripe : 0;
    c->backlog = (uint32_t)MAX(c->least_backlog, MIN(striped, UINT16_MAX));
}

static uint64_t delivered_in(const congestion *c, uint64_t time)
{
    return c->delivery_rate * time / (1000 * MS);
}

/* How many packets to keep queued, in a queue that takes this long. */
static uint64_t backlog(const congestion *c, const rtt_estimator *r, uint64_t wait)
{
    uint64_t slack = delivered_in(c, SLACK * r->granularity);
    uint32_t packets = c->wary_rounds ? c->least_backlog : c->backlog;
    if (wait >= FOREIGN_QUEUE * r->granularity)
        return packets + slack;
    if (c->congested)
        return packets / MARKED_PART;
    return packets / (c->gapped ? GAPPED_PART : 1) + slack;
}

void congestion_on_ping(congestion *c, const rtt_estimator *r, uint64_t least, uint64_t results,
                        uint32_t limit)
{
    uint64_t wait = r->ping - least, queued = results * wait / r->ping;
    uint64_t wanted = backlog(c, r, wait), window = c->cwnd;
    /* In a foreign queue, loss says nothing of how much this window may hold. */
    if (window > c->loss_cwnd || wait >= FOREIGN_QUEUE * r->granularity)
        c->loss_cwnd = 0;
    c->slow_start &= 2 * queued < wanted;
    if (c->slow_start)
        window *= 2;
    else if (queued > wanted)
        window -= MIN((queued - wanted) / 2, window / 4);
    else
        window += MIN((wanted - queued) / 2, c->loss_cwnd ? 1 + window / 64 : window / 8);

    /* A rank that is ahead of its peers finds its own queue empty at any window. What it cannot
     * use would leave in one burst after a pause, and its probes would wait behind that. */
    uint64_t useful = wanted + delivered_in(c, (c->detoured ? 3 : 2) * least);
    window = MIN(window, MAX(useful, c->cwnd - c->cwnd / 8));
    c->cwnd = (uint32_t)window;
    congestion_clamp(c, limit);
}

bool congestion_has_yielded(const congestion *c)
{
    return c->cwnd <= INITIAL_CWND;
}

void congestion_clamp(congestion *c, uint32_t limit)
{
    c->cwnd = MAX(MIN(c->cwnd, limit), c->min_cwnd);
}

void congestion_on_result(congestion *c, const rtt_estimator *r, uint8_t flags, bool gap, bool lost,
                          uint64_t now)
{
    c->marked += !!(flags & FLAG_CONGESTED);
    c->reduced += !!(flags & FLAG_REDUCED);
    c->gaps += gap;
    c->lost += lost;
    if (++c->results < c->cwnd)
        return;
    /* One round's results may all be read at once, but no round is shorter than the path. */
    c->delivery_rate = c->results * (1000 * MS) / MAX(now - c->round_began, rtt_current(r) + 1);
    c->round_began = now;
    c->congested = 2 * c->marked > c->results;
    c->detoured = 32 * c->reduced > c->results;
    c->gapped = 100 * c->gaps > c->results;
    c->wary_rounds = c->gaps ? WARY_ROUNDS : c->wary_rounds - !!c->wary_rounds;
    /* A link may lose a few packets at any speed. Only heavy loss is taken for a full queue. */
    if (8 * c->lost > c->results) {
        c->loss_cwnd = MAX(c->loss_cwnd, c->cwnd);
        c->cwnd = MAX(c->cwnd / 2, c->min_cwnd);
        c->slow_start = false;
    }
    c->results = c->marked = c->reduced = c->gaps = c->lost = 0;
}
