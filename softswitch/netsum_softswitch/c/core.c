/* A core's life, and a packet's way from ingress to egress. */
#include <stdlib.h>
#include <sys/mman.h>

#include "core_private.h"

void *ss_zeroed(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

struct ss_core *ss_core_new(const struct ss_pipeline *pipeline, u64 tick_ns) {
    struct ss_core *core = calloc(1, sizeof *core);
    if (!core) return NULL;
    core->pipeline = pipeline;
    core->tick_ns = tick_ns;
    pthread_mutex_init(&core->lock, NULL);
    pthread_mutex_init(&core->turnstile, NULL);
    /* Unused registers cost nothing. */
    core->state = core->counters[0] = ss_zeroed(pipeline->state_size);
    core->headers =
        aligned_alloc(SS_CACHE_LINE, (pipeline->headers_size | (SS_CACHE_LINE - 1)) + 1);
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
    for (u32 t = 0; t < SS_THREADS && core->counters[t]; t++)
        munmap(core->counters[t], core->pipeline->state_size);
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

bool ss_core_divisible(const struct ss_core *core) { return core->pipeline->footprint != NULL; }

bool ss_core_has_stuck_bits(const struct ss_core *core) { return core->stuck_count > 0; }

bool ss_core_add_counters(struct ss_core *core, u32 threads) {
    bool whole = true;
    ss_core_lock(core);
    for (u32 t = 1; whole && t < threads; t++)
        whole = core->counters[t] || (core->counters[t] = ss_zeroed(core->pipeline->state_size));
    ss_core_unlock(core);
    return whole;
}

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
static ptrdiff_t depart(const struct ss_outlet *outlet, const struct ss_packet *packet,
                        const void *headers, const struct ss_departure *departure, u64 now_ns) {
    struct ss_core *core = outlet->core;
    struct ss_sink *sink = outlet->sink;
    const struct ss_pipeline *pipeline = core->pipeline;
    sink->leaves_ns = now_ns;
    u8 *out = sink->reserve(sink, departure->port, pipeline->max_emitted + packet->rest_length);
    if (!out) return 0;
    ptrdiff_t length = pipeline->egress(core->state, core->counters[outlet->thread], core->tables,
                                        packet, headers, departure, out);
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

static void drain(const struct ss_outlet *outlet, struct ss_shaper *shaper, u64 now_ns) {
    const struct ss_core *core = outlet->core;
    for (u64 turn_ns; shaper->occupied && (turn_ns = ss_shaper_turn(shaper)) <= now_ns;) {
        const struct ss_queue *queue = ss_shaper_first(shaper);
        const struct ss_waiting *first = queue->oldest;
        const struct ss_packet *packet = &first->stored->packet;
        struct ss_departure departure = {shaper->port, first->instance, first->depth_on_entry,
                                         (u32)queue->counts.waiting - 1, turn_ns / core->tick_ns};
        /* A burst that has grown since the packet came must not send it back in time. */
        if (departure.now < packet->arrived) departure.now = packet->arrived;
        ptrdiff_t length = depart(outlet, packet, first->stored->headers, &departure, turn_ns);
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

/* Longer than a thread waits for its turn on a machine that is only busy. */
enum { STARVED_NS = 10 * 1000 * 1000 };

void ss_core_work(struct ss_core *core, u64 came_ns, u64 began_ns, u64 ended_ns) {
    u64 since_ns = came_ns < core->busy_until_ns ? core->busy_until_ns : came_ns;
    if (since_ns < ended_ns) core->busy_ns += ended_ns - since_ns;
    if (since_ns + STARVED_NS < began_ns) core->starved_ns += began_ns - since_ns;
    core->busy_until_ns = ended_ns;
}

struct ss_load ss_core_load(const struct ss_core *core) {
    return (struct ss_load){core->busy_ns, core->starved_ns};
}

void ss_core_release(struct ss_core *core, u64 now_ns, struct ss_sink *sink) {
    for (u32 s = 0; s < core->shaped_count; s++) {
        if (core->wakeups_ns[s] == SS_NEVER || ss_shaper_turn(core->shaped[s]) > now_ns) continue;
        drain(&(struct ss_outlet){core, sink, 0, 1}, core->shaped[s], now_ns);
        core->wakeups_ns[s] = ss_shaper_wakeup(core->shaped[s]);
    }
}

/* A packet between ingress and egress. It is copied only once a replica has had to wait. */
struct replicas {
    const struct ss_packet *packet;
    const void *headers;
    struct ss_stored *stored;
};

static bool keep(struct ss_core *core, struct ss_shaper *shaper, struct replicas *of,
                 u32 instance) {
    if (!ss_shaper_has_room(shaper, of->packet)) return false;
    if (!of->stored) of->stored = ss_store(of->packet, of->headers, core->pipeline->headers_size);
    return ss_shaper_push(shaper, of->stored, instance);
}

static void enqueue(const struct ss_outlet *outlet, struct replicas *of, u32 port, u32 instance,
                    u64 now_ns) {
    if (outlet->threads > 1 && ss_port_thread(port, outlet->threads) != outlet->thread) return;
    struct ss_core *core = outlet->core;
    const struct ss_packet *packet = of->packet;
    struct ss_departure at_once = {.port = port, .instance = instance, .now = packet->arrived};
    struct ss_shaper *shaper = port < SS_PORTS ? core->shapers[port] : NULL;
    if (!shaper) {
        depart(outlet, packet, of->headers, &at_once, now_ns);
        return;
    }
    drain(outlet, shaper, now_ns);
    if (ss_shaper_turn(shaper) <= now_ns) {
        ptrdiff_t length = depart(outlet, packet, of->headers, &at_once, now_ns);
        account(shaper, packet->priority, length, now_ns);
    } else if (!keep(core, shaper, of, instance)) {
        shaper->queues[packet->priority].counts.overflowed++;
    }
    core->wakeups_ns[shaper->place] = ss_shaper_wakeup(shaper);
}

void ss_replicate(const struct ss_outlet *outlet, const struct ss_packet *packet,
                  const void *headers, u64 now_ns) {
    if (packet->priority >= SS_PRIORITIES) return;
    struct replicas of = {packet, headers, NULL};
    if (!packet->group) {
        enqueue(outlet, &of, packet->port, 0, now_ns);
    } else if (packet->group < GROUPS) {
        const struct group *group = outlet->core->groups[packet->group];
        for (size_t r = 0; group && r < group->count; r++)
            enqueue(outlet, &of, (u32)group->replicas[r], (u32)(group->replicas[r] >> 32), now_ns);
    }
    if (of.stored) ss_stored_let_go(of.stored);
}

void ss_core_process(struct ss_core *core, u32 port, const u8 *frame, size_t length, u64 now_ns,
                     struct ss_sink *sink) {
    struct ss_packet packet = ss_arrival(core, port, length, now_ns);
    bool passes = core->pipeline->ingress(core->state, core->state, core->tables, &packet,
                                          core->headers, frame);
    hold_stuck(core);
    if (passes) ss_replicate(&(struct ss_outlet){core, sink, 0, 1}, &packet, core->headers, now_ns);
}
