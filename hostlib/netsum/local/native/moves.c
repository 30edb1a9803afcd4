/* The collectives that only move bytes. Each byte is copied into a slot, and out again. */
#include "collectives.h"

/* Once all ranks are known to make this call, the root borrows their slots, to take fewer steps. */
status broadcast(call *c, row source, row target, size_t bytes)
{
    group *g = c->group;
    for (size_t at = 0, some; at < bytes || !c->agreed; at += some) {
        int first = c->agreed ? 0 : c->descriptor.root;
        some = MIN(g->slot_bytes * (c->agreed ? (size_t)g->ranks : 1), bytes - at);
        if (source.count)
            row_read(source, at, some, slot_at(g, g->step + 1, first, some));
        status result = step(c);
        if (result)
            return result;
        if (target.count)
            row_write(target, at, some, incoming(g, first, some));
    }
    return DONE;
}

/* Gather and all_gather: whoever has a target reads all of each sender's bytes. */
status gather(call *c, row source, row target, size_t bytes)
{
    group *g = c->group;
    for (size_t at = 0; at < bytes || !c->agreed; at += g->slot_bytes) {
        size_t some = MIN(g->slot_bytes, bytes - at);
        if (source.count)
            row_read(source, at, some, outgoing(g, some));
        status result = step(c);
        if (result)
            return result;
        for (int i = 0; target.count && i < g->ranks; i++) {
            int rank = (g->rank + i) % g->ranks;
            row_write(target, (size_t)rank * bytes + at, some, incoming(g, rank, some));
        }
    }
    return DONE;
}

static size_t within(size_t bytes, size_t at, size_t cell)
{
    return at < bytes ? MIN(cell, bytes - at) : 0;
}

/* A slot has a cell for each receiver. With a root, the target is all from that rank. */
static status exchange(call *c, row source, row target, size_t longest, int root)
{
    group *g = c->group;
    size_t ranks = (size_t)g->ranks, cell = MIN(longest, g->slot_bytes / ranks / LINE * LINE);
    for (size_t at = 0; at < longest || !c->agreed; at += cell) {
        for (int rank = 0; rank < g->ranks; rank++) {
            row sent = row_part(source, g->ranks, rank);
            row_read(sent, at, within(row_bytes(sent), at, cell),
                     outgoing(g, ranks * cell) + (size_t)rank * cell);
        }
        status result = step(c);
        if (result)
            return result;
        for (int rank = 0; rank < g->ranks; rank++) {
            if (root >= 0 && rank != root)
                continue;
            row taken = root < 0 ? row_part(target, g->ranks, rank) : target;
            row_write(taken, at, within(row_bytes(taken), at, cell),
                      incoming(g, rank, ranks * cell) + (size_t)g->rank * cell);
        }
    }
    return DONE;
}

status scatter(call *c, row source, row target, size_t bytes)
{
    return exchange(c, source, target, bytes, c->descriptor.root);
}

/* The first step shows every rank all the sizes, so they all find the same dispute. */
status all_to_all(call *c, row source, row target, dispute *found)
{
    group *g = c->group;
    size_t bytes = 2 * sizeof(uint64_t) * (size_t)g->ranks, longest = 0;
    uint64_t(*mine)[2] = (void *)outgoing(g, bytes);
    for (int rank = 0; rank < g->ranks; rank++) {
        mine[rank][0] = row_bytes(row_part(source, g->ranks, rank));
        mine[rank][1] = row_bytes(row_part(target, g->ranks, rank));
    }
    status result = step(c);
    if (result)
        return result;
    for (int from = 0; from < g->ranks; from++)
        for (int to = 0; to < g->ranks; to++) {
            uint64_t sent = ((const uint64_t *)incoming(g, from, bytes))[2 * to];
            uint64_t expected = ((const uint64_t *)incoming(g, to, bytes))[2 * from + 1];
            if (sent != expected) {
                *found = (dispute){(uint64_t)from, (uint64_t)to, sent, expected};
                return UNEVEN;
            }
            longest = MAX(longest, sent);
        }
    return exchange(c, source, target, longest, -1);
}
