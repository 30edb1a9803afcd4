#include "core.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "queue.h"

enum { GROUPS = 1 << 16, QUEUES_PER_PORT = 1, CACHE_LINE = 64, RECORD = 2 * sizeof(u32) };

struct group {
    size_t count;
    u64 replicas[];
};

struct collector {
    struct ss_sink sink;
    struct ss_frames frames;
    size_t capacity;
    bool failed;
};

struct ss_core {
    const struct ss_pipeline *pipeline;
    pthread_mutex_t lock, turnstile;
    u8 *state;
    void *headers;
    struct ss_table *tables;
    struct collector collector;
    size_t shaped_count;
    struct ss_queue *queues[SS_PORTS], *shaped[SS_PORTS]; /* by port, and as a list */
    struct ss_stored *stored; /* the packet being processed, once a replica has had to wait */
    struct group *groups[GROUPS];
};

struct ss_core *ss_core_new(const struct ss_pipeline *pipeline) {
    struct ss_core *core = calloc(1, sizeof *core);
    if (!core) return NULL;
    core->pipeline = pipeline;
    pthread_mutex_init(&core->lock, NULL);
    pthread_mutex_init(&core->turnstile, NULL);
    /* The kernel zeroes each page when it is first touched, so unused registers cost nothing. */
    void *state = mmap(NULL, pipeline->state_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    core->state = state == MAP_FAILED ? NULL : state;
    core->headers = aligned_alloc(CACHE_LINE, (pipeline->headers_size | (CACHE_LINE - 1)) + 1);
    core->tables = calloc(pipeline->table_count + 1, sizeof *core->tables);
    bool whole = core->state && core->headers && core->tables;
    for (size_t t = 0; whole && t < pipeline->table_count; t++)
        whole = ss_table_init(&core->tables[t], pipeline->shapes[t]);
    if (whole) return core;
    ss_core_free(core);
    return NULL;
}

void ss_core_free(struct ss_core *core) {
    for (size_t t = 0; core->tables && t < core->pipeline->table_count; t++)
        ss_table_release(&core->tables[t]);
    for (size_t g = 0; g < GROUPS; g++) free(core->groups[g]);
    for (size_t q = 0; q < core->shaped_count; q++) {
        while (core->shaped[q]->oldest) ss_queue_pop(core->shaped[q]);
        free(core->shaped[q]);
    }
    if (core->state) munmap(core->state, core->pipeline->state_size);
    pthread_mutex_destroy(&core->lock);
    pthread_mutex_destroy(&core->turnstile);
    free(core->collector.frames.bytes);
    free(core->tables);
    free(core->headers);
    free(core);
}

/* Whoever waits holds the turnstile, so a busy data path cannot starve the control plane. */
void ss_core_lock(struct ss_core *core) {
    pthread_mutex_lock(&core->turnstile);
    pthread_mutex_lock(&core->lock);
    pthread_mutex_unlock(&core->turnstile);
}

void ss_core_unlock(struct ss_core *core) { pthread_mutex_unlock(&core->lock); }

bool ss_core_shape(struct ss_core *core, u32 port, const struct ss_shaping *shaping) {
    ss_core_lock(core);
    struct ss_queue *queue = core->queues[port];
    if (!queue && (queue = calloc(1, sizeof *queue)))
        core->queues[port] = core->shaped[core->shaped_count++] = queue;
    if (queue) {
        queue->port = port;
        queue->shaping = *shaping;
    }
    ss_core_unlock(core);
    return queue != NULL;
}

/* Returns the bytes that left. */
static size_t depart(struct ss_core *core, const struct ss_packet *packet, const void *headers,
                     const struct ss_departure *departure, struct ss_sink *sink) {
    const struct ss_pipeline *pipeline = core->pipeline;
    u8 *out = sink->reserve(sink, departure->port, pipeline->max_emitted + packet->rest_length);
    if (!out) return 0;
    ptrdiff_t length = pipeline->egress(core->state, core->tables, packet, headers, departure, out);
    sink->commit(sink, departure->port, length);
    return length < 0 ? 0 : (size_t)length;
}

static void drain(struct ss_core *core, struct ss_queue *queue, u64 now_us, struct ss_sink *sink) {
    for (const struct ss_waiting *first; (first = queue->oldest); ss_queue_pop(queue)) {
        const struct ss_stored *stored = first->stored;
        u64 turn_us = ss_queue_turn(queue, stored->packet.arrived_us);
        if (turn_us > now_us) return;
        struct ss_departure departure = {queue->port, first->instance, first->depth_on_entry,
                                         queue->depth - 1, turn_us};
        size_t length = depart(core, &stored->packet, stored->headers, &departure, sink);
        ss_queue_charge(queue, length, turn_us);
    }
}

u64 ss_core_wakeup(const struct ss_core *core) {
    u64 next_us = SS_NEVER;
    for (size_t q = 0; q < core->shaped_count; q++) {
        u64 due_us = ss_queue_wakeup(core->shaped[q]);
        if (due_us < next_us) next_us = due_us;
    }
    return next_us;
}

void ss_core_release(struct ss_core *core, u64 now_us, struct ss_sink *sink) {
    for (size_t q = 0; q < core->shaped_count; q++) drain(core, core->shaped[q], now_us, sink);
}

/* Between ingress and egress. A replica that need not wait is never copied. */
static void enqueue(struct ss_core *core, const struct ss_packet *packet, u32 port, u32 instance,
                    struct ss_sink *sink) {
    if (packet->priority >= QUEUES_PER_PORT) return;
    u64 now_us = packet->arrived_us;
    struct ss_queue *queue = port < SS_PORTS ? core->queues[port] : NULL;
    /* Packets that are due, and only wait for their batch, must not keep this one out. */
    if (queue && !ss_queue_has_room(queue, packet->length)) drain(core, queue, now_us, sink);
    if (!queue || (!queue->oldest && ss_queue_turn(queue, now_us) == now_us)) {
        struct ss_departure departure = {.port = port, .instance = instance, .now_us = now_us};
        size_t length = depart(core, packet, core->headers, &departure, sink);
        if (queue) ss_queue_charge(queue, length, now_us);
    } else if (ss_queue_has_room(queue, packet->length)) {
        if (!core->stored)
            core->stored = ss_store(packet, core->headers, core->pipeline->headers_size);
        ss_queue_push(queue, core->stored, instance);
    }
}

void ss_core_process(struct ss_core *core, u32 port, const u8 *frame, size_t length, u64 now_us,
                     struct ss_sink *sink) {
    struct ss_packet packet = {.length = length, .arrived_us = now_us, .ingress_port = port};
    if (!core->pipeline->ingress(core->state, core->tables, &packet, core->headers, frame)) return;
    if (!packet.group) {
        enqueue(core, &packet, packet.port, 0, sink);
    } else {
        const struct group *group = packet.group < GROUPS ? core->groups[packet.group] : NULL;
        for (size_t r = 0; group && r < group->count; r++)
            enqueue(core, &packet, (u32)group->replicas[r], (u32)(group->replicas[r] >> 32), sink);
    }
    if (core->stored) ss_stored_let_go(core->stored);
    core->stored = NULL;
}

static u8 *collector_reserve(struct ss_sink *sink, u32 port, size_t size) {
    (void)port;
    struct collector *collector = (struct collector *)sink;
    size_t needed = collector->frames.length + RECORD + size;
    if (needed > collector->capacity) {
        u8 *bytes = realloc(collector->frames.bytes, 2 * needed);
        if (!bytes) {
            collector->failed = true;
            return NULL;
        }
        collector->frames.bytes = bytes;
        collector->capacity = 2 * needed;
    }
    return collector->frames.bytes + collector->frames.length + RECORD;
}

static void collector_commit(struct ss_sink *sink, u32 port, ptrdiff_t length) {
    if (length < 0) return;
    struct ss_frames *frames = &((struct collector *)sink)->frames;
    memcpy(frames->bytes + frames->length, (u32[]){port, (u32)length}, RECORD);
    frames->length += RECORD + (size_t)length;
}

static struct ss_sink *start_collecting(struct ss_core *core) {
    struct collector *collector = &core->collector;
    ss_core_lock(core);
    collector->sink = (struct ss_sink){collector_reserve, collector_commit};
    collector->frames.length = 0;
    collector->failed = false;
    return &collector->sink;
}

static const struct ss_frames *collected(struct ss_core *core) {
    ss_core_unlock(core);
    return core->collector.failed ? NULL : &core->collector.frames;
}

const struct ss_frames *ss_core_collect(struct ss_core *core, u32 port, const u8 *frame,
                                        size_t length, u64 now_us) {
    ss_core_process(core, port, frame, length, now_us, start_collecting(core));
    return collected(core);
}

const struct ss_frames *ss_core_collect_due(struct ss_core *core, u64 now_us) {
    ss_core_release(core, now_us, start_collecting(core));
    return collected(core);
}

/* Each of these applies a command and returns the next one. */

static const u64 *change_table(struct ss_core *core, u64 command, const u64 *at) {
    struct ss_table *table = &core->tables[*at];
    struct ss_shape shape = core->pipeline->shapes[*at++];
    if (command == SS_DELETE) {
        ss_table_delete(table, shape, *at);
        return at + 1;
    }
    if (command == SS_INSERT) {
        ss_table_insert(table, shape, at, at + shape.key_words);
        return at + shape.key_words + ss_entry_words(shape);
    }
    memcpy(ss_entry(table, shape, shape.capacity), at, ss_entry_words(shape) * sizeof(u64));
    return at + ss_entry_words(shape);
}

static const u64 *set_group(struct ss_core *core, const u64 *at) {
    size_t count = at[1];
    struct group *group = realloc(core->groups[at[0]], sizeof *group + count * sizeof(u64));
    if (!group) return NULL;
    group->count = count;
    memcpy(group->replicas, at + 2, count * sizeof(u64));
    core->groups[at[0]] = group;
    return at + 2 + count;
}

static const u64 *fill(struct ss_core *core, const u64 *at) {
    for (u64 i = 0; i < at[2]; i++) memcpy(core->state + at[0] + i * at[1], at + 4, at[3]);
    return at + 6;
}

bool ss_core_apply(struct ss_core *core, const u64 *commands, size_t words) {
    const u64 *at = commands;
    ss_core_lock(core);
    while (at && at < commands + words) {
        u64 command = *at++;
        at = command == SS_GROUP  ? set_group(core, at)
             : command == SS_FILL ? fill(core, at)
                                  : change_table(core, command, at);
    }
    ss_core_unlock(core);
    return at != NULL;
}

void ss_core_peek(struct ss_core *core, size_t offset, size_t stride, size_t count,
                  size_t cell_bytes, u8 *out) {
    ss_core_lock(core);
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * cell_bytes, core->state + offset + i * stride, cell_bytes);
    ss_core_unlock(core);
}
