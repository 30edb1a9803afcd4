/* The worker: sends each chunk once, takes in results, and probes for those that do not come. */
#include "engine.h"

/* When nothing at all arrives, a peer is usually just late, so the wait is longer than for a gap,
 * in grains, and only a few chunks are probed. */
enum { LEAST_STALL = 20, STALL_PROBES = 16 };

/* A sounding is lost once the results of this many later chunks are in. */
enum { SOUNDING_OVERTAKERS = 16 };

static uint32_t *result_words(const ns_engine *e, uint64_t position)
{
    return e->result_words + ring_index(e, position) * e->config.words;
}

static void restart_stall_timer(ns_engine *e, uint64_t now)
{
    uint64_t wait = MAX(LEAST_STALL * e->pace.grain, pace_patience(&e->pace, e->stalls));
    e->stall_at = e->in_flight ? now + wait : NEVER;
}

static void probe_by(ns_engine *e, uint64_t position, uint64_t when)
{
    if (!holds_result(e, position) && !timers_has(&e->probes, position))
        timers_set(&e->probes, position, when);
}

size_t worker_write_contribution(ns_engine *e, uint64_t position, bool direct, uint8_t *packet)
{
    const flight *f = &e->flights[ring_index(e, position)];
    uint8_t kind = direct || f->run->op != OP_SUM ? KIND_PARTIAL : KIND_CONTRIBUTION;
    header h = engine_header(e, kind, reducer_of(e, position), position);
    h.bitmap = UINT32_C(1) << e->config.rank;
    h.op = (uint8_t)f->run->op;
    h.layer = (uint8_t)f->run->layer;
    bool has_words = ns_encode(f->run, f->chunk, e->config.words, e->scratch);
    return engine_write(e, h, has_words ? e->scratch : NULL, packet);
}

size_t worker_write_result(ns_engine *e, uint64_t position, uint8_t target, uint8_t *packet)
{
    const sum *result = &e->results[ring_index(e, position)];
    header h = engine_header(e, KIND_RESULT, target, position);
    h.bitmap = e->full;
    h.op = result->op;
    h.flags = result->flags & FLAG_REDUCED;
    h.aux = result->last_rank;
    return engine_write(e, h, result_words(e, position), packet);
}

/* At most twice a window of chunks, and only while the window is in use. */
static bool sounding_is_due(const ns_engine *e)
{
    const sounding *s = &e->sounding;
    if (e->pace.fixed)
        return false;
    if (s->out)
        return e->overtaken > s->position + SOUNDING_OVERTAKERS;
    return 2 * e->in_flight >= e->pace.window && e->next - s->position >= e->pace.window / 2;
}

size_t worker_send_next(ns_engine *e, uint8_t *packet, uint64_t now)
{
    ns_run *run = e->sending;
    if (!run || e->next - e->base >= e->config.window || e->in_flight >= e->pace.window)
        return 0;
    if (sounding_is_due(e))
        return peers_write_sounding(e, packet, now);
    e->flights[ring_index(e, e->next)] =
        (flight){.run = run, .chunk = run->sent, .sent_at = now};
    e->beat_at = MIN(e->beat_at, e->news_at);
    if (++run->sent == run->chunks)
        e->sending = run->next;
    if (!e->in_flight++)
        restart_stall_timer(e, now);
    return worker_write_contribution(e, e->next++, false, packet);
}

void worker_on_result(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                      uint64_t now)
{
    /* The words go to scratch first: a corrupt packet must not touch the result that the ring
     * entry still holds for a slower peer. */
    if (!wants_result(e, position) || h->bitmap != e->full ||
        !engine_read(e, h, payload, e->scratch))
        return;
    uint8_t last_rank = h->flags & FLAG_REDUCED ? (uint8_t)(h->aux % e->config.ranks) : h->source;
    sum result = {.op = h->op, .flags = h->flags, .last_rank = last_rank};
    worker_accept(e, position, result, e->scratch, now);
    reducer_on_result(e, position);
}

