/* The check of each packet that is written or read, and the count of those that fail it. */
#include "packets.h"

/* A result counts the top node's members, at whichever level it travels. */
INLINE int64_t salt(const ns_engine *e, const header *h)
{
    if (h->level == e->top || h->kind == KIND_RESULT)
        return check_salt(h, e->config.key);
    return check_rack_salt(h, e->config.key, e->nodes[1].me, e->nodes[0].size);
}

size_t packet_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet)
{
    int64_t check = salt(e, &h);
    if (h.flags & FLAG_OWNED)
        h.global_rank = (uint16_t)check;
    if (words)
        check += words_write(words, e->weights, e->config.words, packet + HEADER_BYTES);
    h.check = (uint32_t)check_residue(check);
    header_write(h, packet);
    return HEADER_BYTES + (words ? 4 * (size_t)e->config.words : 0);
}

/* Its check is left at 0, so that it can never pass for a sum of zeros. */
size_t packet_write_receipt(const ns_engine *e, header h, uint8_t *packet)
{
    h.flags |= FLAG_OWNED;
    h.global_rank = (uint16_t)salt(e, &h);
    header_write(h, packet);
    return HEADER_BYTES;
}

static bool judge(ns_engine *e, const header *h, bool intact)
{
    if (intact)
        return true;
    ns_counters *c = &e->counters;
    bool lone = h->kind == KIND_PARTIAL && __builtin_popcount(h->bitmap) == 1;
    bool from_slot = h->kind == KIND_RESULT ? !(h->flags & (FLAG_REDUCED | FLAG_URGENT))
                                            : !lone || h->flags & FLAG_EVICTED;
    if (from_slot)
        c->bad_seq[c->bad_sums++ % NS_BAD_SEQS] = h->seq;
    c->corrupt++;
    e->corruption.bad_packets++;
    e->suspect = lone && !h->level ? lowest(h->bitmap) : e->nodes[0].me;
    return false;
}

bool packet_read(ns_engine *e, const header *h, const uint8_t *payload)
{
    int64_t check = salt(e, h);
    if (payload)
        check += words_read(payload, e->weights, e->config.words, e->scratch);
    else
        memset(e->scratch, 0, 4 * (size_t)e->config.words);
    return judge(e, h, check_holds(h->check, check));
}

bool packet_matches_scratch(ns_engine *e, const header *h)
{
    int64_t sum = salt(e, h) + words_weigh(e->scratch, e->weights, e->config.words);
    return judge(e, h, check_holds(h->check, sum));
}

bool packet_read_receipt(ns_engine *e, const header *h)
{
    return judge(e, h, h->global_rank == (uint16_t)salt(e, h));
}
