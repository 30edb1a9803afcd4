/* What follows from the peers' heartbeats, and how this rank stops. */
#include "peers.h"

#include "baselines/servers.h"

/* The next rank reports for the rack once the one before it has missed this many heartbeats. */
enum { REPORTER_BEATS = 3 };

/* The first running rank reports, or if there is none, the first that has stopped and is heard. */
bool peers_is_reporter(const ns_engine *e)
{
    const node *n = &e->nodes[0];
    bool running = e->state == STATE_RUNNING;
    for (uint32_t m = 0; m < n->size; m++) {
        const peer *p = &n->peers[m];
        bool alike = (p->state == STATE_RUNNING) == running;
        if (m != n->me && p->missed < REPORTER_BEATS && (alike ? m < n->me : !running))
            return false;
    }
    return true;
}

/* A peer that has stopped serves the results it holds while it lives, and finishes no other. */
static uint64_t limit_of(const peer *p)
{
    return p->state == STATE_RUNNING ? NEVER : is_dead(p) ? 0 : p->limit;
}

static peer myself(const ns_engine *e)
{
    bool leaving = e->state == STATE_LEAVING;
    return (peer){.base = e->base, .next = e->next, .limit = e->base, .state = e->state,
                  .blame = leaving ? bit(e->nodes[0].me) : e->blame,
                  .blame_rack = leaving ? (uint8_t)e->nodes[1].me : e->blame_rack,
                  .witness = e->witness};
}

static uint32_t silent_ranks(const ns_engine *e)
{
    uint32_t silent = 0;
    for (uint32_t m = 0; m < peer_count(e, 0); m++) {
        const peer *p = &e->nodes[0].peers[m];
        silent |= p->state == STATE_RUNNING && is_silent(p) ? bit(m) : 0;
    }
    return silent;
}

/* The rack needs what its running ranks need, and ends where the first to stop did. */
peer peers_summary(const ns_engine *e)
{
    const node *n = &e->nodes[0];
    peer me = myself(e), rack = {.base = NEVER, .next = NEVER, .limit = NEVER};
    for (uint32_t m = 0; m < n->size; m++) {
        const peer *p = m == n->me ? &me : &n->peers[m];
        if (p->next <= rack.next) {
            rack.late = (p->next == rack.next ? rack.late : 0) | bit(m);
            rack.next = p->next;
        }
        if (limit_of(p) < rack.limit) {
            rack.limit = limit_of(p);
            rack.state = p->state;
            rack.blame = p->blame;
            rack.blame_rack = p->blame_rack;
            rack.witness = p->witness;
        }
        if (p->state == STATE_RUNNING && is_dead(p))
            rack.dead |= bit(m);
        else if (p->state == STATE_RUNNING)
            rack.base = MIN(rack.base, p->base);
    }
    uint32_t silent = silent_ranks(e);
    rack.stalled = silent != 0;
    rack.late = silent ? silent : rack.late;
    /* A stopped rack's heartbeat names one cause. A death comes first: it ends every chunk. */
    if (rack.dead && rack.state != STATE_RUNNING && rack.limit) {
        rack.limit = 0;
        rack.state = STATE_PEER_LOST;
        rack.blame = rack.dead;
        rack.blame_rack = (uint8_t)e->nodes[1].me;
        rack.witness = (uint16_t)e->config.rank;
    }
    return rack;
}

void ns_engine_blame(ns_engine *e, int state, uint32_t rack, uint32_t blame)
{
    if (e->state == STATE_RUNNING) {
        e->reporter = peers_is_reporter(e);
        e->state = (uint8_t)state;
        e->blame = blame;
        e->blame_rack = (uint8_t)rack;
        e->witness = (uint16_t)e->config.rank;
        e->sending = NULL;
        e->stall_at = NEVER;
        e->probes.count = e->nodes[0].reminders.count = e->nodes[1].reminders.count = 0;
    }
    e->beat_at = 0;
}

void ns_engine_stop(ns_engine *e, int state, uint32_t blame)
{
    ns_engine_blame(e, state, e->nodes[1].me, blame);
}

