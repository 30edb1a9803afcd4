#include "queue.h"

#include <stdlib.h>

/* A backlog leaves in batches of this long, so that its frames still travel as trains. */
enum { BATCH_US = 2000 };

static u64 wire_ns(const struct ss_queue *queue, size_t bytes) {
    return (u64)((double)bytes * 8e9 / queue->shaping.rate + 0.5);
}

struct ss_stored *ss_store(const struct ss_packet *packet, const void *headers, size_t size) {
    /* Aligned by hand: aligned_alloc is several times slower than malloc. */
    size_t alignment = _Alignof(struct ss_stored);
    u8 *allocation = malloc(alignment + sizeof(struct ss_stored) + size + packet->rest_length);
    if (!allocation) return NULL;
    struct ss_stored *stored = (void *)(allocation + -(uintptr_t)allocation % alignment);
    *stored = (struct ss_stored){.holders = 1, .packet = *packet, .allocation = allocation};
    memcpy(stored->headers, headers, size);
    stored->packet.rest = memcpy(stored->headers + size, packet->rest, packet->rest_length);
    return stored;
}

void ss_stored_let_go(struct ss_stored *stored) {
    if (!--stored->holders) free(stored->allocation);
}

u64 ss_queue_turn(const struct ss_queue *queue, u64 arrived_us) {
    u64 burst_ns = wire_ns(queue, queue->shaping.burst);
    u64 free_us = queue->full_ns > burst_ns ? (queue->full_ns - burst_ns) / 1000 : 0;
    return free_us > arrived_us ? free_us : arrived_us;
}

void ss_queue_charge(struct ss_queue *queue, size_t length, u64 now_us) {
    if (queue->full_ns < 1000 * now_us) queue->full_ns = 1000 * now_us;
    queue->full_ns += wire_ns(queue, length);
}

/* A runt takes the room of Ethernet's shortest frame, so that the bytes bound the packets too. */
static size_t room(size_t length) { return length < 60 ? 60 : length; }

bool ss_queue_has_room(const struct ss_queue *queue, size_t length) {
    return queue->bytes + room(length) <= queue->shaping.queue;
}

void ss_queue_push(struct ss_queue *queue, struct ss_stored *stored, u32 instance) {
    struct ss_waiting *waiting = stored ? malloc(sizeof *waiting) : NULL;
    if (!waiting) return;
    *waiting = (struct ss_waiting){NULL, stored, instance, queue->depth++};
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = waiting;
    queue->newest = waiting;
    queue->bytes += room(stored->packet.length);
    stored->holders++;
}

void ss_queue_pop(struct ss_queue *queue) {
    struct ss_waiting *waiting = queue->oldest;
    queue->oldest = waiting->next;
    queue->depth--;
    queue->bytes -= room(waiting->stored->packet.length);
    ss_stored_let_go(waiting->stored);
    free(waiting);
}

u64 ss_queue_wakeup(const struct ss_queue *queue) {
    if (!queue->oldest) return SS_NEVER;
    const struct ss_packet *first = &queue->oldest->stored->packet;
    u64 rest_us = wire_ns(queue, queue->bytes - room(first->length)) / 1000;
    return ss_queue_turn(queue, first->arrived_us) + (rest_us < BATCH_US ? rest_us : BATCH_US);
}
