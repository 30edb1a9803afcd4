/* The engine's entry points: sorts packets that arrive, and chooses the next one to send. */
#include "engine.h"

void ns_engine_set_window(ns_engine *e, uint32_t window)
{
    e->config.window = MAX(1, MIN(window, e->config.ring));
    pace_limit(&e->pace, e->config.window);
}

void ns_engine_set_reminder(ns_engine *e, uint64_t reminder)
{
    e->config.reminder = reminder;
}

void ns_engine_submit(ns_engine *e, ns_run *run)
{
    run->chunks = ns_chunks(run, e->config.words);
    run->sent = run->received = run->left_out = run->decisions = run->spent = 0;
    run->small_below = is_bounded(e, run) ? codec_mean_code(run) : 0;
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

void ns_engine_blame(ns_engine *e, int state, uint32_t rack, uint32_t blame)
{
    if (e->state == STATE_RUNNING) {
        e->speaker = peers_choose_me(e);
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

void ns_engine_inspect(const ns_engine *e, uint64_t now, ns_counters *counters, ns_health *health)
{
    *counters = e->counters;
    *health = (ns_health){.state = e->state, .blame = e->blame, .blame_rack = e->blame_rack,
                          .witness = e->witness, .corrupt = e->corrupt,
                          .switch_silence = now - MIN(e->nodes[0].echo_at,
                                                      e->nodes[e->top].echo_at)};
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
    case KIND_RESULT: worker_on_result(e, h, position, payload, now); break;
    case KIND_PARTIAL: reducer_on_partial(e, h, position, payload, now); break;
    case KIND_PROBE: reducer_on_probe(e, h, position, now); break;
    case KIND_RESEND:
    case KIND_ASK: (h->level ? delegate_on_ask : worker_on_ask)(e, h, position); break;
    case KIND_HELD: prober_on_held(e, h, position, now); break;
    case KIND_FETCH: note_each(e, bit(h->source), KIND_RESULT, h->level, position); break;
    case KIND_FENCE: reducer_on_fence(e, position, now); break;
    default: e->counters.foreign++;
    }
}

void ns_engine_receive(ns_engine *e, const uint8_t *packet, size_t size, uint64_t now)
{
    bool sized = size == HEADER_BYTES || size == HEADER_BYTES + 4 * (size_t)e->config.words;
    header h = sized ? header_read(packet) : (header){0};
    if (!is_ours(e, &h)) {
        e->counters.foreign++;
        return;
    }
    e->counters.bytes_received += size;
    const uint8_t *payload = size > HEADER_BYTES ? packet + HEADER_BYTES : NULL;
    int64_t position = position_of(e, h.seq);
    if (h.kind == KIND_HEARTBEAT)
        heartbeats_receive(e, &h, now);
    else if (position >= 0)
        on_chunk(e, &h, (uint64_t)position, payload, now);
}

static uint64_t next_timer(const ns_engine *e)
{
    return MIN(MIN(e->stall_at, timers_next(&e->probes)),
               MIN(timers_next(&e->nodes[0].reminders), timers_next(&e->nodes[1].reminders)));
}

size_t ns_engine_poll(ns_engine *e, uint8_t *packet, uint64_t now)
{
    size_t size = 0;
    if (now >= e->beat_at || e->unicasts || e->rack_beat_due)
        size = heartbeats_write(e, packet, now);
    if (now >= next_timer(e)) {
        prober_tick(e, now);
        for (int level = 0; level <= e->top; level++)
            reducer_tick(e, level, now);
    }
    if (!size && e->note_count)
        size = notes_write_next(e, packet);
    if (!size)
        size = worker_send_next(e, packet, now);
    e->counters.bytes_sent += size;
    return size;
}

uint64_t ns_engine_wakeup(const ns_engine *e)
{
    return MIN(e->beat_at, next_timer(e));
}
