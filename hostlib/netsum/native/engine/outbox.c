/* The outbox's ring buffer. */
#include "outbox.h"

#include "sums.h"

void outbox_add(ns_engine *e, outbox_entry entry)
{
    if (e->outbox_count < e->outbox_capacity)
        e->outbox[(e->outbox_first + e->outbox_count++) % e->outbox_capacity] = entry;
}

void outbox_add_each(ns_engine *e, uint32_t targets, uint8_t kind, int level, uint64_t position)
{
    for (; targets; targets &= targets - 1)
        outbox_add(e, (outbox_entry){position, kind, (uint8_t)level, lowest(targets), 0});
}

void outbox_add_flush(ns_engine *e, int level, uint64_t position)
{
    outbox_add_each(e, bit(reducer_of(e, level, position)), KIND_FLUSH, level, position);
}

outbox_entry outbox_take(ns_engine *e)
{
    outbox_entry entry = e->outbox[e->outbox_first];
    e->outbox_first = (e->outbox_first + 1) % e->outbox_capacity;
    e->outbox_count--;
    return entry;
}
