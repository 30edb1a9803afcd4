/* Heartbeats: how a rank says that it is alive and how far it has come, and what it hears.
 *
 * Silence is measured in this rank's own heartbeats, as they come back from the switch. So no peer
 * is blamed for time in which the switch was down or this process was stopped. Level 1 works alike,
 * with one rank speaking for each rack. */
#include "engine.h"

#define BEAT (200 * MS)
/* Every rank hears every heartbeat, so a larger group hurries less. */
#define FAREWELL_BEAT(peers) (MAX(5, peers) * 2 * MS)
/* A rank that has sent chunks since its last heartbeat says so within this many grains. */
enum { NEWS = 200 };
/* After so many heartbeats that brought bad checks and no result, a fault is past repair. */
enum { CORRUPT_BEATS = 10 };
/* A seq this far ahead stands for no position at all. */
enum { FAR = 1 << 30 };
enum { LANE_STRIDE = 37 };
/* In a running rack's heartbeat, reserved says what the ranks in the bitmap are. */
enum { SLOWEST, DEAD, SILENT };

/* A leaf puts its rack in the source of what climbs, and the seal allows for that. */
static size_t seal(const ns_engine *e, header h, uint8_t *packet)
{
    header received = h;
    received.source = (uint8_t)e->nodes[h.level].me;
    h.check = check_seal(&received);
    header_write(h, packet);
    return HEADER_BYTES;
}

static header own_heartbeat(const ns_engine *e, int level, uint8_t target, bool urgent)
{
    header h = packet_header(e, KIND_HEARTBEAT, level, target, e->base);
    h.aux = seq_of(e, e->next);
    h.op = e->state;
    h.bitmap = e->blame;
    h.reserved = e->blame_rack;
    if (e->state != STATE_RUNNING)
        h.ranks = e->witness;
    h.flags = urgent ? FLAG_URGENT : 0;
    return h;
}

static bool in_a_hurry(const ns_engine *e)
{
    return e->state == STATE_LEAVING && !ns_engine_settled(e);
}

/* Successive ones take different lanes, or one dead spine could pass for the death of a rack. So
 * the seq is set back to a lane, and ack says by how much. */
static header rack_heartbeat(ns_engine *e)
{
    peer rack = peers_summary(e);
    header h = packet_header(e, KIND_HEARTBEAT, 1, TARGET_ALL, MIN(rack.base, e->base + FAR));
    h.ack = (h.seq - LANE_STRIDE * e->rack_beats++) % LANES;
    h.seq -= h.ack;
    h.op = rack.state;
    if (rack.state == STATE_RUNNING) {
        h.aux = seq_of(e, rack.next);
        h.bitmap = rack.dead ? rack.dead : rack.late;
        h.reserved = rack.dead ? DEAD : rack.stalled ? SILENT : SLOWEST;
    } else {
        h.aux = seq_of(e, rack.limit ? rack.limit : e->base - FAR);
        h.bitmap = rack.blame;
        h.reserved = rack.blame_rack;
        h.ranks = rack.witness;
        h.flags = in_a_hurry(e) ? FLAG_URGENT : 0;
    }
    return h;
}

/* A rank that has stopped keeps the part it had then. One that found a failure itself speaks too. */
static bool speaks(const ns_engine *e)
{
    bool found = e->state > STATE_LEAVING && e->witness == e->config.rank;
    return e->speaker || found || peers_choose_me(e);
}

size_t heartbeats_write(ns_engine *e, uint8_t *packet, uint64_t now)
{
    if (e->rack_beat_due) {
        e->rack_beat_due = false;
        return seal(e, rack_heartbeat(e), packet);
    }
    if (e->unicasts) {
        uint8_t server = lowest(e->unicasts);
        e->unicasts &= e->unicasts - 1;
        return seal(e, own_heartbeat(e, 0, server, false), packet);
    }
    bool hurry = in_a_hurry(e);
    e->beat_at = now + (hurry ? FAREWELL_BEAT(MAX(e->nodes[0].size, e->nodes[1].size)) : BEAT);
    e->beat_sent_at = now;
    e->news_at = now + NEWS * e->pace.grain;
    /* Servers are spared the group's results, and so do not get what is sent to all. */
    e->unicasts = first_bits(peer_count(e, 0)) & ~e->nodes[0].full;
    e->rack_beat_due = e->top && speaks(e);
    return seal(e, own_heartbeat(e, 0, TARGET_ALL, hurry), packet);
}

/* Over racks every other one climbs, each time by another lane: its rack may have no rank left. */
size_t ns_ended_heartbeat(const ns_config *config, uint32_t turn, uint8_t *packet)
{
    uint8_t rack = config->racks[config->rank], me = 0;
    bool racks = false;
    for (uint32_t rank = 0; rank < config->ranks; rank++)
        racks |= config->racks[rank] != rack;
    for (uint32_t rank = 0; rank < config->rank; rank++)
        me += config->racks[rank] == rack;
    header h = {.version = VERSION, .kind = KIND_HEARTBEAT, .group = (uint16_t)config->group,
                .epoch = (uint8_t)config->epoch, .target = TARGET_ALL, .op = STATE_ENDED,
                .seq = config->first_seq + turn / 2 * LANE_STRIDE, .bitmap = bit(me),
                .ranks = (uint16_t)config->rank, .level = racks && turn % 2};
    h.source = h.level ? rack : me;
    h.check = check_seal(&h);
    h.source = me;
    header_write(h, packet);
    return HEADER_BYTES;
}

