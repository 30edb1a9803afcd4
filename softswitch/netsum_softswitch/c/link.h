/* One direction of a faulty link. The seed and a frame's position decide what happens to it. */
#ifndef SS_LINK_H
#define SS_LINK_H

#include "port.h"

/* A reordered frame waits until up to SS_OVERTAKERS more have entered, or for SS_HOLD_US. */
enum { SS_OVERTAKERS = 4, SS_HOLD_US = 1000 };
/* A delayed link holds this much, and loses what comes on top. */
enum { SS_FLYING_BYTES = 64 << 20 };

struct ss_flying {
    struct ss_flying *next;
    u64 due_us;
    size_t length;
    u8 frame[];
};

struct ss_held {
    u8 *frame;
    size_t length;
    u32 copies;
    u64 due_position, due_us;
};

struct ss_link {
    struct ss_faults faults;
    struct ss_receiver far_end;
    size_t spared_bytes;
    u64 random, position;
    u64 delay_us, lag_us, lag_random, taken_us;
    _Atomic u64 lost, lost_bytes;
    size_t flying_bytes;
    struct ss_flying *oldest, *newest;
    size_t held_count;
    struct ss_held held[SS_OVERTAKERS + 1];
};

/* Links with one seed and different streams are independent. */
void ss_link_init(struct ss_link *link, const struct ss_faults *faults, u32 stream,
                  size_t spared_bytes, struct ss_receiver far_end);
void ss_link_carry(struct ss_link *link, u8 *frame, size_t length, u64 now_us);
/* Delivers the frames that are due. Returns when the next one is, or SS_NEVER. */
u64 ss_link_release(struct ss_link *link, u64 now_us);
void ss_link_discard(struct ss_link *link);

#endif
