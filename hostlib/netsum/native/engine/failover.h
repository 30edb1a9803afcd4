/* Failover: finding a switch that no longer answers, and moving its chunks to the others. */
#ifndef FAILOVER_H
#define FAILOVER_H

#include "state.h"

static inline bool failover_is_due(const ns_engine *e)
{
    return e->pool.hails_due | e->pool.notices_due[0] | e->pool.notices_due[1];
}

/* Due at the pool's watch_at. */
void failover_tick(ns_engine *e, uint64_t now);
/* Writes a hail or an AVOID, and returns its size, or 0 if none is due. */
size_t failover_write(ns_engine *e, uint8_t *packet, uint64_t now);
void failover_on_avoid(ns_engine *e, const header *h, uint64_t now);
/* Sends again each open chunk whose switch has gone, or is avoided. */
void failover_reroute(ns_engine *e, uint64_t now);

#endif
