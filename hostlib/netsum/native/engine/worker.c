/* The worker's window of chunks, and its ring of results. */
#include "worker.h"

#include "baselines/fixed_window.h"
#include "baselines/servers.h"
#include "bounded.h"
#include "heartbeats.h"
#include "outbox.h"
#include "packets.h"
#include "pool.h"
#include "prober.h"
#include "roots.h"
#include "sums.h"

/* A ping is lost once the results of this many later chunks are in. */
enum { PING_OVERTAKERS = 16 };
enum { PATH_PARTS = 3 };
/* Losses this near each other are a run, as controller.proto has it. */
enum { LOSS_RUN = 8 };

static uint32_t *result_words(const ns_engine *e, uint64_t position)
{
    return e->result_words + ring_index(e, position) * e->config.words;
}

static size_t write_own(ns_engine *e, header h, const sent_chunk *f, uint8_t *packet)
{
    h.bitmap = bit(e->nodes[0].me);
    h.op = f->op;
    h.layer = f->layer;
    bool has_words = !f->empty && ns_encode(f->run, f->chunk, e->config.words, e->scratch);
    if (has_words && f->run->tally)
        bounded_sign(e, f->run, e->scratch);
    return packet_write(e, h, has_words ? e->scratch : NULL, packet);
}

size_t worker_write_contribution(ns_engine *e, uint64_t position, uint8_t *packet)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    header h = packet_header(e, contribution_kind(f->op), 0, reducer_of(e, 0, position), position);
    h.flags = f->route;
    h.rack_aux = e->top ? reducer_of(e, 1, position) : f->root;
    return write_own(e, h, f, packet);
}

size_t worker_write_partial(ns_engine *e, uint64_t position, uint8_t target, uint8_t *packet)
{
    header h = packet_header(e, KIND_PARTIAL, 0, target, position);
    if (!holds_result(e, position))
        return write_own(e, h, sent_chunk_of(e, position), packet);
    const sum *receipt = &e->results[ring_index(e, position)];
    h.bitmap = bit(e->nodes[0].me);
    h.op = receipt->op;
    h.layer = receipt->layer;
    return packet_write(e, h, result_words(e, position), packet);
}

size_t worker_write_result(ns_engine *e, uint64_t position, int level, uint8_t target,
                           uint8_t *packet)
{
    const sum *result = &e->results[ring_index(e, position)];
    header h = packet_header(e, KIND_RESULT, level, target, position);
    h.bitmap = result->bitmap;
    h.op = result->op;
    h.layer = result->layer;
    /* A copy keeps its words, whoever it is for. */
    h.flags = (result->flags & FLAG_REDUCED) | (target == TARGET_ALL ? result->route : FLAG_URGENT);
    h.aux = result->last_rank;
    h.rack_aux = result->root;
    if (result->receipt)
        return packet_write_receipt(e, h, packet);
    return packet_write(e, h, result_words(e, position), packet);
}

/* At most twice a window of chunks, and only while the window is in use. In a pool the next one
 * takes another path, and so need not wait for the last. */
static bool ping_is_due(const ns_engine *e)
{
    if (has_fixed_window(e))
        return false;
    const path *only = &e->pool.paths[e->pool.lanes[0]];
    /* Over racks, results on a faster lane say nothing of it. */
    if (!is_striped(e) && only->ping.outstanding)
        return (e->top ? e->base : only->overtaken) > e->pinged + PING_OVERTAKERS;
    /* It goes between stripes, where the next one counts as in flight. */
    uint32_t cwnd = e->congestion.cwnd, stripe = is_striped(e) ? e->pool.agreed.stripe : 0;
    return 2 * (e->in_flight + stripe) >= cwnd && e->next - e->pinged >= cwnd / 2 &&
           !(stripe && e->next % stripe);
}

/* All paths share the window. A stripe begins only once all of it fits, so it crosses the kernel in
 * one piece. A slow switch must not gather the whole window from every rank, so a path is also held
 * to a few times its part. */
static bool has_room(const ns_engine *e, uint64_t position)
{
    uint32_t window = MIN(e->congestion.cwnd, e->config.window), stripe = e->pool.agreed.stripe;
    if (e->pool.loaded == 1 || stripe > window / 2)
        return e->in_flight < window;
    const path *p = &e->pool.paths[pool_lane(e, position)];
    uint32_t left = stripe - (uint32_t)(position % stripe);
    uint32_t part = PATH_PARTS * window * p->lanes / NS_POOL_LANES + 2 * stripe;
    return e->in_flight + left <= window && p->in_flight + left <= part;
}

