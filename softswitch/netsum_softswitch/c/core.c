#include "core.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "queue.h"

enum { GROUPS = 1 << 16, CACHE_LINE = 64, RECORD = 2 * sizeof(u32) };

struct group {
    size_t count;
    u64 replicas[];
};

/* Bits of the registers that keep their value, whatever is written there. */
struct stuck {
    size_t offset;
    u8 mask, value;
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
    u64 tick_ns;
    size_t stuck_count;
    struct stuck *stuck;
    u32 shaped_count;
    struct ss_shaper *shapers[SS_PORTS], *shaped[SS_PORTS]; /* by port, and as a list */
    u64 wakeups_ns[SS_PORTS];                               /* in the order of that list */
    struct ss_stored *stored; /* the packet being processed, once a replica has had to wait */
    struct group *groups[GROUPS];
};

struct ss_core *ss_core_new(const struct ss_pipeline *pipeline, u64 tick_ns) {
    struct ss_core *core = calloc(1, sizeof *core);
    if (!core) return NULL;
    core->pipeline = pipeline;
    core->tick_ns = tick_ns;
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
        while (core->shaped[q]->occupied) ss_shaper_pop(core->shaped[q]);
        free(core->shaped[q]);
    }
    if (core->state) munmap(core->state, core->pipeline->state_size);
    pthread_mutex_destroy(&core->lock);
    pthread_mutex_destroy(&core->turnstile);
    free(core->collector.frames.bytes);
    free(core->stuck);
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
    struct ss_shaper *shaper = core->shapers[port];
    if (!shaper && (shaper = calloc(1, sizeof *shaper))) {
        shaper->port = port;
        shaper->place = core->shaped_count++;
        core->shapers[port] = core->shaped[shaper->place] = shaper;
    }
    if (shaper) {
        ss_shaper_set(shaper, shaping);
        core->wakeups_ns[shaper->place] = ss_shaper_wakeup(shaper);
    }
    ss_core_unlock(core);
    return shaper != NULL;
}

struct ss_queue_counts ss_core_queue_counts(struct ss_core *core, u32 port, u32 priority) {
    struct ss_queue_counts counts = {0};
    ss_core_lock(core);
    if (core->shapers[port]) counts = core->shapers[port]->queues[priority].counts;
    ss_core_unlock(core);
    return counts;
}

/* Follows whatever may have written a register. */
static void hold_stuck(struct ss_core *core) {
    for (size_t i = 0; i < core->stuck_count; i++) {
        struct stuck stuck = core->stuck[i];
        core->state[stuck.offset] = (u8)((core->state[stuck.offset] & ~stuck.mask) | stuck.value);
    }
}

/* Returns the bytes that left, or -1 if egress dropped the packet. */
static ptrdiff_t depart(struct ss_core *core, const struct ss_packet *packet, const void *headers,
                        const struct ss_departure *departure, u64 now_ns, struct ss_sink *sink) {
    const struct ss_pipeline *pipeline = core->pipeline;
    sink->leaves_ns = now_ns;
    u8 *out = sink->reserve(sink, departure->port, pipeline->max_emitted + packet->rest_length);
    if (!out) return 0;
    ptrdiff_t length = pipeline->egress(core->state, core->tables, packet, headers, departure, out);
    hold_stuck(core);
    sink->commit(sink, departure->port, length);
    return length;
}

static void account(struct ss_shaper *shaper, u32 priority, ptrdiff_t length, u64 now_ns) {
    if (length < 0)
        shaper->queues[priority].counts.discarded++;
    else
        ss_shaper_charge(shaper, (size_t)length, now_ns);
}

static void drain(struct ss_core *core, struct ss_shaper *shaper, u64 now_ns,
                  struct ss_sink *sink) {
    for (u64 turn_ns; shaper->occupied && (turn_ns = ss_shaper_turn(shaper)) <= now_ns;) {
        const struct ss_queue *queue = ss_shaper_first(shaper);
        const struct ss_waiting *first = queue->oldest;
        const struct ss_packet *packet = &first->stored->packet;
        struct ss_departure departure = {shaper->port, first->instance, first->depth_on_entry,
                                         (u32)queue->counts.waiting - 1, turn_ns / core->tick_ns};
        /* A burst that has grown since the packet came must not send it back in time. */
        if (departure.now < packet->arrived) departure.now = packet->arrived;
        ptrdiff_t length = depart(core, packet, first->stored->headers, &departure, turn_ns, sink);
        account(shaper, packet->priority, length, turn_ns);
        ss_shaper_pop(shaper);
    }
}

