/* The probe timers: one for each chunk that later results have overtaken, and one for a stall. */
#include "prober.h"

#include "baselines/reminders.h"
#include "outbox.h"
#include "peers.h"
#include "pool.h"
#include "sums.h"

/* When nothing at all arrives, a peer is usually just late, so the wait is longer than for a gap,
 * in units of the timers' granularity, and only a few chunks are probed. */
enum { MIN_STALL = 20, STALL_PROBES = 16 };
/* No lane or queue is taken to be this many of those units slower than another. */
enum { MAX_REORDERING = 250 };
/* A result that is known to exist is fetched this often before the probes begin again. */
enum { FETCHES = 4 };

void prober_restart_stall(ns_engine *e, uint64_t now)
{
    e->stall_at = NEVER;
    if (!e->in_flight)
        return;
    uint64_t wait = sent_chunk_of(e, e->base)->run->eager
                        ? rto_eager(&e->rtt, e->stalls)
                        : MAX(MIN_STALL * e->rtt.granularity, rto(&e->rtt, e->stalls));
    e->stall_at = now + MAX(wait, rto_min_stall(&e->rtt));
}

static void probe_by(ns_engine *e, uint64_t position, uint64_t when)
{
    if (!holds_result(e, position) && !timers_has(&e->probes, position))
        timers_set(&e->probes, position, when);
}

/* A chunk that goes through a reducer, or through a slower queue, is overtaken as a matter of
 * course. */
static uint64_t gap_wait(const ns_engine *e, uint64_t position, uint32_t probes)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    return rto_gap(&e->rtt, probes, f->slower_queue || e->congestion.detoured);
}

/* Loss delays a lane's results now and then, and a longer path delays them all. */
static uint64_t lane_lag(const ns_engine *e, uint64_t position)
{
    const uint32_t *lags = e->lags[position % LANES];
    return MIN(MIN(lags[0], lags[1]) * UINT64_C(5) / 4, rto(&e->rtt, 3));
}

/* Every rank sends in order, so an earlier chunk on the same path that has no result is lost, or is
 * on a longer way. */
void prober_overtake(ns_engine *e, uint64_t position, uint64_t now)
{
    if (e->top) {
        uint32_t *lags = e->lags[position % LANES];
        uint64_t since = sent_chunk_of(e, position)->overtaken_at;
        lags[1] = lags[0];
        lags[0] = since ? (uint32_t)MIN(now - since, UINT32_MAX) : 0;
    }
    const sent_chunk *ahead = sent_chunk_of(e, position);
    path *p = path_of(e, ahead);
    for (uint64_t gap = MAX(p->overtaken, e->base); gap < position; gap++) {
        sent_chunk *f = sent_chunk_of(e, gap);
        if (f->path != ahead->path || holds_result(e, gap))
            continue;
        f->slower_queue = f->layer < ahead->layer;
        f->overtaken_at = now;
        uint64_t wait = lane_lag(e, gap) + gap_wait(e, gap, 0);
        probe_by(e, gap, now + reminders_delay_first_probe(e, wait));
    }
    p->overtaken = MAX(p->overtaken, position + 1);
}

static void fetch(ns_engine *e, uint64_t position, uint64_t now)
{
    sent_chunk *f = sent_chunk_of(e, position);
    outbox_add_each(e, bit(reducer_of(e, f->held_at, position)), KIND_FETCH, f->held_at, position);
    f->fetches--;
    timers_set(&e->probes, position, now + rto(&e->rtt, 0));
}

/* This answer came by the way that the result took, and after it. So the result is lost. */
void prober_on_held(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    sent_chunk *f = sent_chunk_of(e, position);
    if (!awaits_result(e, position) || f->fetches)
        return;
    f->fetches = FETCHES;
    f->held_at = h->level;
    fetch(e, position, now);
}

/* No ping sees an uplink's queue, which may be of any length. A chunk there is not late until
 * it is overtaken, or the results before it stop. */
static uint64_t due_since(const ns_engine *e, uint64_t position)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    return MAX(f->sent_at, !e->top ? 0 : f->overtaken_at ? f->overtaken_at : e->result_at);
}

static void probe(ns_engine *e, uint64_t position, uint64_t now)
{
    sent_chunk *f = sent_chunk_of(e, position);
    /* The stall that set this timer is over, and more probes would only lengthen the queue. */
    if (e->top && !f->overtaken_at && !e->stalls) {
        timers_cancel(&e->probes, position);
        return;
    }
    /* On another lane or in another queue, the result may well be on its way. Such a probe only
     * asks whether the reducer holds it, and trusts the tracker, if any, for longer. */
    bool maybe_reordered = e->top || f->slower_queue;
    bool trusting = maybe_reordered && !has_reminders(e) &&
                    now - due_since(e, position) < MAX_REORDERING * e->rtt.granularity;
    /* An urgent probe makes every rank resend, which is wasted while one has yet to send at all. */
    bool urgent = f->probes >= TRACKER_PROBES && !trusting &&
                  (is_overtaken(e, position) || !peers_behind(e, position, &(uint32_t){0}));
    /* A switch that takes no maxima tracks none, and would answer every probe with RESEND. */
    urgent |= f->op != OP_SUM && f->resent;
    uint8_t flags = (urgent ? FLAG_URGENT : 0) | (maybe_reordered ? FLAG_REDUCED : 0);
    outbox_add(e, (outbox_entry){position, KIND_PROBE, 0, reducer_of(e, 0, position), flags});
    e->counters.probes++;
    uint64_t wait = is_overtaken(e, position) ? gap_wait(e, position, f->probes + 1)
                                              : rto(&e->rtt, f->probes / 2);
    timers_set(&e->probes, position, now + reminders_delay_next_probe(e, wait));
    f->probes++;
}

/* If the result of a path's newest chunk comes, it overtakes all the others there. */
static void probe_stalled(ns_engine *e, uint64_t now)
{
    for (uint64_t p = e->base; p < MIN(e->next, e->base + STALL_PROBES); p++)
        probe_by(e, p, now);
    for (const path *p = e->pool.paths; p < e->pool.paths + NS_MAX_SWITCHES; p++)
        if (p->in_flight && p->newest >= e->base)
            probe_by(e, p->newest, now);
}

/* Nothing arrives, so no repair is waiting in a queue: an eager run tries each again at once. */
static void probe_all_now(ns_engine *e, uint64_t now)
{
    uint32_t count = 0;
    for (uint64_t p = e->base; p < e->next && count < STALL_PROBES; p++) {
        if (!holds_result(e, p)) {
            timers_set(&e->probes, p, now);
            count++;
        }
    }
}

void prober_tick(ns_engine *e, uint64_t now)
{
    if (now >= e->stall_at) {
        probe_stalled(e, now);
        if (sent_chunk_of(e, e->base)->run->eager)
            probe_all_now(e, now);
        e->stalls++;
        prober_restart_stall(e, now);
    }
    while (now >= timers_next(&e->probes)) {
        uint64_t position = e->probes.heap->position;
        (sent_chunk_of(e, position)->fetches ? fetch : probe)(e, position, now);
    }
}
