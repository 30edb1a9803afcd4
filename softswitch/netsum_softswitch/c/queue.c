#include "queue.h"

#include <stdlib.h>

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

static u64 wire_ns(const struct ss_shaper *shaper, size_t bytes) {
    return (u64)((double)bytes * shaper->ns_per_byte + 0.5);
}

void ss_shaper_set(struct ss_shaper *shaper, const struct ss_shaping *shaping) {
    shaper->ns_per_byte = 8e9 / shaping->rate;
    shaper->room = shaping->queue;
    shaper->burst_ns = wire_ns(shaper, shaping->burst);
    shaper->batch_ns = (u64)(shaping->batch * 1e9 + 0.5);
}

u64 ss_shaper_turn(const struct ss_shaper *shaper) {
    return shaper->full_ns > shaper->burst_ns ? shaper->full_ns - shaper->burst_ns : 0;
}

void ss_shaper_charge(struct ss_shaper *shaper, size_t length, u64 now_ns) {
    if (shaper->full_ns < now_ns) {
        shaper->full_ns = now_ns;
        shaper->full_fraction = 0;
    }
    double takes = shaper->full_fraction + (double)length * shaper->ns_per_byte;
    shaper->full_ns += (u64)takes;
    shaper->full_fraction = takes - (double)(u64)takes;
}

/* A runt takes the room of Ethernet's shortest frame, so that the bytes bound the packets too. */
static size_t room(size_t length) { return length < 60 ? 60 : length; }

bool ss_shaper_has_room(const struct ss_shaper *shaper, const struct ss_packet *packet) {
    return shaper->queues[packet->priority].bytes + room(packet->length) <= shaper->room;
}

bool ss_shaper_push(struct ss_shaper *shaper, struct ss_stored *stored, u32 instance) {
    struct ss_waiting *waiting = stored ? malloc(sizeof *waiting) : NULL;
    if (!waiting) return false;
    struct ss_queue *queue = &shaper->queues[stored->packet.priority];
    *waiting = (struct ss_waiting){NULL, stored, instance, (u32)queue->counts.waiting++};
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = waiting;
    queue->newest = waiting;
    queue->bytes += room(stored->packet.length);
    shaper->occupied |= 1u << stored->packet.priority;
    stored->holders++;
    return true;
}

static int highest(const struct ss_shaper *shaper) { return 31 - __builtin_clz(shaper->occupied); }

const struct ss_queue *ss_shaper_first(const struct ss_shaper *shaper) {
    return &shaper->queues[highest(shaper)];
}

void ss_shaper_pop(struct ss_shaper *shaper) {
    struct ss_queue *queue = &shaper->queues[highest(shaper)];
    struct ss_waiting *waiting = queue->oldest;
    queue->oldest = waiting->next;
    if (!--queue->counts.waiting) shaper->occupied ^= 1u << highest(shaper);
    queue->bytes -= room(waiting->stored->packet.length);
    ss_stored_let_go(waiting->stored);
    free(waiting);
}

/* Only the highest queue makes up the batch, so an urgent packet waits for no backlog below it. */
u64 ss_shaper_wakeup(const struct ss_shaper *shaper) {
    if (!shaper->occupied) return SS_NEVER;
    const struct ss_queue *queue = ss_shaper_first(shaper);
    u64 rest_ns = wire_ns(shaper, queue->bytes - room(queue->oldest->stored->packet.length));
    return ss_shaper_turn(shaper) + (rest_ns < shaper->batch_ns ? rest_ns : shaper->batch_ns);
}
