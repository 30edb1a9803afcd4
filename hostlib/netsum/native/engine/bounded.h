/* Bounded loss: a chunk's top reducer may publish it without the members that are overdue. */
#ifndef BOUNDED_H
#define BOUNDED_H

#include "baselines/servers.h"
#include "state.h"

static inline bool has_bound(const ns_engine *e, const ns_run *run)
{
    return run->loss_bound > 0 && run->op == OP_SUM && !has_servers(e);
}

/* A run too short to leave anything out is spared the trip through the reducers. */
static inline bool is_bounded(const ns_engine *e, const ns_run *run)
{
    return has_bound(e, run) && run->loss_bound * e->config.ranks * run->chunks >= 1;
}

static inline bool is_eager(const ns_run *run)
{
    return run->eager || run->loss_bound > 0;
}

/* The most chunks that a bounded run has open. */
static inline uint32_t bounded_lead(const ns_engine *e)
{
    return MAX(1, e->config.ring / 2);
}

/* A chunk of a bounded run is being sent. Returns its marks. */
uint8_t bounded_begin(ns_engine *e, ns_run *run, uint64_t chunk, uint64_t position);
/* A chunk that this rank decides is overdue. */
void bounded_on_overdue(ns_engine *e, uint64_t position);
/* Its fence has come back. Returns the sum to publish without the late members, or NULL. */
const sum *bounded_on_fence(ns_engine *e, uint64_t position);
/* Decodes a droppable chunk's result, and records who is in it. */
void bounded_deliver(ns_engine *e, uint64_t position, uint32_t bitmap, const uint32_t *words);

#endif