u64 ss_core_wakeup(const struct ss_core *core) {
    u64 next_ns = SS_NEVER;
    for (u32 s = 0; s < core->shaped_count; s++)
        if (core->wakeups_ns[s] < next_ns) next_ns = core->wakeups_ns[s];
    return next_ns;
}

void ss_core_release(struct ss_core *core, u64 now_ns, struct ss_sink *sink) {
    for (u32 s = 0; s < core->shaped_count; s++) {
        if (core->wakeups_ns[s] == SS_NEVER || ss_shaper_turn(core->shaped[s]) > now_ns) continue;
        drain(core, core->shaped[s], now_ns, sink);
        core->wakeups_ns[s] = ss_shaper_wakeup(core->shaped[s]);
    }
}

static bool keep(struct ss_core *core, struct ss_shaper *shaper, const struct ss_packet *packet,
                 u32 instance) {
    if (!ss_shaper_has_room(shaper, packet)) return false;
    if (!core->stored) core->stored = ss_store(packet, core->headers, core->pipeline->headers_size);
    return ss_shaper_push(shaper, core->stored, instance);
}

/* Between ingress and egress. A replica that need not wait is never copied. */
static void enqueue(struct ss_core *core, const struct ss_packet *packet, u32 port, u32 instance,
                    u64 now_ns, struct ss_sink *sink) {
    if (packet->priority >= SS_PRIORITIES) return;
    struct ss_departure at_once = {.port = port, .instance = instance, .now = packet->arrived};
    struct ss_shaper *shaper = port < SS_PORTS ? core->shapers[port] : NULL;
    if (!shaper) {
        depart(core, packet, core->headers, &at_once, now_ns, sink);
        return;
    }
    drain(core, shaper, now_ns, sink);
    if (ss_shaper_turn(shaper) <= now_ns) {
        ptrdiff_t length = depart(core, packet, core->headers, &at_once, now_ns, sink);
        account(shaper, packet->priority, length, now_ns);
    } else if (!keep(core, shaper, packet, instance)) {
        shaper->queues[packet->priority].counts.overflowed++;
    }
    core->wakeups_ns[shaper->place] = ss_shaper_wakeup(shaper);
}

void ss_core_process(struct ss_core *core, u32 port, const u8 *frame, size_t length, u64 now_ns,
                     struct ss_sink *sink) {
    struct ss_packet packet = {
        .length = length, .arrived = now_ns / core->tick_ns, .ingress_port = port};
    bool passes = core->pipeline->ingress(core->state, core->tables, &packet, core->headers, frame);
    hold_stuck(core);
    if (!passes) return;
    if (!packet.group) {
        enqueue(core, &packet, packet.port, 0, now_ns, sink);
    } else {
        const struct group *group = packet.group < GROUPS ? core->groups[packet.group] : NULL;
        for (size_t r = 0; group && r < group->count; r++) {
            u64 replica = group->replicas[r];
            enqueue(core, &packet, (u32)replica, (u32)(replica >> 32), now_ns, sink);
        }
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
    collector->sink = (struct ss_sink){.reserve = collector_reserve, .commit = collector_commit};
    collector->frames.length = 0;
    collector->failed = false;
    return &collector->sink;
}

static const struct ss_frames *collected(struct ss_core *core) {
    ss_core_unlock(core);
    return core->collector.failed ? NULL : &core->collector.frames;
}

const struct ss_frames *ss_core_collect(struct ss_core *core, u32 port, const u8 *frame,
                                        size_t length, u64 now_ns) {
    ss_core_process(core, port, frame, length, now_ns, start_collecting(core));
    return collected(core);
}

const struct ss_frames *ss_core_collect_due(struct ss_core *core, u64 now_ns) {
    ss_core_release(core, now_ns, start_collecting(core));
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

static const u64 *stick(struct ss_core *core, const u64 *at) {
    struct stuck *all = realloc(core->stuck, (core->stuck_count + 1) * sizeof *all);
    if (!all) return NULL;
    core->stuck = all;
    all[core->stuck_count++] = (struct stuck){at[0], (u8)at[1], (u8)(at[1] & at[2])};
    return at + 3;
}

static const u64 *obey(struct ss_core *core, u64 command, const u64 *at) {
    switch (command) {
    case SS_GROUP: return set_group(core, at);
    case SS_FILL: return fill(core, at);
    case SS_FLIP: core->state[at[0]] ^= (u8)at[1]; return at + 2;
    case SS_STICK: return stick(core, at);
    case SS_UNSTICK: core->stuck_count = 0; return at;
    default: return change_table(core, command, at);
    }
}

bool ss_core_apply(struct ss_core *core, const u64 *commands, size_t words) {
    const u64 *at = commands;
    ss_core_lock(core);
    while (at && at < commands + words) at = obey(core, *at, at + 1);
    hold_stuck(core);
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
