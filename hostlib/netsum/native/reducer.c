/* The reducer: finishes in software the sums that a switch could not, and answers probes. At the
 * top its sum is the result. Below the top it is a rack's delegate, and its sum climbs. */
#include "engine.h"

sum *reducer_open(ns_engine *e, int level, uint64_t position)
{
    uint64_t span = 2 * (uint64_t)e->config.ring;
    bool possible = is_server(e) ? position >= e->base && wants_result(e, position)
                                 : position - e->base < span && !holds_result(e, position);
    if (e->state != STATE_RUNNING || !possible || !reduces(e, level, position))
        return NULL;
    sum *s = sum_of(e, level, position);
    if (s->after != position + 1) {
        *s = (sum){.after = position + 1};
        timers_cancel(&e->nodes[level].reminders, position);
    }
    return s;
}

static void remind_later(ns_engine *e, int level, uint64_t position, uint64_t now)
{
    timers *reminders = &e->nodes[level].reminders;
    if (e->config.reminder && !timers_has(reminders, position))
        timers_set(reminders, position, now + e->config.reminder);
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

void reducer_publish(ns_engine *e, uint64_t position, const sum *s, uint64_t now)
{
    sum result = {.bitmap = s->bitmap, .op = s->op, .flags = FLAG_REDUCED, .layer = s->layer,
                  .last_rank = s->last_rank, .climbing = e->top};
    worker_accept(e, position, result, sum_words(e, e->top, s), now);
    note_one(e, (note){position, KIND_RESULT, e->top, TARGET_ALL, 0});
}

/* Counts each member once. Returns whether the packet's words, in scratch, are now in the sum. */
static bool add(ns_engine *e, sum *s, const header *h, uint64_t position)
{
    uint32_t *words = sum_words(e, h->level, s);
    if (!(s->bitmap & ~h->bitmap)) {
        /* It has every member that the open sum has, so it takes its place. */
        memcpy(words, e->scratch, 4 * (size_t)e->config.words);
    } else if (!(s->bitmap & h->bitmap)) {
        combine(h->op, words, e->scratch, e->config.words);
    } else {
        /* The two cannot be told apart again, and the switch no longer has these members. */
        note_each(e, h->bitmap & ~s->bitmap, KIND_ASK, h->level, position);
        return false;
    }
    s->bitmap |= h->bitmap;
    s->op = h->op;
    if (!(h->flags & FLAG_EVICTED)) {
        s->layer = h->layer;
        s->last_rank = (uint16_t)((e->top ? h->ranks : h->source) % e->config.ranks);
    }
    return true;
}

void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now)
{
    e->counters.partials++;
    /* Members that were left out of a result, and still send, may have lost it too. */
    if (holds_result(e, position) && h->level == e->top)
        note_each(e, h->bitmap & ~e->results[ring_index(e, position)].bitmap, KIND_HELD, h->level,
                  position);
    sum *s = reducer_open(e, h->level, position);
    if (!s || !(h->bitmap & ~s->bitmap) || !packet_read(e, h, payload))
        return;
    if (h->flags & FLAG_EVICTED && h->aux >> 16 < NS_GROUPS)
        e->counters.evicted_by[h->aux >> 16]++;
    /* Its sender has the result a ring back, so every rank has the one two rings back. */
    if (is_server(e) && position - e->base >= 2 * (uint64_t)e->config.ring)
        e->base = position + 1 - 2 * (uint64_t)e->config.ring;
    if (!add(e, s, h, position))
        return;

    node *n = &e->nodes[h->level];
    if (s->bitmap == n->full && wants_result(e, position)) {
        timers_cancel(&n->reminders, position);
        if (h->level == e->top)
            reducer_publish(e, position, s, now);
        else
            delegate_climb(e, position, s);
    } else {
        remind_later(e, h->level, position, now);
    }
}