/* No other heartbeat of a running rank is urgent. Over racks it turns round at a spine, and the leaf
 * finds its sender in reserved. */
size_t heartbeats_write_sounding(ns_engine *e, uint8_t layer, uint8_t *packet, uint64_t now)
{
    e->sounding = (sounding){e->next, e->counters.chunks, now, true};
    header h = own_heartbeat(e, e->top, (uint8_t)e->nodes[e->top].me, true);
    h.layer = layer;
    h.reserved = e->top ? (uint8_t)e->nodes[0].me : 0;
    return seal(e, h, packet);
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

static void watch_corruption(ns_engine *e)
{
    e->corrupt_beats += e->corrupt != e->corrupt_at_beat;
    e->corrupt_at_beat = e->corrupt;
    if (e->corrupt_beats >= CORRUPT_BEATS && e->state == STATE_RUNNING)
        ns_engine_stop(e, STATE_CORRUPT, bit(e->suspect));
}

static void on_echo(ns_engine *e, const header *h, uint64_t now)
{
    int level = h->level;
    /* Over racks the leaf is only part of the path, and would pass for its idle time. */
    if (level == e->top && (!level || h->ranks == e->config.rank) && now >= e->beat_sent_at) {
        pace_echo(&e->pace, MIN(now - e->beat_sent_at, BEAT));
        e->beat_sent_at = NEVER;
    }
    node *n = &e->nodes[level];
    if (now - n->echo_at < BEAT * 3 / 4)
        return;
    n->echo_at = now;
    for (uint32_t m = 0; m < peer_count(e, level); m++)
        n->peers[m].missed += m != n->me;
    if (!level)
        watch_corruption(e);
}

static uint64_t known_position(const ns_engine *e, uint32_t seq)
{
    return (uint64_t)MAX(0, position_of(e, seq));
}

static void hear_rank(ns_engine *e, peer *p, const header *h)
{
    if (h->op == STATE_RUNNING)
        return;
    bool leaving = h->op == STATE_LEAVING;
    p->limit = p->base;
    p->state = h->op;
    p->blame = leaving ? bit(h->source) : h->bitmap;
    p->blame_rack = leaving ? (uint8_t)e->nodes[1].me : h->reserved;
    p->witness = h->ranks;
}

static void hear_rack(ns_engine *e, peer *p, const header *h)
{
    if (h->op == STATE_RUNNING) {
        p->late = h->bitmap;
        p->witness = p->state == STATE_RUNNING ? h->ranks : p->witness;
        p->dead = h->reserved == DEAD ? h->bitmap : 0;
        p->stalled = h->reserved == SILENT;
    } else if (p->state == STATE_RUNNING || known_position(e, h->aux) < p->limit) {
        p->limit = known_position(e, h->aux);
        p->state = h->op;
        p->blame = h->bitmap;
        p->blame_rack = h->reserved;
        p->witness = h->ranks;
    }
}

/* Whether other racks should hear of a rank's stop at once: it failed, or was the last to run. */
static bool is_news_for_racks(const ns_engine *e, const peer *p)
{
    return e->top && speaks(e) && (p->state != STATE_LEAVING || peers_summary(e).base == NEVER);
}

static void on_peer(ns_engine *e, const header *h, uint64_t now)
{
    peer *p = &e->nodes[h->level].peers[h->source];
    uint8_t before = p->state;
    p->base = MAX(p->base, known_position(e, h->seq + h->ack));
    p->next = MAX(p->next, known_position(e, h->aux));
    p->missed = p->ended = 0;
    (h->level ? hear_rack : hear_rank)(e, p, h);
    /* Only news that lets the peer go is hurried, or leaving ranks would set each other off. */
    bool wanted = h->flags & FLAG_URGENT && e->state == STATE_RUNNING && e->base >= p->limit;
    if (wanted || (!h->level && p->state != before && is_news_for_racks(e, p)))
        e->beat_at = MIN(e->beat_at, now + e->pace.grain);
}

static void follow_slowest_worker(ns_engine *e)
{
    uint64_t least = NEVER;
    for (uint32_t rank = 0; rank < e->config.ranks; rank++)
        least = MIN(least, e->nodes[0].peers[rank].base);
    e->base = MAX(e->base, least);
}

void heartbeats_receive(ns_engine *e, const header *h, uint64_t now)
{
    if (h->check != check_seal(h)) {
        e->counters.corrupt++;
        return;
    }
    if (h->op == STATE_ENDED) {
        ns_engine_note_ended(e, h->level ? h->source : e->nodes[1].me, h->bitmap);
    } else if (h->source != e->nodes[h->level].me) {
        on_peer(e, h, now);
    } else if (h->flags & FLAG_URGENT && h->op == STATE_RUNNING) {
        on_sounding(e, h, now);
        return;
    } else {
        on_echo(e, h, now);
    }
    if (is_server(e))
        follow_slowest_worker(e);
    peers_judge(e);
}
