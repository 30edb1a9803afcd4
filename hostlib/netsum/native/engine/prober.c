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
enum { SOUNDINGS = 2 };

/* Whether silence is taken for loss. On a slow link it is not, since the probes would cost more than
 * they save. That link may be a peer's, which only the spacing of results shows. */
static bool expects_loss(const ns_engine *e)
{
    return loss_is_recent(&e->loss) &&
           (loss_is_heavy(&e->loss) || rto_min_stall(&e->rtt) < MIN_STALL * e->rtt.granularity);
}

static uint64_t stall_wait(const ns_engine *e, uint64_t now)
{
    const rtt_estimator *r = &e->rtt;
    uint64_t wait = MAX(MIN_STALL * r->granularity, rto(r, e->stalls));
    uint64_t patient = e->top ? MAX(wait, rto_min_stall(r)) : wait;
    if (!expects_loss(e))
        return patient;
    /* Probes would fill a slow link, unless the last stall's get a whole round trip. */
    wait = MAX(now, e->stalled_at + rtt_current(r)) - now;
    wait = MAX(wait, rto_tail(r, e->stalls / loss_patience(&e->loss)));
    return MIN(patient, loss_is_heavy(&e->loss) ? wait : MAX(wait, rto_min_stall(r)));
}

void prober_restart_stall(ns_engine *e, uint64_t now)
{
    e->stall_at = e->in_flight ? now + stall_wait(e, now) : NEVER;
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
    return rto_gap(&e->rtt, &e->loss, probes, f->slower_queue || e->congestion.detoured);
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
        /* Its probes so far may have been for a late peer, and must not put off its repair. */
        if (expects_loss(e) && f->probes && !f->fetches) {
            f->probes = 1;
            timers_cancel(&e->probes, gap);
        }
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
    f->fetches = (uint8_t)loss_tries(&e->loss);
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

/* Whether a result may only be waiting in a queue. Under heavy loss that is the less likely cause. */
static bool is_early(const ns_engine *e, uint64_t position, uint64_t now)
{
    return !is_overtaken(e, position) && !loss_is_heavy(&e->loss) &&
           now - sent_chunk_of(e, position)->sent_at < MIN_STALL * e->rtt.granularity;
}

static void sound(ns_engine *e, uint64_t now)
{
    e->loss.due = SOUNDINGS;
    e->sounded_at = now;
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
    bool urgent = f->probes >= loss_tries(&e->loss) && !trusting &&
                  (is_overtaken(e, position) || !peers_behind(e, position, &(uint32_t){0}));
    /* A switch that takes no maxima tracks none, and would answer every probe with RESEND. */
    urgent |= f->op != OP_SUM && f->resent;
    bool in_doubt = maybe_reordered || is_early(e, position, now);
    uint8_t flags = (urgent ? FLAG_URGENT : 0) | (in_doubt ? FLAG_REDUCED : 0);
    outbox_add(e, (outbox_entry){position, KIND_PROBE, 0, reducer_of(e, 0, position), flags});
    e->counters.probes++;
    uint64_t wait = is_overtaken(e, position) ? gap_wait(e, position, f->probes + 1)
                                              : rto(&e->rtt, f->probes / loss_patience(&e->loss));
    if (loss_is_recent(&e->loss) && !expects_loss(e))
        wait = MAX(wait, rto_min_stall(&e->rtt));
    timers_set(&e->probes, position, now + reminders_delay_next_probe(e, wait));
    /* Repairs may keep failing while other results come, so that there is no stall. */
    if (++f->probes > 2 && is_overtaken(e, position) && loss_is_recent(&e->loss) &&
        congestion_has_yielded(&e->congestion) && now - e->sounded_at >= rto(&e->rtt, 0))
        sound(e, now);
}

static void probe_now(ns_engine *e, uint64_t position, bool again, uint64_t now)
{
    if (awaits_result(e, position) && (again || !timers_has(&e->probes, position)))
        timers_set(&e->probes, position, now);
}

/* On a lossy path a stall is called early, and so probes for fewer chunks. A repair that is under way
 * has failed, unless it may still wait in a queue with the last soundings. If the result of a path's
 * newest chunk comes, it overtakes all the others there. */
static void probe_stalled(ns_engine *e, uint64_t now)
{
    const loss_estimator *l = &e->loss;
    bool lossy = expects_loss(e);
    bool again = lossy && (loss_is_heavy(l) || l->sent - l->judged < SOUNDINGS);
    uint32_t count = lossy ? MIN(loss_tries(l), STALL_PROBES) : STALL_PROBES;
    for (uint64_t p = e->base; p < e->next && count; p++) {
        probe_now(e, p, again, now);
        count -= !lossy || !holds_result(e, p);
    }
    for (const path *p = e->pool.paths; p < e->pool.paths + NS_MAX_SWITCHES; p++)
        if (p->in_flight)
            probe_now(e, p->newest, again, now);
    if (loss_is_recent(l) && now - e->result_at >= rto_min_stall(&e->rtt))
        sound(e, now);
}

void prober_tick(ns_engine *e, uint64_t now)
{
    if (now >= e->stall_at) {
        probe_stalled(e, now);
        e->stalls++;
        e->stalled_at = now;
        prober_restart_stall(e, now);
    }
    while (now >= timers_next(&e->probes)) {
        uint64_t position = e->probes.heap->position;
        (sent_chunk_of(e, position)->fetches ? fetch : probe)(e, position, now);
    }
}
