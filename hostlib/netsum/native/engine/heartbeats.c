/* The heartbeats that a rank sends, and what it records of those that it hears.
 *
 * Silence is measured in this rank's own heartbeats, as they come back from the switch. So no peer
 * is blamed for time in which the switch was down or this process was stopped. Level 1 works alike,
 * with one rank reporting for each rack. */
#include "heartbeats.h"

#include "baselines/servers.h"
#include "packets.h"
#include "peers.h"
#include "pool.h"

#define BEAT (200 * MS)
/* Every rank hears every heartbeat, so a larger group's leaving ranks send them less often. */
#define LEAVING_BEAT(peers) (MAX(5, peers) * 2 * MS)
/* A rank that has sent chunks since its last heartbeat says so within this many units of the
 * timers' granularity. */
enum { PROGRESS_DELAY = 200 };
/* A seq this far ahead stands for no position at all. */
enum { FAR = 1 << 30 };
enum { LANE_STRIDE = 37 };
/* In seq_offset, they tell a hail, a sounding and a burst's ping from any other. */
enum { HAIL = 1, SOUNDING, BURST };
/* A burst is timed if it has the words of so many chunks, and at most once in so many units of the
 * timers' granularity. */
enum { BURST_CHUNKS = 8, BURST_EVERY = 50 };
/* In a running rack's heartbeat, rack_aux says what the ranks in the bitmap are. */
enum { SLOWEST, DEAD, SILENT };

/* A leaf puts its rack in the source of what it sends up, and the check allows for that. */
static size_t write_checked(const ns_engine *e, header h, uint8_t *packet)
{
    header received = h;
    received.source = (uint8_t)e->nodes[h.level].me;
    h.check = check_heartbeat(&received, e->config.key);
    header_write(h, packet);
    return HEADER_BYTES;
}

static header own_heartbeat(const ns_engine *e, int level, uint8_t target, bool urgent)
{
    header h = packet_header(e, KIND_HEARTBEAT, level, target, e->base);
    h.aux = seq_of(e, e->next);
    h.op = e->state;
    h.bitmap = e->blame;
    h.rack_aux = e->blame_rack;
    if (e->state != STATE_RUNNING)
        h.global_rank = e->witness;
    h.flags = urgent ? FLAG_URGENT : 0;
    return h;
}

static bool waits_to_leave(const ns_engine *e)
{
    return e->state == STATE_LEAVING && !ns_engine_settled(e);
}

/* Successive ones take different lanes, or one dead spine could pass for the death of a rack. So
 * the seq is set back to a lane, and seq_offset says by how much. */
static header rack_heartbeat(ns_engine *e)
{
    peer rack = peers_summary(e);
    header h = packet_header(e, KIND_HEARTBEAT, 1, TARGET_ALL, MIN(rack.base, e->base + FAR));
    h.seq_offset = (h.seq - LANE_STRIDE * e->rack_beats++) % LANES;
    h.seq -= h.seq_offset;
    h.op = rack.state;
    if (rack.state == STATE_RUNNING) {
        h.aux = seq_of(e, rack.next);
        h.bitmap = rack.dead ? rack.dead : rack.late;
        h.rack_aux = rack.dead ? DEAD : rack.stalled ? SILENT : SLOWEST;
    } else {
        h.aux = seq_of(e, rack.limit ? rack.limit : e->base - FAR);
        h.bitmap = rack.blame;
        h.rack_aux = rack.blame_rack;
        h.global_rank = rack.witness;
        h.flags = waits_to_leave(e) ? FLAG_URGENT : 0;
    }
    return h;
}

/* A rank that has stopped keeps the part it had then. One that found a failure reports too. */
static bool reports_for_rack(const ns_engine *e)
{
    bool found = e->state > STATE_LEAVING && e->witness == e->config.rank;
    return e->reporter || found || peers_is_reporter(e);
}

static void stop_if_corrupt(ns_engine *e, uint64_t now)
{
    if (e->state == STATE_RUNNING &&
        ns_corruption_judge(&e->corruption, now, switch_silence(e, now), e->base < e->end)) {
        uint32_t culprit = e->corruption.bad_packets ? e->suspect : e->nodes[0].me;
        ns_engine_stop(e, STATE_CORRUPT, bit(culprit));
    }
}

/* Heartbeats take the switches in turn. One that has not come back puts its switch in doubt, even if
 * this rank awaits nothing from there: a peer may be asking it for a result by that way. */
static void direct_heartbeat(ns_engine *e, uint64_t now)
{
    pool *p = &e->pool;
    path *last = &p->paths[p->beat_path];
    if (is_striped(e) && last->to.id && !last->unanswered) {
        last->unanswered = 1;
        watch_paths(e, now);
    }
    pool_direct(e, e->timed_path = p->beat_path = pool_rotate(e, &p->beats[0]));
}

