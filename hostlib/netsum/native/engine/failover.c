/* A switch that owes this rank a result or an echo is hailed until it answers. If it stays silent,
 * the rank says AVOID, since its peers may still reach that switch and would wait there for ever.
 * Every rank, this one too, then avoids the switch until the notices stop. No controller is needed. */
#include "failover.h"

#include "heartbeats.h"
#include "outbox.h"
#include "pool.h"

/* A notice holds for this long, and is repeated unless some rank's has come back lately. */
#define AVOID_FOR (1500 * MS)
#define NOTICE_EVERY (250 * MS)

static uint64_t path_bit(uint8_t index)
{
    return UINT64_C(1) << index;
}

static uint8_t take_path(uint64_t *paths)
{
    uint8_t index = (uint8_t)__builtin_ctzll(*paths);
    *paths &= *paths - 1;
    return index;
}

void failover_reroute(ns_engine *e, uint64_t now)
{
    for (uint64_t position = e->base; position < e->next; position++) {
        sent_chunk *f = sent_chunk_of(e, position);
        uint8_t other = pool_lane(e, position);
        if (!awaits_result(e, position) || is_usable(path_of(e, f)) ||
            (f->path != NO_PATH && !is_usable(&e->pool.paths[other])))
            continue;
        path_of(e, f)->in_flight -= f->path != NO_PATH;
        f->path = other;
        path_of(e, f)->in_flight++;
        f->rerouted = true;
        f->probes = f->fetches = 0;
        outbox_add(e, (outbox_entry){.position = position, .kind = KIND_CONTRIBUTION});
        timers_set(&e->probes, position, now + rto(&e->rtt, 0));
    }
}

static void judge_paths(ns_engine *e, uint64_t now)
{
    bool changed = false;
    for (path *p = e->pool.paths; p < e->pool.paths + NS_MAX_SWITCHES; p++) {
        bool avoided = is_silent_path(p) || now < p->avoid_until;
        changed |= avoided != p->avoided;
        p->avoided = avoided;
    }
    if (changed) {
        pool_deal(e);
        failover_reroute(e, now);
    }
}

void failover_tick(ns_engine *e, uint64_t now)
{
    pool *all = &e->pool;
    bool watching = false;
    for (uint8_t i = 0; i < NS_MAX_SWITCHES; i++) {
        path *p = &all->paths[i];
        bool owes = p->in_flight && e->state == STATE_RUNNING;
        if (!p->heard && (owes || p->unanswered)) {
            p->unanswered = MIN(p->unanswered + 1, SILENT_HAILS);
            all->hails_due |= path_bit(i);
        }
        p->heard = false;
        if (is_silent_path(p) && now + AVOID_FOR >= p->avoid_until + NOTICE_EVERY)
            for (int level = 0; level <= e->top; level++)
                all->notices_due[level] |= path_bit(i);
        watching |= owes || p->unanswered || now < p->avoid_until;
    }
    all->watch_at = watching && is_striped(e) ? now + HAIL_EVERY : NEVER;
    judge_paths(e, now);
}

size_t failover_write(ns_engine *e, uint8_t *packet, uint64_t now)
{
    pool *p = &e->pool;
    while (failover_is_due(e)) {
        int level = !p->notices_due[0];
        bool notice = p->notices_due[level];
        uint8_t index = take_path(notice ? &p->notices_due[level] : &p->hails_due);
        if (p->paths[index].to.id)
            return notice ? heartbeats_write_avoid(e, level, p->paths[index].to.id, packet)
                          : heartbeats_write_hail(e, index, packet, now);
    }
    return 0;
}

/* A leaf gives what comes down to one rank of its rack, which tells the others. */
void failover_on_avoid(ns_engine *e, const header *h, uint64_t now)
{
    uint8_t index = pool_find(e, h->aux);
    if (!heartbeats_check(e, h) || index == NO_PATH)
        return;
    e->pool.paths[index].avoid_until = now + AVOID_FOR;
    if (h->level && h->source != e->nodes[1].me)
        e->pool.notices_due[0] |= path_bit(index);
    watch_paths(e, now);
    judge_paths(e, now);
}
