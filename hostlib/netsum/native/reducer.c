/* The reducer: finishes in software the chunks that the switch could not, and answers probes. */
#include "engine.h"

/* The open sum of a chunk, or NULL if the chunk is finished or cannot be in flight. */
static sum *open_sum(ns_engine *e, uint64_t position)
{
    uint64_t span = 2 * (uint64_t)e->config.ring;
    bool possible = is_server(e) ? position >= e->base && wants_result(e, position)
                                 : position - e->base < span && !holds_result(e, position);
    if (e->state != STATE_RUNNING || !possible)
        return NULL;
    sum *s = &e->sums[position & (span - 1)];
    if (s->after != position + 1) {
        *s = (sum){.after = position + 1};
        timers_cancel(&e->reminders, position);
    }
    return s;
}

static void remind_later(ns_engine *e, uint64_t position, uint64_t now)
{
    if (e->config.reminder && !timers_has(&e->reminders, position))
        timers_set(&e->reminders, position, now + e->config.reminder);
}

VECTOR static void combine(int op, uint32_t *restrict into, const uint32_t *restrict words,
                           size_t count)
{
    if (op == OP_SUM) {
        for (size_t i = 0; i < count; i++)
            into[i] += words[i];
    } else if (op == OP_MAX32) {
        for (size_t i = 0; i < count; i++)
            into[i] = MAX(into[i], words[i]);
    } else {
        for (size_t i = 0; i + 1 < count; i += 2) {
            uint64_t a, b;
            memcpy(&a, into + i, 8);
            memcpy(&b, words + i, 8);
            a = MAX(a, b);
            memcpy(into + i, &a, 8);
        }
    }
}

static void note_each(ns_engine *e, uint32_t ranks, uint8_t kind, uint64_t position)
{
    for (; ranks; ranks &= ranks - 1)
        engine_note(e, (note){position, kind, (uint8_t)__builtin_ctz(ranks), 0});
}

static void count_eviction(ns_counters *counters, uint32_t rival)
{
    for (int i = 0; i < NS_RIVALS; i++) {
        if (!counters->evicted[i] || counters->rival[i] == rival) {
            counters->rival[i] = rival;
            counters->evicted[i]++;
            return;
        }
    }
}

void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now)
{
    sum *s = open_sum(e, position);
    if (!s || !(h->bitmap & ~s->bitmap) || !engine_read(e, h, payload, e->scratch))
        return;
    if (h->flags & FLAG_EVICTED)
        count_eviction(&e->counters, h->aux >> 16);
    /* Its sender has the result a ring back, so every rank has the one two rings back. */
    if (is_server(e) && position - e->base >= 2 * (uint64_t)e->config.ring)
        e->base = position + 1 - 2 * (uint64_t)e->config.ring;

    uint32_t *words = e->sum_words + (size_t)(s - e->sums) * e->config.words;
    if (!(s->bitmap & ~h->bitmap)) {
        /* It has every rank that the open sum has, so it takes its place. */
        memcpy(words, e->scratch, 4 * (size_t)e->config.words);
    } else if (!(s->bitmap & h->bitmap)) {
        combine(h->op, words, e->scratch, e->config.words);
    } else {
        /* The two cannot be told apart again, and the switch no longer has these ranks. */
        note_each(e, h->bitmap & ~s->bitmap, KIND_ASK, position);
        return;
    }
    s->bitmap |= h->bitmap;

    if (s->bitmap == e->full && wants_result(e, position)) {
        uint8_t last_rank = (uint8_t)__builtin_ctz(h->bitmap);
        sum result = {.op = h->op, .flags = FLAG_REDUCED, .last_rank = last_rank};
        worker_accept(e, position, result, words, now);
        engine_note(e, (note){position, KIND_RESULT, TARGET_ALL, 0});
        timers_cancel(&e->reminders, position);
    } else {
        remind_later(e, position, now);
    }
}

void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    if (holds_result(e, position)) {
        /* A probe that comes on the heels of the result has crossed it on the way. */
        if (now < e->results[ring_index(e, position)].quiet_until)
            return;
        engine_note(e, (note){position, KIND_RESULT, h->source, 0});
        return;
    }
    /* While the tracker lacks a rank, that rank is late, or will learn so from its own probe. */
    sum *s = open_sum(e, position);
    if (!s || (h->aux & e->full) != e->full)
        return;
    /* With no tracker, nothing says that the others have sent it, until the prober insists. */
    if (e->config.reminder && !(h->flags & FLAG_URGENT)) {
        remind_later(e, position, now);
        return;
    }
    s->waiting |= UINT32_C(1) << h->source;
    if (now < s->quiet_until)
        return;
    s->quiet_until = now + pace_patience(&e->pace, 0) / 2;
    /* The replies go round the tracker, so nothing would close a slot that the chunk may hold. */
    if (h->flags & FLAG_URGENT)
        engine_note(e, (note){position, KIND_FLUSH, (uint8_t)e->config.rank, 0});
    note_each(e, e->full & ~s->bitmap, KIND_ASK, position);
}

/* A result came from the switch or from a peer: pass it to the ranks that probed for it. */
void reducer_on_result(ns_engine *e, uint64_t position)
{
    const sum *s = &e->sums[position & (2 * (uint64_t)e->config.ring - 1)];
    if (s->after == position + 1)
        note_each(e, s->waiting & ~(UINT32_C(1) << e->config.rank), KIND_RESULT, position);
}

/* Ranks that come after a flush may claim the slot again, so reminders go on until the result. */
void reducer_tick(ns_engine *e, uint64_t now)
{
    while (now >= timers_next(&e->reminders)) {
        uint64_t position = e->reminders.heap->position;
        timers_remove(&e->reminders, position);
        if (!open_sum(e, position))
            continue;
        engine_note(e, (note){position, KIND_FLUSH, (uint8_t)e->config.rank, 0});
        e->counters.reminders++;
        remind_later(e, position, now);
    }
}
