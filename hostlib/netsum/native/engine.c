/* The engine's entry points: sorts packets that arrive, and chooses the next one to send. */
#include "engine.h"

#include <stdlib.h>

static void *allocate(ns_engine *e, size_t count, size_t size)
{
    e->memory += count * size;
    return calloc(count, size);
}

static bool allocate_timers(ns_engine *e, timers *t, size_t count)
{
    t->heap = allocate(e, count, sizeof *t->heap);
    t->places = allocate(e, count, sizeof *t->places);
    t->mask = (uint32_t)count - 1;
    return t->heap && t->places;
}

static bool valid(const ns_config *c)
{
    return c->words >= 2 && c->words <= 16000 && c->ranks >= 1 && c->ranks <= NS_MAX_RANKS &&
           c->servers <= NS_MAX_RANKS - c->ranks && c->rank < c->ranks + c->servers &&
           c->ring >= 1 && c->ring <= 1 << 16 && !(c->ring & (c->ring - 1));
}

ns_engine *ns_engine_new(const ns_config *config, uint64_t now)
{
    ns_engine *e = valid(config) ? calloc(1, sizeof *e) : NULL;
    if (!e)
        return NULL;
    size_t ring = config->ring, chunk = 4 * (size_t)config->words;
    e->config = *config;
    e->memory = sizeof *e;
    e->full = UINT32_MAX >> (32 - config->ranks);
    e->note_capacity = 4 * config->ring + 4 * NS_MAX_RANKS;
    e->weights = allocate(e, 1, chunk);
    e->scratch = allocate(e, 1, chunk);
    e->flights = allocate(e, ring, sizeof(flight));
    e->results = allocate(e, ring, sizeof(sum));
    e->result_words = allocate(e, ring, chunk);
    e->sums = allocate(e, 2 * ring, sizeof(sum));
    e->sum_words = allocate(e, 2 * ring, chunk);
    e->notes = allocate(e, e->note_capacity, sizeof(note));
    if (!e->weights || !e->scratch || !e->flights || !e->results || !e->result_words || !e->sums ||
        !e->sum_words || !e->notes || !allocate_timers(e, &e->probes, ring) ||
        !allocate_timers(e, &e->reminders, 2 * ring)) {
        ns_engine_free(e);
        return NULL;
    }
    check_weights(e->weights, config->words);
    e->pace = pace_new(config);
    ns_engine_set_window(e, config->window);
    e->stall_at = e->beat_sent_at = NEVER;
    e->beat_at = e->echo_at = now;
    return e;
}

void ns_engine_free(ns_engine *e)
{
    free(e->weights);
    free(e->scratch);
    free(e->flights);
    free(e->results);
    free(e->result_words);
    free(e->sums);
    free(e->sum_words);
    free(e->notes);
    free(e->probes.heap);
    free(e->probes.places);
    free(e->reminders.heap);
    free(e->reminders.places);
    free(e);
}

uint64_t ns_engine_memory(const ns_engine *e)
{
    return e->memory;
}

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
    run->sent = run->received = 0;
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

void ns_engine_stop(ns_engine *e, int state, uint32_t blame)
{
    if (e->state == STATE_RUNNING) {
        e->state = (uint8_t)state;
        e->blame = blame;
        e->witness = (uint8_t)e->config.rank;
        e->sending = NULL;
        e->stall_at = NEVER;
        e->probes.count = e->reminders.count = 0;
    }
    e->beat_at = 0;
}

void ns_engine_inspect(const ns_engine *e, uint64_t now, ns_counters *counters, ns_health *health)
{
    *counters = e->counters;
    *health = (ns_health){e->state, e->blame, e->witness, peers_behind(e, e->base), e->corrupt,
                          now - e->echo_at};
}

/* ---- Packets in ---- */

bool engine_read(ns_engine *e, const header *h, const uint8_t *payload, uint32_t *words)
{
    uint32_t check = check_salt(h);
    if (payload)
        check += words_read(payload, e->weights, e->config.words, words);
    else
        memset(words, 0, 4 * (size_t)e->config.words);
    if (check == h->check)
        return true;
    e->counters.corrupt++;
    e->corrupt++;
    return false;
}

static bool is_ours(const ns_engine *e, const header *h)
{
    return h->version == VERSION && h->group == e->config.group && h->epoch == e->config.epoch &&
           (h->kind == KIND_HEARTBEAT || !(h->bitmap & ~e->full));
}

