/* The pool: which switch each chunk takes. */
#ifndef POOL_H
#define POOL_H

#include "state.h"

static inline bool is_striped(const ns_engine *e)
{
    return e->pool.held[0].count > 1;
}

static inline path *path_of(ns_engine *e, const sent_chunk *f)
{
    return &e->pool.paths[f->path];
}

static inline bool is_usable(const path *p)
{
    return p->to.id && !p->avoided;
}

/* The path that a chunk would take if it were sent now. Over racks the seq also chooses among the
 * path's spines, so the two choices drift apart. */
static inline uint8_t pool_lane(const ns_engine *e, uint64_t position)
{
    const pool *p = &e->pool;
    if (!is_striped(e))
        return p->lanes[0];
    uint64_t drift = e->top ? position / (LANES * (uint64_t)p->agreed.stripe) : 0;
    return p->lanes[(position / p->agreed.stripe + drift) % NS_POOL_LANES];
}

/* The next packet goes by this path. */
static inline void pool_direct(ns_engine *e, uint8_t index)
{
    e->pool.destination = index;
}

/* One switch with no address, for a connected socket. */
void pool_start(ns_engine *e);
/* Returns false if it is no pool. A chunk whose switch has gone is left with NO_PATH. */
bool pool_hold(ns_engine *e, const ns_pool *latest);
/* From the next chunk on, the shares are those of a version that all ranks have held. */
void pool_agree(ns_engine *e, uint32_t version);
/* Deals the lanes again, once a switch has become usable or ceased to be. */
void pool_deal(ns_engine *e);
/* The path of the switch with this id, or NO_PATH. */
uint8_t pool_find(const ns_engine *e, uint32_t id);
/* The path of any packet about this chunk, so that all of them keep their order. */
uint8_t pool_path(const ns_engine *e, uint64_t position);
/* A round trip with no queue, on a path that may be this one. */
uint64_t pool_idle_time(const ns_engine *e, const path *p);
/* Each usable path in turn, and one that is in doubt only if all are. */
uint8_t pool_rotate(const ns_engine *e, uint32_t *turn);

#endif
