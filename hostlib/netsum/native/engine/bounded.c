/* The budget of a loss bound, and the choice of whom to leave out.
 *
 * Reducers share nothing. Each may leave out the bound's share of the contributions to the chunks
 * that it decides, so the run as a whole keeps to the bound. */
#include "bounded.h"

#include "../codec/codec.h"
#include "outbox.h"
#include "sums.h"

/* A reducer leaves a member out of at most this many of its chunks in a row. */
enum { LONGEST_STREAK = 2 };

uint8_t bounded_begin(ns_engine *e, ns_run *run, uint64_t chunk, uint64_t position)
{
    run->decisions += reduces(e, e->top, position);
    return FLAG_DROPPABLE | (codec_is_small(run, chunk, e->config.words) ? FLAG_SMALL : 0);
}

static uint32_t ranks_in(const ns_engine *e, uint32_t members)
{
    uint32_t ranks = 0;
    for (; members; members &= members - 1)
        ranks += e->top ? e->rack_sizes[lowest(members)] : 1;
    return ranks;
}

static bool affordable(const ns_engine *e, const ns_run *run, uint32_t members)
{
    return run->spent + ranks_in(e, members) <= run->loss_bound * e->config.ranks * run->decisions;
}

/* The members that this chunk may do without, each taken alone.
 *
 * Its result displaces the one a ring back on every rank, so a member must be known to have that
 * one. A contribution to a recent chunk proves it, since a bounded run has only half a ring open.
 * It must be a chunk of this run: leaving out a member that has not begun would save no time. */
static uint32_t dispensable(const ns_engine *e, uint64_t position)
{
    const participation *p = &e->participation;
    const sent_chunk *f = sent_chunk_of(e, position);
    uint64_t recent = position - MIN(f->chunk, e->config.ring - bounded_lead(e));
    uint32_t members = 0;
    for (uint32_t m = 0; m < e->nodes[e->top].size; m++)
        if (MAX(p->all_seen, p->seen[m]) > recent && p->streak[m] < LONGEST_STREAK &&
            affordable(e, f->run, bit(m)))
            members |= bit(m);
    return members;
}

/* Those that did arrive wait in the slot. A flush fetches them, and a fence comes back after it. */
void bounded_on_overdue(ns_engine *e, uint64_t position)
{
    if (!dispensable(e, position))
        return;
    sum_open(e, e->top, position)->flushed = true;
    outbox_add_flush(e, e->top, position);
    outbox_add_each(e, bit(e->nodes[e->top].me), KIND_FENCE, e->top, position);
}

/* No timer decides a chunk: callers look for a finished run only after a packet has arrived. */
const sum *bounded_on_fence(ns_engine *e, uint64_t position)
{
    const sum *s = awaits_result(e, position) ? sum_open(e, e->top, position) : NULL;
    if (!s || !s->flushed || !s->bitmap)
        return NULL;
    ns_run *run = sent_chunk_of(e, position)->run;
    uint32_t missing = e->nodes[e->top].full & ~s->bitmap;
    if (missing & ~dispensable(e, position) || !affordable(e, run, missing))
        return NULL;
    run->spent += ranks_in(e, missing);
    return s;
}

static void record_participation(ns_engine *e, uint64_t position, uint32_t missing)
{
    participation *p = &e->participation;
    bool mine = reduces(e, e->top, position);
    if (!missing) {
        p->all_seen = MAX(p->all_seen, position + 1);
        if (mine)
            memset(p->streak, 0, sizeof p->streak);
        return;
    }
    for (uint32_t m = 0; m < e->nodes[e->top].size; m++) {
        bool absent = missing & bit(m);
        e->counters.left_out[m] += absent;
        if (!absent)
            p->seen[m] = MAX(p->seen[m], position + 1);
        if (mine)
            p->streak[m] = absent ? p->streak[m] + 1 : 0;
    }
}

/* Words that came too late may hold a slot that nothing will close. A flush from their sender
 * follows them. The only member to be late closes the slot itself. */
static void free_slots(ns_engine *e, uint64_t position, uint32_t missing)
{
    uint32_t me = bit(e->nodes[e->top].me);
    if (!(missing & me))
        return;
    if (e->top)
        outbox_add_flush(e, 0, position);
    if (missing != me && (!e->top || reduces(e, 0, position)))
        outbox_add_flush(e, e->top, position);
}

void bounded_deliver(ns_engine *e, uint64_t position, uint32_t bitmap, const uint32_t *words)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    uint32_t missing = e->nodes[e->top].full & ~bitmap, ranks = e->config.ranks;
    uint32_t absent = ranks_in(e, missing);
    record_participation(e, position, missing);
    free_slots(e, position, missing);
    f->run->left_out += absent;

    ns_run arrived = *f->run;
    arrived.absent = (int32_t)absent;
    if (arrived.divisor > 1)
        arrived.divisor = MAX(1, arrived.divisor * (int32_t)(ranks - absent) / (int32_t)ranks);
    ns_decode(&arrived, f->chunk, e->config.words, words);
}