static void blame_the_dead(ns_engine *e, int level)
{
    uint32_t dead = 0;
    for (uint32_t m = 0; m < peer_count(e, level); m++) {
        const peer *p = &e->nodes[level].peers[m];
        if (p->state != STATE_RUNNING || !(is_dead(p) || p->dead))
            continue;
        if (level) {
            ns_engine_blame(e, STATE_PEER_LOST, m, p->dead ? p->dead : p->ended);
            if (p->dead)
                e->witness = p->witness;
            return;
        }
        dead |= bit(m);
    }
    if (dead)
        ns_engine_stop(e, STATE_PEER_LOST, dead);
}

/* A peer that failed knows the first cause, and it is passed on. With no chunk open, one that has
 * only left is not missed. */
static void blame_the_stopped(ns_engine *e, int level)
{
    for (uint32_t m = 0; m < peer_count(e, level) && e->state == STATE_RUNNING; m++) {
        const peer *p = &e->nodes[level].peers[m];
        if (e->base < e->end ? limit_of(p) < e->end : p->state > STATE_LEAVING) {
            int state = p->state == STATE_LEAVING ? STATE_PEER_LOST : p->state;
            ns_engine_blame(e, state, p->blame_rack, p->blame);
            e->witness = p->witness;
        }
    }
}

static void blame_peers(ns_engine *e)
{
    for (int level = 0; level <= e->top && e->state == STATE_RUNNING; level++) {
        blame_the_dead(e, level);
        blame_the_stopped(e, level);
    }
}

void peers_judge(ns_engine *e)
{
    if (e->base < e->end)
        blame_peers(e);
}

int ns_engine_check_peers(ns_engine *e)
{
    blame_peers(e);
    return e->state > STATE_LEAVING;
}

uint32_t peers_behind(const ns_engine *e, uint64_t position, uint32_t *rack)
{
    const node *ranks = &e->nodes[0], *racks = &e->nodes[1];
    uint32_t behind = 0;
    *rack = racks->me;
    for (uint32_t m = 0; m < ranks->size; m++)
        behind |= (uint32_t)(m != ranks->me && ranks->peers[m].next <= position) << m;
    for (uint32_t m = 0; e->top && !behind && m < racks->size; m++) {
        const peer *p = &racks->peers[m];
        if (m != racks->me && p->next <= position) {
            *rack = m;
            behind = p->late ? p->late : first_bits(e->rack_sizes[m]);
        }
    }
    return behind;
}

uint32_t peers_awaited(const ns_engine *e, uint32_t *rack)
{
    uint32_t awaited = silent_ranks(e);
    *rack = e->nodes[1].me;
    for (uint32_t m = 0; e->top && !awaited && m < e->nodes[1].size; m++) {
        const peer *p = &e->nodes[1].peers[m];
        if (p->state == STATE_RUNNING && (p->stalled || is_silent(p))) {
            *rack = m;
            awaited = is_silent(p) ? first_bits(e->rack_sizes[m]) : p->late;
        }
    }
    return awaited ? awaited : peers_behind(e, e->base, rack);
}

void ns_engine_mark_ended(ns_engine *e, uint32_t rack, uint32_t ranks)
{
    if (rack == e->nodes[1].me) {
        for (uint32_t m = 0; m < peer_count(e, 0); m++)
            e->nodes[0].peers[m].ended |= ranks & bit(m);
    } else if (rack < e->nodes[1].size) {
        e->nodes[1].peers[rack].ended |= ranks & first_bits(e->rack_sizes[rack]);
    }
}

int ns_engine_settled(const ns_engine *e)
{
    for (int level = 0; level <= e->top; level++) {
        const node *n = &e->nodes[level];
        for (uint32_t m = 0; m < n->size; m++) {
            const peer *p = &n->peers[m];
            /* A rack in which one rank has stopped may have others that run. */
            bool running = (level || p->state == STATE_RUNNING) && !is_dead(p);
            if (m != n->me && running && (is_server(e) || p->base < e->base))
                return 0;
        }
    }
    return 1;
}