size_t heartbeats_write(ns_engine *e, uint8_t *packet, uint64_t now)
{
    if (e->rack_beat_due) {
        e->rack_beat_due = false;
        pool_direct(e, e->timed_path = pool_rotate(e, &e->pool.beats[1]));
        return write_checked(e, rack_heartbeat(e), packet);
    }
    if (e->servers_due) {
        pool_direct(e, pool_lane(e, e->next));
        return write_checked(e, own_heartbeat(e, 0, servers_take_due(e), false), packet);
    }
    direct_heartbeat(e, now);
    stop_if_corrupt(e, now);
    bool urgent = waits_to_leave(e);
    e->beat_at = now + (urgent ? LEAVING_BEAT(MAX(e->nodes[0].size, e->nodes[1].size)) : BEAT);
    e->beat_sent_at = now;
    e->progress_at = now + PROGRESS_DELAY * e->rtt.granularity;
    servers_copy_heartbeat(e);
    e->rack_beat_due = e->top && reports_for_rack(e);
    return write_checked(e, own_heartbeat(e, 0, TARGET_ALL, urgent), packet);
}

/* Over racks every other one goes up, each time by another lane: its rack may have no rank left. */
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
                .global_rank = (uint16_t)config->rank, .level = racks && turn % 2};
    h.source = h.level ? rack : me;
    h.check = check_heartbeat(&h, config->key);
    h.source = me;
    header_write(h, packet);
    return HEADER_BYTES;
}

/* No other heartbeat of a running rank is urgent. Over racks it turns round at a spine, and the leaf
 * finds its sender in rack_aux. Its bitmap is its switch's id. */
static header to_self(ns_engine *e, uint8_t index)
{
    header h = packet_header(e, KIND_HEARTBEAT, e->top, (uint8_t)e->nodes[e->top].me, e->base);
    h.flags = FLAG_URGENT;
    h.bitmap = e->pool.paths[index].to.id;
    h.rack_aux = e->top ? (uint8_t)e->nodes[0].me : 0;
    pool_direct(e, index);
    return h;
}

size_t heartbeats_write_ping(ns_engine *e, uint8_t layer, uint8_t *packet, uint64_t now)
{
    uint8_t index = pool_rotate(e, &e->pool.pings);
    e->pool.paths[index].ping = (ping){e->pinged = e->next, e->counters.chunks, now, true};
    header h = to_self(e, index);
    h.aux = seq_of(e, e->next);
    h.layer = layer;
    return write_checked(e, h, packet);
}

size_t heartbeats_write_burst_ping(ns_engine *e, uint8_t *packet, uint64_t now)
{
    bool timed = e->burst.bytes >= BURST_CHUNKS * 4 * (uint64_t)e->config.words &&
                 e->state == STATE_RUNNING;
    burst *sent = timed ? memcpy(&e->timed_burst, &e->burst, sizeof e->burst) : NULL;
    e->burst.bytes = 0;
    if (!sent)
        return 0;
    sent->path = pool_rotate(e, &e->pool.bursts);
    e->burst_at = now + BURST_EVERY * e->rtt.granularity;
    header h = to_self(e, sent->path);
    h.aux = (uint32_t)sent->began;
    h.seq_offset = BURST;
    h.layer = sent->layer;
    return write_checked(e, h, packet);
}

/* It is as long as a chunk, so a path that only passes headers is silent too. */
size_t heartbeats_write_hail(ns_engine *e, uint8_t index, uint8_t *packet, uint64_t now)
{
    header h = to_self(e, index);
    size_t padding = 4 * (size_t)e->config.words;
    h.aux = (uint32_t)(e->pool.paths[index].hailed_at = now);
    h.seq_offset = HAIL;
    h.layer = UINT8_MAX;
    memset(packet + HEADER_BYTES, 0, padding);
    return write_checked(e, h, packet) + padding;
}

size_t heartbeats_write_sounding(ns_engine *e, uint8_t *packet)
{
    header h = to_self(e, pool_path(e, e->base));
    e->loss.due--;
    h.aux = e->loss.sent++;
    h.seq_offset = SOUNDING;
    return write_checked(e, h, packet);
}

size_t heartbeats_write_avoid(ns_engine *e, int level, uint32_t id, uint8_t *packet)
{
    /* Over racks its seq chooses the rank that passes it on. */
    header h = packet_header(e, KIND_AVOID, level, TARGET_ALL, e->base + e->pool.notices);
    h.aux = id;
    h.layer = UINT8_MAX;
    pool_direct(e, pool_rotate(e, &e->pool.notices));
    return write_checked(e, h, packet);
}

static void time_path(ns_engine *e, path *p, uint64_t rtt)
{
    p->least_ping = MIN(p->least_ping, rtt);
    rtt_on_ping(&e->rtt, MIN(rtt, BEAT));
}

