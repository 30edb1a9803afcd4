/* Dedicated servers, as ATP and DSA have them: ranks that send no chunks, and reduce them all.
 * Their ranks follow the workers'. They serve only a star. */
#ifndef SERVERS_H
#define SERVERS_H

#include "../state.h"

static inline bool has_servers(const ns_engine *e)
{
    return e->config.servers;
}

/* A server sends no chunks, so its base is only what it knows of the slowest worker's. */
static inline bool is_server(const ns_engine *e)
{
    return e->config.rank >= e->config.ranks;
}

static inline uint8_t server_of(const ns_engine *e, uint32_t seq)
{
    return (uint8_t)(e->nodes[0].size + seq % e->config.servers);
}

/* These are for an engine that is a server. */
bool server_wants_result(const ns_engine *e, uint64_t position);
bool server_can_open(const ns_engine *e, uint64_t position);
void server_on_partial(ns_engine *e, uint64_t position);
void server_on_heartbeat(ns_engine *e);

/* Servers are spared the group's results, and so do not get what is sent to all. Each is sent a
 * copy of a heartbeat: the first call makes the copies due, and the second takes one's target. */
void servers_copy_heartbeat(ns_engine *e);
uint8_t servers_take_due(ns_engine *e);

#endif
