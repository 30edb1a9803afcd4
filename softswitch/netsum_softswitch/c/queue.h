/* A port's queue: first in, first out, bounded in bytes, and drained by a token bucket.
 *
 * A packet's turn follows from the packets before it alone. So a caller that comes late finds
 * several due, each with the time at which it would have left, and the port loses no capacity. */
#ifndef SS_QUEUE_H
#define SS_QUEUE_H

#include "core.h"

/* A packet as ingress left it, which its replicas share. packet.rest follows the headers. */
struct ss_stored {
    size_t holders;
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
    struct ss_shaping shaping;
    u32 port, depth;
    size_t bytes;
    u64 full_ns; /* when the bucket is full again */
    struct ss_waiting *oldest, *newest;
};

/* A copy, which the caller holds until it lets go. NULL if memory ran out. */
struct ss_stored *ss_store(const struct ss_packet *packet, const void *headers, size_t size);
void ss_stored_let_go(struct ss_stored *stored);

/* When the port is next free for a packet that arrived at this time. */
u64 ss_queue_turn(const struct ss_queue *queue, u64 arrived_us);
/* Takes the tokens for a frame that leaves. */
void ss_queue_charge(struct ss_queue *queue, size_t length, u64 now_us);
bool ss_queue_has_room(const struct ss_queue *queue, size_t length);
/* The packet is lost if memory runs out. */
void ss_queue_push(struct ss_queue *queue, struct ss_stored *stored, u32 instance);
void ss_queue_pop(struct ss_queue *queue);
/* When enough is due to be worth a visit, or SS_NEVER. */
u64 ss_queue_wakeup(const struct ss_queue *queue);

#endif
