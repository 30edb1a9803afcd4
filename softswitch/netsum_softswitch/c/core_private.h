/* What core.c, commands.c and collector.c share. */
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

/* Follows whatever may have written a register. */
static inline void hold_stuck(struct ss_core *core) {
    for (size_t i = 0; i < core->stuck_count; i++) {
        struct stuck stuck = core->stuck[i];
        core->state[stuck.offset] = (u8)((core->state[stuck.offset] & ~stuck.mask) | stuck.value);
    }
}

#endif
