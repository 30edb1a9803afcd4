/* The packet of each outbox entry, built from the state at the time that it is sent. */
#include "transmit.h"

#include "delegate.h"
#include "outbox.h"
#include "packets.h"
#include "pool.h"
#include "sums.h"
#include "worker.h"

/* All packets of a chunk share a layer, and so a queue: a probe never passes what it probes for. */
static uint8_t layer_of(const ns_engine *e, int level, uint64_t position)
{
    if (holds_result(e, position))
        return e->results[ring_index(e, position)].layer;
    if (position < e->next)
        return sent_chunk_of(e, position)->layer;
    return sum_of(e, level, position)->layer;
}

static size_t write_words(ns_engine *e, outbox_entry entry, uint8_t *packet)
{
    if (entry.kind == KIND_RESULT) {
        if (!holds_result(e, entry.position))
            return 0;
        e->counters.retransmits += entry.target != TARGET_ALL;
        return worker_write_result(e, entry.position, entry.level, entry.target, packet);
    }
    if (entry.kind == KIND_PARTIAL && holds_receipt(e, entry.position)) {
        e->counters.retransmits++;
        return worker_write_partial(e, entry.position, entry.target, packet);
    }
    if (!awaits_result(e, entry.position))
        return 0;
    if (entry.level)
        return delegate_write_sum(e, entry.position, entry.kind, packet);
    e->counters.retransmits++;
    sent_chunk_of(e, entry.position)->resent = true;
    if (entry.kind == KIND_PARTIAL)
        return worker_write_partial(e, entry.position, entry.target, packet);
    return worker_write_contribution(e, entry.position, packet);
}

/* Returns 0 if the packet is no longer needed. */
static size_t write_entry(ns_engine *e, outbox_entry entry, uint8_t *packet)
{
    pool_direct(e, pool_path(e, entry.position));
    if (entry.kind == KIND_RESULT || entry.kind == KIND_CONTRIBUTION || entry.kind == KIND_PARTIAL)
        return write_words(e, entry, packet);
    bool finished = entry.position < e->base || holds_result(e, entry.position);
    if (finished && entry.kind != KIND_FLUSH && entry.kind != KIND_HELD && entry.kind != KIND_FENCE)
        return 0;
    header h = packet_header(e, entry.kind, entry.level, entry.target, entry.position);
    h.flags = entry.flags;
    h.layer = layer_of(e, entry.level, entry.position);
    return packet_write(e, h, NULL, packet);
}

size_t transmit_next(ns_engine *e, uint8_t *packet)
{
    size_t size = 0;
    while (!size && e->outbox_count)
        size = write_entry(e, outbox_take(e), packet);
    return size;
}