static void answer(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    sum *result = &e->results[ring_index(e, position)];
    if (result->climbing && !h->level) {
        /* An answer within the rack would pass the result, which goes by the spine. */
        result->waiting |= bit(h->source);
        note_each(e, bit(e->nodes[1].me), KIND_FENCE, 1, position);
        return;
    }
    /* A probe that comes on the heels of the result has crossed it on the way. A prober in doubt
     * finds that out for itself: this answer follows the result, and it fetches what it lacks. */
    if (h->flags & FLAG_REDUCED)
        note_each(e, bit(h->source), KIND_HELD, h->level, position);
    else if (now >= result->quiet_until)
        note_each(e, bit(h->source), KIND_RESULT, h->level, position);
}

void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    if (holds_result(e, position)) {
        answer(e, h, position, now);
        return;
    }
    /* While the tracker lacks a member, that member is late, or will learn so from its own probe. */
    uint32_t full = e->nodes[h->level].full;
    sum *s = reducer_open(e, h->level, position);
    if (!s || (h->aux & full) != full || (h->flags & ONLY_IF_HELD) == ONLY_IF_HELD)
        return;
    s->layer = h->layer;
    /* All of a maximum comes here, so the open sum serves as its tracker. */
    if (h->op != OP_SUM && s->bitmap != full) {
        note_each(e, bit(h->source) & ~s->bitmap, KIND_ASK, h->level, position);
        return;
    }
    /* With no tracker, nothing says that the others have sent it, until the prober insists. */
    bool urgent = h->flags & FLAG_URGENT;
    if (e->config.reminder && !urgent) {
        remind_later(e, h->level, position, now);
        return;
    }
    s->waiting |= bit(h->source);
    if (now < s->quiet_until)
        return;
    bool eager = position < e->next && is_eager(flight_of(e, position)->run);
    s->quiet_until = now + (eager ? pace_silence(&e->pace, 0) : pace_patience(&e->pace, 0)) / 2;
    if (h->level != e->top) {
        /* The whole rack has sent it, so the delegate probes in the rack's name. */
        uint8_t flags = FLAG_REDUCED | (h->flags & FLAG_URGENT);
        note_one(e, (note){position, KIND_PROBE, 1, reducer_of(e, 1, position), flags});
        return;
    }
    /* The replies go round the tracker, so nothing would close a slot that the chunk may hold. */
    if (urgent)
        note_flush(e, h->level, position);
    note_each(e, full & ~s->bitmap, KIND_ASK, h->level, position);
}

void reducer_on_fence(ns_engine *e, uint64_t position, uint64_t now)
{
    sum *result = &e->results[ring_index(e, position)];
    if (!holds_result(e, position)) {
        bounded_on_fence(e, position, now);
    } else if (result->climbing) {
        result->climbing = false;
        note_each(e, result->waiting, KIND_HELD, 0, position);
    }
}

/* A result came from a switch or from a peer: pass it to the members that wait for it. One that
 * came down from the spine has been to the whole rack. */
void reducer_on_result(ns_engine *e, const header *h, uint64_t position)
{
    for (int level = h->level; level <= e->top; level++) {
        const sum *s = sum_of(e, level, position);
        if (s->after != position + 1)
            continue;
        note_each(e, s->waiting & ~bit(e->nodes[level].me), KIND_RESULT, level, position);
        if (s->asked && !reduces(e, 1, position))
            note_each(e, bit(reducer_of(e, 1, position)), KIND_RESULT, 1, position);
    }
}

/* Members that come after a flush may claim the slot again, so reminders go on until the end. */
void reducer_tick(ns_engine *e, int level, uint64_t now)
{
    timers *reminders = &e->nodes[level].reminders;
    while (now >= timers_next(reminders)) {
        uint64_t position = reminders->heap->position;
        timers_remove(reminders, position);
        const sum *s = reducer_open(e, level, position);
        if (!s || s->bitmap == e->nodes[level].full)
            continue;
        note_flush(e, level, position);
        e->counters.reminders++;
        remind_later(e, level, position, now);
    }
}
