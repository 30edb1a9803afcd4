/* The switch without sockets or clocks: frames and the time go in, frames come out. */
#ifndef SS_CORE_H
#define SS_CORE_H

#include "pipeline.h"

#include "api.h"

#define SS_NEVER UINT64_MAX

enum { SS_PORTS = 1 << 9, SS_CACHE_LINE = 64 };

/* The thread that reads and writes a port, when several share the work. */
SS_INLINE u32 ss_port_thread(u32 port, u32 threads) { return port % threads; }

/* Where frames leave. The deparser writes straight into the room that reserve gives. */
struct ss_sink {
    /* Room for up to size bytes, or NULL to lose the frame. */
    u8 *(*reserve)(struct ss_sink *sink, u32 port, size_t size);
    /* Follows each reserve that gave room. A length of -1 gives the room back. */
    void (*commit)(struct ss_sink *sink, u32 port, ptrdiff_t length);
    /* Set by the core before each reserve: the frame's own turn, however late the release. */
    u64 leaves_ns;
};

void ss_core_lock(struct ss_core *core);
void ss_core_unlock(struct ss_core *core);
/* Whether its program lets several threads run it. */
bool ss_core_divisible(const struct ss_core *core);
/* Under the lock. Stuck bits are held after every packet, which takes one thread. */
bool ss_core_has_stuck_bits(const struct ss_core *core);

bool ss_table_init(struct ss_table *table, struct ss_shape shape);
void ss_table_release(struct ss_table *table);
void ss_table_insert(struct ss_table *table, struct ss_shape shape, const u64 *mask,
                     const u64 *entry);
void ss_table_delete(struct ss_table *table, struct ss_shape shape, u64 handle);

#endif
