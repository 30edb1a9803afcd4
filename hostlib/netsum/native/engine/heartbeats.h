/* Heartbeats, by which a rank says that it is alive and how far it has come, and pings. */
#ifndef HEARTBEATS_H
#define HEARTBEATS_H

#include "state.h"

static inline bool heartbeat_is_due(const ns_engine *e, uint64_t now)
{
    return now >= e->beat_at || e->servers_due || e->rack_beat_due;
}

size_t heartbeats_write(ns_engine *e, uint8_t *packet, uint64_t now);
/* A ping goes ahead of the next chunk, and in its layer. */
size_t heartbeats_write_ping(ns_engine *e, uint8_t layer, uint8_t *packet, uint64_t now);
/* Ends the burst, and returns 0 if it was too short to time. */
size_t heartbeats_write_burst_ping(ns_engine *e, uint8_t *packet, uint64_t now);
size_t heartbeats_write_hail(ns_engine *e, uint8_t index, uint8_t *packet, uint64_t now);
size_t heartbeats_write_sounding(ns_engine *e, uint8_t *packet);
size_t heartbeats_write_avoid(ns_engine *e, int level, uint32_t id, uint8_t *packet);
/* Whether a heartbeat or an AVOID is intact. It counts those that are not. */
bool heartbeats_check(ns_engine *e, const header *h);
void heartbeats_receive(ns_engine *e, const header *h, uint64_t now);

#endif
