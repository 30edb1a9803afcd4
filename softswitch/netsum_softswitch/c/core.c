/* A core's life, and a packet's way from ingress to egress. */
#include <stdlib.h>
#include <sys/mman.h>

#include "core_private.h"

enum { CACHE_LINE = 64 };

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
