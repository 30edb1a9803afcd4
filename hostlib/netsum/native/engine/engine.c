/* The engine's entry points, which dispatch arriving packets and choose the next one to send. */
#include "baselines/fixed_window.h"
#include "baselines/reminders.h"
#include "delegate.h"
#include "failover.h"
#include "heartbeats.h"
#include "outbox.h"
#include "peers.h"
#include "pool.h"
#include "prober.h"
#include "reducer.h"
#include "roots.h"
#include "transmit.h"
#include "worker.h"

void ns_engine_set_window(ns_engine *e, uint32_t window)
{
    e->config.window = MAX(1, MIN(window, e->config.ring));
    if (has_fixed_window(e))
        fixed_window_pin(e);
    congestion_clamp(&e->congestion, e->config.window);
}

int ns_engine_set_pool(ns_engine *e, const ns_pool *latest, uint64_t now)
{
    if (!pool_hold(e, latest))
        return 0;
    failover_reroute(e, now);
    if (e->in_flight)
        watch_paths(e, now);
    return 1;
}

void ns_engine_submit(ns_engine *e, ns_run *run)
{
    run->chunks = ns_chunks(run, e->config.words);
    run->sent = run->received = run->left_out = run->omitted = 0;
    run->next = NULL;
    if (!run->chunks || e->state != STATE_RUNNING)
        return;
    if (e->sending)
        e->last->next = run;
    else
        e->sending = run;
    e->last = run;
    e->end += run->chunks;
    peers_judge(e);
}

void ns_engine_inspect(const ns_engine *e, uint64_t now, ns_counters *counters, ns_health *health)
{
    *counters = e->counters;
    *health = (ns_health){.state = e->state, .blame = e->blame, .blame_rack = e->blame_rack,
                          .witness = e->witness, .switch_silence = switch_silence(e, now),
                          .corrupt = ns_corruption_evidence(&e->corruption),
                          .path = gauge_path(&e->gauge)};
    if (e->state == STATE_RUNNING && e->base < e->next)
        health->stalled = now - MIN(now, MAX(e->result_at, sent_chunk_of(e, e->base)->sent_at));
    health->behind = peers_awaited(e, &health->behind_rack);
}

static bool is_ours(const ns_engine *e, const header *h)
{
    if (h->version != VERSION || h->group != e->config.group || h->epoch != e->config.epoch ||
        h->level > e->top)
        return false;
    /* A heartbeat's bitmap may name a server, or the ranks of another rack. */
    uint32_t full = e->nodes[h->kind == KIND_RESULT ? e->top : h->level].full;
    if (h->kind != KIND_HEARTBEAT && h->bitmap & ~full)
        return false;
    /* A partial sum's source may be a rank of the group that evicted it. */
    return h->kind == KIND_PARTIAL || h->source < peer_count(e, h->level);
}

static void on_chunk(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                     uint64_t now)
{
    switch (h->kind) {
    case KIND_RESULT:
        if (!payload && awaits_as_owner(e, position))
            reducer_gather(e, position, now);
        else if (worker_on_result(e, h, position, payload, now))
            reducer_on_result(e, h, position);
        break;
    case KIND_PARTIAL: reducer_on_partial(e, h, position, payload, now); break;
    case KIND_PROBE: reducer_on_probe(e, h, position, now); break;
    case KIND_RESEND:
    case KIND_ASK: (h->level ? delegate_on_ask : worker_on_ask)(e, h, position); break;
    case KIND_HELD: prober_on_held(e, h, position, now); break;
    case KIND_FETCH: outbox_add_each(e, bit(h->source), KIND_RESULT, h->level, position); break;
    case KIND_FENCE: reducer_on_fence(e, position); break;
    default: e->counters.foreign++;
    }
}

void ns_engine_receive(ns_engine *e, const uint8_t *packet, size_t size, uint64_t now)
{
    bool sized = size == HEADER_BYTES || size == HEADER_BYTES + 4 * (size_t)e->config.words;
    header h = sized ? header_read(packet) : (header){0};
    /* A switch that takes no maxima passes them on as they are. */
    if (h.kind == KIND_MAXIMUM)
        h.kind = KIND_PARTIAL;
    if (!is_ours(e, &h)) {
        e->counters.foreign++;
        return;
    }
    e->counters.bytes_received += size;
    const uint8_t *payload = size > HEADER_BYTES ? packet + HEADER_BYTES : NULL;
    int64_t position = position_of(e, h.seq);
    if (h.kind == KIND_HEARTBEAT)
        heartbeats_receive(e, &h, now);
    else if (h.kind == KIND_AVOID)
        failover_on_avoid(e, &h, now);
    else if (position >= 0)
        on_chunk(e, &h, (uint64_t)position, payload, now);
}

static uint64_t next_timer(const ns_engine *e)
{
    return MIN(MIN(e->stall_at, timers_next(&e->probes)), reminders_next(e));
}

size_t ns_engine_poll(ns_engine *e, uint8_t *packet, uint64_t now)
{
    size_t size = 0;
    if (heartbeat_is_due(e, now))
        size = heartbeats_write(e, packet, now);
    if (now >= next_timer(e)) {
        prober_tick(e, now);
        reminders_tick(e, now);
    }
    if (now >= e->pool.watch_at)
        failover_tick(e, now);
    if (!size && failover_is_due(e))
        size = failover_write(e, packet, now);
    if (!size && e->outbox_count)
        size = transmit_next(e, packet);
    if (!size && e->loss.due)
        size = heartbeats_write_sounding(e, packet);
    if (!size)
        size = worker_send_next(e, packet, now);
    if (!size && e->burst.bytes)
        size = heartbeats_write_burst_ping(e, packet, now);
    e->counters.bytes_sent += size;
    return size;
}

uint64_t ns_engine_wakeup(const ns_engine *e)
{
    return MIN(MIN(e->beat_at, e->pool.watch_at), next_timer(e));
}
