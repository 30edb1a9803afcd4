/* How a reducer adds up partial sums, and what it answers to a probe. */
#include "reducer.h"

#include "baselines/reminders.h"
#include "baselines/servers.h"
#include "delegate.h"
#include "outbox.h"
#include "packets.h"
#include "prober.h"
#include "sums.h"
#include "worker.h"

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

static void publish(ns_engine *e, uint64_t position, const sum *s, uint64_t now)
{
    sum result = {.bitmap = s->bitmap, .op = s->op, .flags = FLAG_REDUCED, .layer = s->layer,
                  .last_rank = s->last_rank, .via_spine = e->top, .published = true};
    worker_accept(e, position, result, sum_words(e, e->top, s), now);
    outbox_add(e, (outbox_entry){position, KIND_RESULT, e->top, TARGET_ALL, 0});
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
        outbox_add_each(e, h->bitmap & ~s->bitmap, KIND_ASK, h->level, position);
        return false;
    }
    s->bitmap |= h->bitmap;
    s->op = h->op;
    if (!(h->flags & FLAG_EVICTED)) {
        s->layer = h->layer;
        s->last_rank = (uint16_t)((e->top ? h->global_rank : h->source) % e->config.ranks);
    }
    return true;
}

void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now)
{
    e->counters.partials++;
    sum *s = sum_open(e, h->level, position);
    if (!s || !(h->bitmap & ~s->bitmap) || !packet_read(e, h, payload))
        return;
    if (h->flags & FLAG_EVICTED && h->aux >> 16 < NS_GROUPS)
        e->counters.evicted_by[h->aux >> 16]++;
    if (is_server(e))
        server_on_partial(e, position);
    if (!add(e, s, h, position))
        return;

    node *n = &e->nodes[h->level];
    if (s->bitmap == n->full && wants_result(e, position)) {
        timers_cancel(&n->reminders, position);
        if (h->level == e->top)
            publish(e, position, s, now);
        else
            delegate_send_up(e, position, s);
    } else {
        reminders_start(e, h->level, position, now);
    }
}

static void answer(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    sum *result = &e->results[ring_index(e, position)];
    if (result->via_spine && !h->level) {
        /* An answer within the rack would pass the result, which goes by the spine. */
        result->waiting |= bit(h->source);
        outbox_add_each(e, bit(e->nodes[1].me), KIND_FENCE, 1, position);
        return;
    }
    /* A probe that comes on the heels of the result has crossed it on the way. A prober in doubt
     * finds that out for itself: this answer follows the result, and it fetches what it lacks.
     * No timer knows how long this rank's own result waits in its uplink, so that is in doubt too. */
    if (h->flags & FLAG_REDUCED || result->published)
        outbox_add_each(e, bit(h->source), KIND_HELD, h->level, position);
    else if (now >= result->quiet_until)
        outbox_add_each(e, bit(h->source), KIND_RESULT, h->level, position);
}

/* Replies to the last request may still be on their way. */
static bool may_ask(ns_engine *e, sum *s, uint64_t now)
{
    if (now < s->quiet_until)
        return false;
    s->quiet_until = now + rto(&e->rtt, 0) / 2;
    return true;
}

void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now)
{
    if (holds_result(e, position)) {
        answer(e, h, position, now);
        return;
    }
    /* While the tracker lacks a member, that member is late, or will learn so from its own probe. */
    uint32_t full = e->nodes[h->level].full;
    sum *s = sum_open(e, h->level, position);
    if (!s || (h->aux & full) != full)
        return;
    s->layer = h->layer;
    /* With no tracker, nothing says that the others have sent it, until the prober insists. */
    bool urgent = h->flags & FLAG_URGENT;
    if (has_reminders(e) && !urgent) {
        reminders_start(e, h->level, position, now);
        return;
    }
    s->waiting |= bit(h->source);
    if (!may_ask(e, s, now))
        return;
    if (h->level != e->top) {
        /* The whole rack has sent it, so the delegate probes in the rack's name. */
        uint8_t flags = FLAG_REDUCED | (h->flags & FLAG_URGENT);
        outbox_add(e, (outbox_entry){position, KIND_PROBE, 1, reducer_of(e, 1, position), flags});
        return;
    }
    /* The replies go round the tracker, so nothing would close a slot that the chunk may hold. */
    if (urgent)
        outbox_add_flush(e, h->level, position);
    outbox_add_each(e, full & ~s->bitmap, KIND_ASK, h->level, position);
}

void reducer_gather(ns_engine *e, uint64_t position, uint64_t now)
{
    sum *s = sum_open(e, 0, position);
    if (may_ask(e, s, now))
        outbox_add_each(e, e->nodes[0].full & ~s->bitmap, KIND_ASK, 0, position);
}

void reducer_on_fence(ns_engine *e, uint64_t position)
{
    sum *result = &e->results[ring_index(e, position)];
    if (holds_result(e, position) && result->via_spine) {
        result->via_spine = false;
        outbox_add_each(e, result->waiting, KIND_HELD, 0, position);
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
        outbox_add_each(e, s->waiting & ~bit(e->nodes[level].me), KIND_RESULT, level, position);
        if (s->asked && !reduces(e, 1, position))
            outbox_add_each(e, bit(reducer_of(e, 1, position)), KIND_RESULT, 1, position);
    }
}
