/* A port's queues: one for each priority, each first in, first out and bounded in bytes. One token
 * bucket drains them, the highest first.
 *
 * The core sends all that is due before it adds a packet. So a caller that comes late finds several
 * due, each with the time and the depth that it would have left with, and no capacity is lost. */
#ifndef SS_QUEUE_H
#define SS_QUEUE_H

#include "core.h"

/* A packet as ingress left it, which its replicas share. packet.rest follows the headers. */
struct ss_stored {
    _Atomic size_t holders; /* its queues may belong to different threads */
    struct ss_packet packet;
    void *allocation;
    _Alignas(64) u8 headers[];
};

struct ss_waiting {
    struct ss_waiting *next;
    struct ss_stored *stored;
    u32 instance, depth_on_entry;
};

struct ss_queue {
    struct ss_queue_counts counts;
    size_t bytes;
    struct ss_waiting *oldest, *newest;
};

struct ss_shaper {
    u32 port, place; /* its place among the core's shapers */
    u32 occupied;    /* a bit for each queue that holds a packet */
    u64 room, burst_ns, batch_ns;
    double ns_per_byte;
    /* When the bucket is full again. The fraction keeps a fast link's rate exact. */
    u64 full_ns;
    double full_fraction;
    struct ss_queue queues[SS_PRIORITIES];
};

/* A copy, which the caller holds until it lets go. NULL if memory ran out. */
struct ss_stored *ss_store(const struct ss_packet *packet, const void *headers, size_t size);
void ss_stored_let_go(struct ss_stored *stored);

void ss_shaper_set(struct ss_shaper *shaper, const struct ss_shaping *shaping);
/* When the port is next free. */
u64 ss_shaper_turn(const struct ss_shaper *shaper);
/* Takes the tokens for a frame that leaves. */
void ss_shaper_charge(struct ss_shaper *shaper, size_t length, u64 now_ns);
bool ss_shaper_has_room(const struct ss_shaper *shaper, const struct ss_packet *packet);
/* False if memory ran out. */
bool ss_shaper_push(struct ss_shaper *shaper, struct ss_stored *stored, u32 instance);
/* The queue to serve next, and the removal of its oldest packet. Only while one is occupied. */
const struct ss_queue *ss_shaper_first(const struct ss_shaper *shaper);
void ss_shaper_pop(struct ss_shaper *shaper);
/* When enough is due to be worth a visit, or SS_NEVER. */
u64 ss_shaper_wakeup(const struct ss_shaper *shaper);

#endif