void worker_accept(ns_engine *e, uint64_t position, sum result, const uint32_t *words, uint64_t now)
{
    const flight *f = &e->flights[ring_index(e, position)];
    result.after = position + 1;
    result.quiet_until = now + pace_round_trip(&e->pace) * 3 / 4;
    e->results[ring_index(e, position)] = result;
    memcpy(result_words(e, position), words, 4 * (size_t)e->config.words);
    if (is_server(e)) {
        e->counters.reducer_chunks += result.flags & FLAG_REDUCED;
        return;
    }
    timers_cancel(&e->probes, position);
    ns_decode(f->run, f->chunk, e->config.words, words);
    f->run->last_rank = result.last_rank;
    /* Last: a thread that sees the run done may free it. */
    __atomic_store_n(&f->run->received, f->run->received + 1, __ATOMIC_RELEASE);

    e->counters.chunks++;
    if (result.flags & FLAG_REDUCED)
        e->counters.reducer_chunks++;
    else
        e->counters.switch_chunks++;
    if (!f->resent)
        pace_sample(&e->pace, now - f->sent_at, result.last_rank == e->config.rank);
    /* Only this rank's own packets count, or a lossy link would look worse in a larger group. A
     * copy of the switch's result names the reducer as its source. */
    bool gap = f->probes && position < e->overtaken && !(result.flags & FLAG_REDUCED);
    bool copied = gap && result.last_rank == reducer_of(e, position);
    pace_result(&e->pace, result.flags, gap, f->resent || copied, now);

    /* Every rank sends in order, so an earlier chunk with no result is lost, or is on its way
     * through a reducer, perhaps waiting for a reminder. */
    for (; e->overtaken < position; e->overtaken++)
        probe_by(e, e->overtaken, now + pace_gap_wait(&e->pace, 0) + 2 * e->config.reminder);
    e->overtaken = MAX(e->overtaken, position + 1);
    while (e->base < e->next && holds_result(e, e->base))
        e->base++;
    e->in_flight--;
    e->stalls = e->corrupt = 0;
    restart_stall_timer(e, now);
}

/* The switch wants the contribution again through the tracker. The reducer wants it directly, and
 * would rather have the result. */
void worker_on_ask(ns_engine *e, const header *h, uint64_t position)
{
    uint8_t kind = h->kind == KIND_RESEND ? KIND_CONTRIBUTION
                 : holds_result(e, position) ? KIND_RESULT : KIND_PARTIAL;
    engine_note(e, (note){.position = position, .kind = kind, .target = h->source});
}

static void probe(ns_engine *e, uint64_t position, uint64_t now)
{
    flight *f = &e->flights[ring_index(e, position)];
    /* An urgent probe makes every rank resend, which is wasted while one has yet to send at all. */
    bool urgent = f->probes >= PATIENT_PROBES &&
                  (position < e->overtaken || !peers_behind(e, position));
    engine_note(e, (note){position, KIND_PROBE, reducer_of(e, position), urgent ? FLAG_URGENT : 0});
    e->counters.probes++;
    uint64_t wait = position < e->overtaken ? pace_gap_wait(&e->pace, f->probes + 1)
                                            : pace_patience(&e->pace, f->probes / 2);
    timers_set(&e->probes, position, now + MAX(wait, e->config.reminder));
    f->probes++;
}

void worker_tick(ns_engine *e, uint64_t now)
{
    if (now >= e->stall_at) {
        /* If the newest chunk's result comes, it overtakes all the others. */
        for (uint64_t p = e->base; p < MIN(e->next, e->base + STALL_PROBES); p++)
            probe_by(e, p, now);
        probe_by(e, e->next - 1, now);
        e->stalls++;
        restart_stall_timer(e, now);
    }
    while (now >= timers_next(&e->probes))
        probe(e, e->probes.heap->position, now);
}