static void add_to_burst(ns_engine *e, const sent_chunk *f, size_t size)
{
    if (f->alone && f->sent_at >= e->burst_at && !has_fixed_window(e))
        e->burst = (burst){.began = f->sent_at};
    else if (!e->burst.bytes)
        return;
    e->burst.bytes += size;
    e->burst.bytes_on[f->path] += (uint32_t)size;
    e->burst.layer = f->layer;
}

size_t worker_send_next(ns_engine *e, uint8_t *packet, uint64_t now)
{
    ns_run *run = e->sending;
    uint64_t position = e->next;
    /* A fixed window slides, as other systems' do. Otherwise a chunk on its way through a reducer
     * takes only its own place: a stall would put that reducer's rank a round trip ahead of its
     * peers, where its chunks hold slots and so cause more detours. Over racks a slow lane's
     * chunks are still in their slots, and later ones must not come round to those. */
    uint32_t span = has_fixed_window(e) || e->top ? e->config.window : e->config.ring;
    if (!run || position - e->base >= span)
        return 0;
    if (run->pool && run->pool != e->pool.agreed.version)
        pool_agree(e, run->pool);
    if (!has_room(e, position))
        return 0;
    if (ping_is_due(e))
        return heartbeats_write_ping(e, (uint8_t)run->layer, packet, now);
    sent_chunk *f = sent_chunk_of(e, position);
    *f = (sent_chunk){.run = run, .chunk = ns_chunk_in_turn(run, run->sent), .sent_at = now,
                      .op = (uint8_t)run->op, .layer = (uint8_t)run->layer, .alone = !e->in_flight,
                      .path = pool_lane(e, position)};
    path_of(e, f)->newest = position;
    if (!path_of(e, f)->in_flight++)
        watch_paths(e, now);
    pool_direct(e, f->path);
    e->beat_at = MIN(e->beat_at, e->progress_at);
    f->empty = run->tally && bounded_leaves_out(e, run, position);
    e->next++;
    if (++run->sent == run->chunks)
        e->sending = run->next;
    roots_assign(e, f);
    if (!e->in_flight++)
        prober_restart_stall(e, now);
    size_t size = worker_write_contribution(e, position, packet);
    add_to_burst(e, f, size);
    return size;
}

/* A result that was spared its words leaves this rank's own in scratch. A source's are the result.
 * Any other rank keeps its own, since the owner may have lost the only sum. */
static bool read_spared(ns_engine *e, const header *h, const sent_chunk *f)
{
    if (!ns_encode(f->run, f->chunk, e->config.words, e->scratch))
        memset(e->scratch, 0, 4 * (size_t)e->config.words);
    return f->route == FLAG_OWNED ? packet_read_receipt(e, h) : packet_matches_scratch(e, h);
}

bool worker_on_result(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                      uint64_t now)
{
    if (!wants_result(e, position) || h->bitmap != e->nodes[e->top].full)
        return false;
    const sent_chunk *f = sent_chunk_of(e, position);
    bool spared = !payload && position < e->next &&
                  (f->route == FLAG_SOURCED ? is_root(e, f) : has_other_owner(e, f));
    /* The words go to scratch first: a corrupt packet must not touch the result that the ring
     * entry still holds for a slower peer. */
    if (!(spared ? read_spared(e, h, f) : packet_read(e, h, payload)))
        return false;
    uint32_t last = h->flags & (FLAG_REDUCED | FLAG_URGENT) ? h->aux
                  : e->top ? h->global_rank : h->source;
    sum result = {.bitmap = h->bitmap, .op = h->op, .flags = h->flags, .layer = h->layer,
                  .last_rank = (uint16_t)(last < e->config.ranks ? last : 0),
                  .receipt = spared && f->route == FLAG_OWNED};
    worker_accept(e, position, result, e->scratch, now);
    return true;
}

