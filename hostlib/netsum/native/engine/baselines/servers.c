/* A dedicated server's view of the ring, which it infers from what the workers send. */
#include "servers.h"

bool server_wants_result(const ns_engine *e, uint64_t position)
{
    return e->results[ring_index(e, position)].after <= position;
}

bool server_can_open(const ns_engine *e, uint64_t position)
{
    return position >= e->base && server_wants_result(e, position);
}

/* Its sender has the result a ring back, so every rank has the one two rings back. */
void server_on_partial(ns_engine *e, uint64_t position)
{
    if (position - e->base >= 2 * (uint64_t)e->config.ring)
        e->base = position + 1 - 2 * (uint64_t)e->config.ring;
}

/* Its base follows the slowest worker's. */
void server_on_heartbeat(ns_engine *e)
{
    uint64_t least = NEVER;
    for (uint32_t rank = 0; rank < e->config.ranks; rank++)
        least = MIN(least, e->nodes[0].peers[rank].base);
    e->base = MAX(e->base, least);
}

void servers_copy_heartbeat(ns_engine *e)
{
    e->servers_due = first_bits(peer_count(e, 0)) & ~e->nodes[0].full;
}

uint8_t servers_take_due(ns_engine *e)
{
    uint8_t server = lowest(e->servers_due);
    e->servers_due &= e->servers_due - 1;
    return server;
}