static void on_ping(ns_engine *e, const header *h, uint64_t now)
{
    path *taken = &e->pool.paths[pool_find(e, h->bitmap)];
    ping *p = &taken->ping;
    hear_path(taken);
    if (h->seq_offset == HAIL && h->aux == (uint32_t)taken->hailed_at)
        taken->least_ping = MIN(taken->least_ping, now - taken->hailed_at);
    if (h->seq_offset == HAIL || !p->outstanding || h->aux != seq_of(e, p->position))
        return;
    p->outstanding = false;
    uint64_t rtt = MAX(1, now - p->sent_at);
    time_path(e, taken, rtt);
    taken->pings++;
    taken->ping_time += rtt;
    uint64_t idle = e->gauge.idle_time = MIN(pool_idle_time(e, taken), BEAT);
    congestion_on_ping(&e->congestion, &e->rtt, idle, e->counters.chunks - p->results,
                       e->config.window);
}

/* Rates are added up, and not times, so that one stall of the host spoils only one burst. */
static void on_burst_ping(ns_engine *e, const header *h, uint64_t now)
{
    burst *b = &e->timed_burst;
    path *taken = &e->pool.paths[b->path];
    if (!b->bytes || h->aux != (uint32_t)b->began || h->bitmap != taken->to.id || now <= b->began)
        return;
    taken->burst_rates += (uint64_t)MIN(1e9 * (double)b->bytes / (double)(now - b->began), 1e12);
    taken->bursts++;
    for (int index = 0; index < NS_MAX_SWITCHES; index++)
        e->pool.paths[index].burst_bytes += b->bytes_on[index];
    b->bytes = 0;
}

static void on_echo(ns_engine *e, const header *h, uint64_t now)
{
    int level = h->level;
    /* Over racks the leaf is only part of the path, and would pass for its idle time. */
    if (level == e->top && (!level || h->global_rank == e->config.rank) && now >= e->beat_sent_at) {
        time_path(e, &e->pool.paths[e->timed_path], now - e->beat_sent_at);
        e->beat_sent_at = NEVER;
    }
    if (!level)
        e->pool.beat_path = NO_PATH;
    node *n = &e->nodes[level];
    if (now - n->echo_at < BEAT * 3 / 4)
        return;
    n->echo_at = now;
    for (uint32_t m = 0; m < peer_count(e, level); m++)
        n->peers[m].missed += m != n->me;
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
    p->blame_rack = leaving ? (uint8_t)e->nodes[1].me : h->rack_aux;
    p->witness = h->global_rank;
}

static void hear_rack(ns_engine *e, peer *p, const header *h)
{
    if (h->op == STATE_RUNNING) {
        p->late = h->bitmap;
        p->witness = p->state == STATE_RUNNING ? h->global_rank : p->witness;
        p->dead = h->rack_aux == DEAD ? h->bitmap : 0;
        p->stalled = h->rack_aux == SILENT;
    } else if (p->state == STATE_RUNNING || known_position(e, h->aux) < p->limit) {
        p->limit = known_position(e, h->aux);
        p->state = h->op;
        p->blame = h->bitmap;
        p->blame_rack = h->rack_aux;
        p->witness = h->global_rank;
    }
}

/* Whether other racks should hear of a rank's stop at once: it failed, or was the last to run. */
static bool concerns_other_racks(const ns_engine *e, const peer *p)
{
    return e->top && reports_for_rack(e) &&
           (p->state != STATE_LEAVING || peers_summary(e).base == NEVER);
}

static void on_peer(ns_engine *e, const header *h, uint64_t now)
{
    peer *p = &e->nodes[h->level].peers[h->source];
    uint8_t before = p->state;
    p->base = MAX(p->base, known_position(e, h->seq + h->seq_offset));
    p->next = MAX(p->next, known_position(e, h->aux));
    p->missed = p->ended = 0;
    (h->level ? hear_rack : hear_rank)(e, p, h);
    /* Only news that lets the peer go is sent early, or leaving ranks would set each other off. */
    bool wanted = h->flags & FLAG_URGENT && e->state == STATE_RUNNING && e->base >= p->limit;
    if (wanted || (!h->level && p->state != before && concerns_other_racks(e, p)))
        e->beat_at = MIN(e->beat_at, now + e->rtt.granularity);
}

bool heartbeats_check(ns_engine *e, const header *h)
{
    bool intact = h->check == check_heartbeat(h, e->config.key);
    e->counters.corrupt += !intact;
    e->corruption.bad_heartbeats += !intact;
    return intact;
}

void heartbeats_receive(ns_engine *e, const header *h, uint64_t now)
{
    if (!heartbeats_check(e, h))
        return;
    if (h->op == STATE_ENDED) {
        ns_engine_mark_ended(e, h->level ? h->source : e->nodes[1].me, h->bitmap);
    } else if (h->source != e->nodes[h->level].me) {
        on_peer(e, h, now);
    } else if (h->flags & FLAG_URGENT && h->op == STATE_RUNNING) {
        if (h->seq_offset == SOUNDING)
            loss_on_sounding(&e->loss, h->aux);
        else if (h->seq_offset == BURST)
            on_burst_ping(e, h, now);
        else
            on_ping(e, h, now);
        return;
    } else {
        on_echo(e, h, now);
    }
    if (is_server(e))
        server_on_heartbeat(e);
    peers_judge(e);
}