void ns_engine_receive(ns_engine *e, const uint8_t *packet, size_t size, uint64_t now)
{
    bool sized = size == HEADER_BYTES || size == HEADER_BYTES + 4 * (size_t)e->config.words;
    header h = sized ? header_read(packet) : (header){0};
    /* A partial sum's source may be a rank of the group that evicted it. */
    if (!is_ours(e, &h) || (h.kind != KIND_PARTIAL && h.source >= members(e))) {
        e->counters.foreign++;
        return;
    }
    e->counters.bytes_received += size;
    const uint8_t *payload = size > HEADER_BYTES ? packet + HEADER_BYTES : NULL;
    int64_t position = position_of(e, h.seq);
    if (position < 0)
        return;
    switch (h.kind) {
    case KIND_RESULT: worker_on_result(e, &h, (uint64_t)position, payload, now); break;
    case KIND_PARTIAL: reducer_on_partial(e, &h, (uint64_t)position, payload, now); break;
    case KIND_PROBE: reducer_on_probe(e, &h, (uint64_t)position, now); break;
    case KIND_RESEND:
    case KIND_ASK: worker_on_ask(e, &h, (uint64_t)position); break;
    case KIND_HEARTBEAT: peers_on_heartbeat(e, &h, now); break;
    default: e->counters.foreign++;
    }
}

/* ---- Packets out ---- */

header engine_header(const ns_engine *e, uint8_t kind, uint8_t target, uint64_t position)
{
    return (header){.version = VERSION, .kind = kind, .group = (uint16_t)e->config.group,
                    .epoch = (uint8_t)e->config.epoch, .target = target,
                    .seq = seq_of(e, position), .source = (uint8_t)e->config.rank};
}

size_t engine_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet)
{
    h.check = check_salt(&h);
    if (words)
        h.check += words_write(words, e->weights, e->config.words, packet + HEADER_BYTES);
    header_write(h, packet);
    return HEADER_BYTES + (words ? 4 * (size_t)e->config.words : 0);
}

/* A full queue drops the note, as a link might drop the packet. */
void engine_note(ns_engine *e, note n)
{
    if (e->note_count < e->note_capacity)
        e->notes[(e->note_first + e->note_count++) % e->note_capacity] = n;
}

/* Returns 0 if the note has been overtaken by events. */
static size_t write_note(ns_engine *e, note n, uint8_t *packet)
{
    if (n.kind == KIND_RESULT) {
        if (!holds_result(e, n.position))
            return 0;
        e->counters.retransmits += n.target != TARGET_ALL;
        return worker_write_result(e, n.position, n.target, packet);
    }
    if (n.kind == KIND_CONTRIBUTION || n.kind == KIND_PARTIAL) {
        if (!awaits_result(e, n.position))
            return 0;
        e->counters.retransmits++;
        e->flights[ring_index(e, n.position)].resent = true;
        return worker_write_contribution(e, n.position, n.kind == KIND_PARTIAL, packet);
    }
    if (n.kind != KIND_FLUSH && (n.position < e->base || holds_result(e, n.position)))
        return 0;
    header h = engine_header(e, n.kind, n.target, n.position);
    h.flags = n.flags;
    return engine_write(e, h, NULL, packet);
}

size_t ns_engine_poll(ns_engine *e, uint8_t *packet, uint64_t now)
{
    size_t size = now >= e->beat_at ? peers_write_heartbeat(e, packet, now) : 0;
    if (!size && e->unicasts)
        size = peers_write_unicast(e, packet);
    worker_tick(e, now);
    if (now >= timers_next(&e->reminders))
        reducer_tick(e, now);
    while (!size && e->note_count) {
        note n = e->notes[e->note_first];
        e->note_first = (e->note_first + 1) % e->note_capacity;
        e->note_count--;
        size = write_note(e, n, packet);
    }
    if (!size)
        size = worker_send_next(e, packet, now);
    e->counters.bytes_sent += size;
    return size;
}

uint64_t ns_engine_wakeup(const ns_engine *e)
{
    uint64_t timer = MIN(timers_next(&e->probes), timers_next(&e->reminders));
    return MIN(timer, MIN(e->beat_at, e->stall_at));
}
