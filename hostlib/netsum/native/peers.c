/* Heartbeats: who is alive, how far each rank has come, and who has left or failed.
 *
 * Silence is measured in this rank's own heartbeats, as they come back from the switch. So no peer
 * is blamed for time in which the switch was down or this process was stopped. */
#include "engine.h"

#define BEAT (200 * MS)
/* Every rank hears every heartbeat, so a larger group hurries less. */
#define FAREWELL_BEAT(ranks) (MAX(5, ranks) * 2 * MS)
enum { MISSED_BEATS = 15 };
/* A rank that has sent chunks since its last heartbeat says so within this many grains. */
enum { NEWS = 200 };

static bool is_silent(const peer *p)
{
    return p->missed >= MISSED_BEATS;
}

static size_t write_heartbeat(const ns_engine *e, uint8_t target, bool urgent, uint8_t *packet)
{
    header h = engine_header(e, KIND_HEARTBEAT, target, e->base);
    h.aux = seq_of(e, e->next);
    h.op = e->state;
    h.bitmap = e->blame;
    h.flags = urgent ? FLAG_URGENT : 0;
    h.check = check_seal(&h);
    header_write(h, packet);
    return HEADER_BYTES;
}

size_t peers_write_heartbeat(ns_engine *e, uint8_t *packet, uint64_t now)
{
    bool hurry = e->state == STATE_LEAVING && !ns_engine_settled(e);
    e->beat_at = now + (hurry ? FAREWELL_BEAT(e->config.ranks) : BEAT);
    e->beat_sent_at = now;
    e->news_at = now + NEWS * e->pace.grain;
    /* Servers are spared the group's results, and so do not get what is sent to all. */
    e->unicasts = (UINT32_MAX >> (32 - members(e))) & ~e->full;
    return write_heartbeat(e, TARGET_ALL, hurry, packet);
}

size_t peers_write_unicast(ns_engine *e, uint8_t *packet)
{
    uint8_t target = (uint8_t)__builtin_ctz(e->unicasts);
    e->unicasts &= e->unicasts - 1;
    return write_heartbeat(e, target, false, packet);
}

static void follow_slowest_worker(ns_engine *e)
{
    uint64_t least = NEVER;
    for (uint32_t rank = 0; rank < e->config.ranks; rank++)
        least = MIN(least, e->peers[rank].base);
    e->base = MAX(e->base, least);
}

/* No other heartbeat of a running rank is urgent. */
size_t peers_write_sounding(ns_engine *e, uint8_t *packet, uint64_t now)
{
    e->sounding = (sounding){e->next, e->counters.chunks, now, true};
    return write_heartbeat(e, (uint8_t)e->config.rank, true, packet);
}

static void on_sounding(ns_engine *e, const header *h, uint64_t now)
{
    sounding *s = &e->sounding;
    if (!s->out || h->aux != seq_of(e, s->position))
        return;
    s->out = false;
    pace_sounding(&e->pace, MIN(now - s->sent_at, BEAT), e->counters.chunks - s->results,
                  e->config.window);
}

static void on_own_heartbeat(ns_engine *e, uint64_t now)
{
    if (now >= e->beat_sent_at)
        pace_echo(&e->pace, MIN(now - e->beat_sent_at, BEAT));
    e->beat_sent_at = NEVER;
    if (now - e->echo_at < BEAT * 3 / 4)
        return;
    e->echo_at = now;
    for (uint32_t rank = 0; rank < members(e); rank++)
        e->peers[rank].missed += rank != e->config.rank;
}

void peers_on_heartbeat(ns_engine *e, const header *h, uint64_t now)
{
    if (h->check != check_seal(h)) {
        e->counters.corrupt++;
        return;
    }
    if (h->source != e->config.rank) {
        peer *p = &e->peers[h->source];
        p->base = (uint64_t)MAX((int64_t)p->base, position_of(e, h->seq));
        p->next = (uint64_t)MAX((int64_t)p->next, position_of(e, h->aux));
        p->missed = 0;
        if (h->op != STATE_RUNNING) {
            p->state = h->op;
            p->blame = h->bitmap;
        }
        /* Only news that lets the peer go is hurried, or leaving ranks would set each other off. */
        if (h->flags & FLAG_URGENT && e->state == STATE_RUNNING && e->base >= p->base)
            e->beat_at = MIN(e->beat_at, now + e->pace.grain);
        if (is_server(e))
            follow_slowest_worker(e);
    } else if (h->flags & FLAG_URGENT && h->op == STATE_RUNNING) {
        on_sounding(e, h, now);
    } else {
        on_own_heartbeat(e, now);
    }
    peers_judge(e);
}

/* A peer that has stopped serves the results it holds, and finishes no other chunk. */
void peers_judge(ns_engine *e)
{
    if (e->state != STATE_RUNNING || e->base >= e->end)
        return;
    uint32_t dead = 0, stopped = 0;
    for (uint32_t rank = 0; rank < members(e); rank++) {
        const peer *p = &e->peers[rank];
        if (p->state == STATE_RUNNING)
            dead |= (uint32_t)is_silent(p) << rank;
        else
            stopped |= (uint32_t)(is_silent(p) || p->base < e->end) << rank;
    }
    if (dead) {
        ns_engine_stop(e, STATE_PEER_LOST, dead);
    } else if (stopped) {
        /* A peer that failed knows the first cause, and it is passed on. */
        uint32_t rank = (uint32_t)__builtin_ctz(stopped);
        const peer *p = &e->peers[rank];
        if (p->state == STATE_LEAVING)
            ns_engine_stop(e, STATE_PEER_LOST, UINT32_C(1) << rank);
        else
            ns_engine_stop(e, p->state, p->blame);
        e->witness = (uint8_t)rank;
    }
}

uint32_t peers_behind(const ns_engine *e, uint64_t position)
{
    uint32_t behind = 0;
    for (uint32_t rank = 0; rank < e->config.ranks; rank++)
        behind |= (uint32_t)(rank != e->config.rank && e->peers[rank].next <= position) << rank;
    return behind;
}

int ns_engine_settled(const ns_engine *e)
{
    for (uint32_t rank = 0; rank < e->config.ranks; rank++) {
        const peer *p = &e->peers[rank];
        if (rank != e->config.rank && p->state == STATE_RUNNING && !is_silent(p) &&
            (is_server(e) || p->base < e->base))
            return 0;
    }
    return 1;
}