/* What a result says of the path. A copy, which is urgent, says that this rank's link lost one. */
static void measure_path(ns_engine *e, uint64_t position, const sum *result, uint64_t now)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    bool copied = result->flags & FLAG_URGENT;
    /* A reducer may have waited for a repair after the rank that it names as last. */
    bool direct = !(f->probes && result->flags & FLAG_REDUCED);
    if (!f->resent && !copied) {
        bool came_last = direct && result->last_rank == e->config.rank;
        rtt_sample(&e->rtt, now - f->sent_at, came_last);
        if (f->alone && !(result->flags & FLAG_REDUCED))
            rtt_sample_idle(&e->rtt, now - f->sent_at, came_last);
    }
    bool unaided = !f->resent && !copied && !(result->flags & FLAG_REDUCED);
    if (f->sent_at < e->result_at)
        rtt_sample_spacing(&e->rtt, now - e->result_at,
                           unaided && (e->top || !is_overtaken(e, position)));
    /* Only this rank's own packets count, or a lossy link would look worse in a larger group. */
    bool gap = f->probes && is_overtaken(e, position) && !f->slower_queue &&
               !(result->flags & FLAG_REDUCED);
    bool lost = (f->resent && !f->rerouted) || (gap && copied);
    loss_on_result(&e->loss, (f->resent && !f->rerouted) || copied || (gap && !e->top));
    congestion_on_result(&e->congestion, &e->rtt, result->flags, gap, lost, now);
    /* The first result of a burst ends a round trip, and no pause. */
    uint64_t pause = f->sent_at <= e->result_at && !f->alone ? now - MIN(now, e->result_at) : 0;
    gauge_on_result(&e->gauge, &e->congestion, e->in_flight, pause);
}

/* Ranks that disagree about a chunk's switch leave pieces of it in slots that nothing will close. */
static void leave_path(ns_engine *e, uint64_t position, const sum *result)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    path *p = path_of(e, f);
    bool from_switch = !(result->flags & (FLAG_REDUCED | FLAG_URGENT));
    p->in_flight--;
    p->chunks++;
    if (!f->rerouted && (f->unseen || (result->flags & FLAG_URGENT && f->probes))) {
        p->lost++;
        p->lost_in_runs += MAX(position, e->last_lost) - MIN(position, e->last_lost) <= LOSS_RUN;
        e->last_lost = position;
    }
    if (from_switch)
        hear_path(p);
    if (f->rerouted || (is_striped(e) && !from_switch && f->probes))
        for (int level = 0; level <= e->top; level++)
            outbox_add_flush(e, level, position);
}

void worker_accept(ns_engine *e, uint64_t position, sum result, const uint32_t *words, uint64_t now)
{
    result.after = position + 1;
    result.quiet_until = now + rtt_current(&e->rtt) * 3 / 4;
    sum *kept = &e->results[ring_index(e, position)];
    *kept = result;
    memcpy(result_words(e, position), words, 4 * (size_t)e->config.words);
    e->counters.reducer_chunks += result.flags & FLAG_REDUCED;
    e->corruption = (ns_corruption){0};
    if (is_server(e))
        return;
    e->counters.chunks++;
    e->counters.switch_chunks += !(result.flags & FLAG_REDUCED);

    sent_chunk *f = sent_chunk_of(e, position);
    timers_cancel(&e->probes, position);
    measure_path(e, position, &result, now);
    if (position == path_of(e, f)->overtaken && !e->top)
        path_of(e, f)->overtaken++;
    else
        prober_overtake(e, position, now);
    leave_path(e, position, &result);
    e->in_flight--;
    kept->layer = f->layer;
    kept->route = f->route;
    kept->root = f->root;
    if (f->run->tally) {
        f->tallied_at = now;
        bounded_deliver(e, f, words);
    } else if (!has_other_owner(e, f)) {
        ns_decode(f->run, f->chunk, e->config.words, words);
    }
    f->run->last_rank = result.last_rank;
    /* Last: a thread that sees the run done may free it. */
    __atomic_store_n(&f->run->received, f->run->received + 1, __ATOMIC_RELEASE);

    for (; e->base < e->next && holds_result(e, e->base); e->base++)
        if (sent_chunk_of(e, e->base)->tallied_at)
            bounded_observe(e, e->base);
    e->stalls = 0;
    e->result_at = now;
    prober_restart_stall(e, now);
}

/* The switch wants the contribution again through the tracker. The reducer wants it directly, and
 * would rather have the result. A receipt will do for any rank but the owner. */
void worker_on_ask(ns_engine *e, const header *h, uint64_t position)
{
    const sum *result = &e->results[ring_index(e, position)];
    loss_notice(&e->loss);
    bool will_do = holds_result(e, position) && !(result->receipt && h->source == result->root);
    /* A switch that takes no maxima has seen none. */
    if (h->kind == KIND_RESEND && awaits_result(e, position))
        sent_chunk_of(e, position)->unseen = sent_chunk_of(e, position)->op == OP_SUM;
    uint8_t kind = h->kind == KIND_RESEND ? KIND_CONTRIBUTION : will_do ? KIND_RESULT : KIND_PARTIAL;
    outbox_add(e, (outbox_entry){.position = position, .kind = kind, .target = h->source});
}
