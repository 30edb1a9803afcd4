/* The open sums: which member reduces a chunk, and where it keeps the sum that it is building. */
#ifndef SUMS_H
#define SUMS_H

#include "baselines/servers.h"
#include "roots.h"
#include "state.h"

/* Over racks, the reducer at level 0 is the rack's delegate, which the leaf finds by lane. At level
 * 1 it is a rack, whose delegate does the work. */
static inline uint8_t reducer_of(const ns_engine *e, int level, uint64_t position)
{
    uint32_t seq = seq_of(e, position), size = e->nodes[level].size;
    if (e->top)
        return (uint8_t)((level ? mix(seq) : seq % LANES) % size);
    return has_servers(e) ? server_of(e, seq) : (uint8_t)(seq % size);
}

static inline bool reduces(const ns_engine *e, int level, uint64_t position)
{
    return reducer_of(e, 0, position) == e->nodes[0].me &&
           (!level || reducer_of(e, 1, position) == e->nodes[1].me);
}

static inline sum *sum_of(const ns_engine *e, int level, uint64_t position)
{
    return &e->nodes[level].sums[position & (2 * (uint64_t)e->config.ring - 1)];
}

static inline uint32_t *sum_words(const ns_engine *e, int level, const sum *s)
{
    return e->nodes[level].words + (size_t)(s - e->nodes[level].sums) * e->config.words;
}

static inline bool wants_result(const ns_engine *e, uint64_t position)
{
    return is_server(e) ? server_wants_result(e, position) : awaits_result(e, position);
}

/* The open sum of a chunk, or NULL if the chunk is finished, cannot be in flight, or is another
 * rank's to reduce. An owner may gather its own chunk. */
sum *sum_open(ns_engine *e, int level, uint64_t position);

#endif
