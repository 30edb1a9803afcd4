/* What core.c, commands.c, collector.c and batch.c share. */
#ifndef SS_CORE_PRIVATE_H
#define SS_CORE_PRIVATE_H

#include <pthread.h>

#include "core.h"
#include "queue.h"

enum { GROUPS = 1 << 16 };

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
    /* A count is the sum over these, one for each thread. The first is state itself. */
    u8 *counters[SS_THREADS];
    void *headers;
    struct ss_table *tables;
    struct collector collector;
    u64 tick_ns;
    _Atomic u64 busy_ns, starved_ns;
    u64 busy_until_ns;
    size_t stuck_count;
    struct stuck *stuck;
    u32 shaped_count;
    struct ss_shaper *shapers[SS_PORTS], *shaped[SS_PORTS]; /* by port, and as a list */
    u64 wakeups_ns[SS_PORTS];                               /* in the order of that list */
    struct group *groups[GROUPS];
};

/* One of several threads' share of egress: its own ports, with their queues. */
struct ss_outlet {
    struct ss_core *core;
    struct ss_sink *sink;
    u32 thread, threads;
};

/* Pages that the kernel zeroes when they are first touched, for munmap. NULL if memory ran out. */
void *ss_zeroed(size_t size);
/* False if memory ran out. */
bool ss_core_add_counters(struct ss_core *core, u32 threads);
/* Sends or queues those replicas of a packet that leave by the outlet's ports. */
void ss_replicate(const struct ss_outlet *outlet, const struct ss_packet *packet,
                  const void *headers, u64 now_ns);

static inline struct ss_packet ss_arrival(const struct ss_core *core, u32 port, size_t length,
                                          u64 now_ns) {
    return (struct ss_packet){
        .length = length, .arrived = now_ns / core->tick_ns, .ingress_port = port};
}

/* Follows whatever may have written a register. */
static inline void hold_stuck(struct ss_core *core) {
    for (size_t i = 0; i < core->stuck_count; i++) {
        struct stuck stuck = core->stuck[i];
        core->state[stuck.offset] = (u8)((core->state[stuck.offset] & ~stuck.mask) | stuck.value);
    }
}

#endif
