/* Packets with their checks, and the queue of notes that become packets. */
#include "engine.h"

/* A result counts the top node's members, at whichever level it travels. */
INLINE int64_t salt(const ns_engine *e, const header *h)
{
    if (h->level == e->top || h->kind == KIND_RESULT)
        return check_salt(h);
    return check_rack_salt(h, e->nodes[1].me, e->nodes[0].size);
}

size_t packet_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet)
{
    int64_t check = salt(e, &h);
    if (words)
        check += words_write(words, e->weights, e->config.words, packet + HEADER_BYTES);
    h.check = (uint32_t)check_residue(check);
    header_write(h, packet);
    return HEADER_BYTES + (words ? 4 * (size_t)e->config.words : 0);
}

static void count_corruption(ns_engine *e, const header *h)
{
    ns_counters *c = &e->counters;
    bool lone = h->kind == KIND_PARTIAL && __builtin_popcount(h->bitmap) == 1;
    bool from_slot = h->kind == KIND_RESULT ? !(h->flags & (FLAG_REDUCED | FLAG_URGENT))
                                            : !lone || h->flags & FLAG_EVICTED;
    if (from_slot)
        c->bad_seq[c->bad_sums++ % NS_BAD_SEQS] = h->seq;
    c->corrupt++;
    e->corrupt++;
    e->suspect = lone && !h->level ? lowest(h->bitmap) : e->nodes[0].me;
}

bool packet_read(ns_engine *e, const header *h, const uint8_t *payload)
{
    int64_t check = salt(e, h);
    if (payload)
        check += words_read(payload, e->weights, e->config.words, e->scratch);
    else
        memset(e->scratch, 0, 4 * (size_t)e->config.words);
    if (check_holds(h->check, check))
        return true;
    count_corruption(e, h);
    return false;
}

/* A full queue drops the note, as a link might drop the packet. */
void note_one(ns_engine *e, note n)
{
    if (e->note_count < e->note_capacity)
        e->notes[(e->note_first + e->note_count++) % e->note_capacity] = n;
}

void note_each(ns_engine *e, uint32_t targets, uint8_t kind, int level, uint64_t position)
{
    for (; targets; targets &= targets - 1)
        note_one(e, (note){position, kind, (uint8_t)level, lowest(targets), 0});
}

void note_flush(ns_engine *e, int level, uint64_t position)
{
    note_each(e, bit(reducer_of(e, level, position)), KIND_FLUSH, level, position);
}

/* All packets of a chunk share a layer, and so a queue: a probe never passes what it probes for. */
static uint8_t layer_of(const ns_engine *e, int level, uint64_t position)
{
    if (holds_result(e, position))
        return e->results[ring_index(e, position)].layer;
    if (position < e->next)
        return flight_of(e, position)->layer;
    return sum_of(e, level, position)->layer;
}

static size_t write_words(ns_engine *e, note n, uint8_t *packet)
{
    if (n.kind == KIND_RESULT) {
        if (!holds_result(e, n.position))
            return 0;
        e->counters.retransmits += n.target != TARGET_ALL;
        return worker_write_result(e, n.position, n.level, n.target, packet);
    }
    if (!awaits_result(e, n.position))
        return 0;
    if (n.level)
        return delegate_write_sum(e, n.position, n.kind, packet);
    e->counters.retransmits++;
    flight_of(e, n.position)->resent = true;
    return worker_write_contribution(e, n.position, n.kind == KIND_PARTIAL, packet);
}

/* Returns 0 if the note has been overtaken by events. */
static size_t write_note(ns_engine *e, note n, uint8_t *packet)
{
    if (n.kind == KIND_RESULT || n.kind == KIND_CONTRIBUTION || n.kind == KIND_PARTIAL)
        return write_words(e, n, packet);
    bool finished = n.position < e->base || holds_result(e, n.position);
    if (finished && n.kind != KIND_FLUSH && n.kind != KIND_HELD && n.kind != KIND_FENCE)
        return 0;
    header h = packet_header(e, n.kind, n.level, n.target, n.position);
    h.flags = n.flags;
    if (n.kind == KIND_PROBE && n.position < e->next)
        h.op = flight_of(e, n.position)->op;
    h.layer = layer_of(e, n.level, n.position);
    return packet_write(e, h, NULL, packet);
}

size_t notes_write_next(ns_engine *e, uint8_t *packet)
{
    size_t size = 0;
    while (!size && e->note_count) {
        note n = e->notes[e->note_first];
        e->note_first = (e->note_first + 1) % e->note_capacity;
        e->note_count--;
        size = write_note(e, n, packet);
    }
    return size;
}
