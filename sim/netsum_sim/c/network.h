/* Switches and hosts on links.
 *
 * No frame crosses a link in less than the lookahead. So from the earliest pending event, every
 * node can run that far ahead by itself, at exact times, and frames need no global event queue. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "core.h"
#include "engine_api.h"

#include "sim_api.h"

#define NEVER UINT64_MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { FRAMING_BYTES = 42, HEADER_BYTES = 32 };

struct frame {
    struct frame *next;
    u64 arrives;
    size_t length;
    u8 bytes[];
};

struct sim_link {
    struct frame *oldest, *newest;
    double byte_time;
    u64 delay, lag, taken_at;
    u64 random, loss;           /* a draw of 53 bits below loss loses the frame */
    u32 to_port;
    struct sim_link_counts counts;
    struct sim_link *next_in;
};

/* The frame at the head of a link, as a switch orders them. */
struct head {
    u64 arrives;
    struct sim_link *link;
};

struct sim_node {
    struct ss_sink sink;        /* first, so that the sink's functions find the node */
    struct sim_network *network;
    struct sim_node *next;
    struct sim_link *in, **out;
    u64 now, wakeup;

    /* A switch. */
    struct ss_core *core;
    struct head *heads;
    size_t in_count;
    struct frame *reserved;
    u32 cpu_port;
    struct frame *packets_in, *last_packet_in;

    /* A host. */
    struct sim_rank *ranks;
    u64 queue;
    double free_at;             /* when its link has sent all that waits */
};

struct tensor {
    struct tensor *next;
    u64 words;                  /* those not yet given to the engine */
    int32_t layer_term;
};

/* A part of a tensor. Its buffer is used again once it is verified, so that memory is bounded by
 * the window, whatever the model. */
struct piece {
    struct piece *next;
    ns_run run;
    u32 offset;
    bool ends_tensor;
    u32 result[];
};

struct sim_rank {
    struct sim_node *host;
    struct sim_rank *next, *next_finished;
    ns_engine *engine;
    u64 wakeup;
    u8 framing[FRAMING_BYTES];
    struct sim_pattern pattern;
    struct tensor *tensors, *last_tensor;
    struct piece *oldest, *newest, *spare;
    u32 pieces;
    struct sim_rank_counts counts;
};

struct sim_network {
    void (*switch_process)(struct ss_core *, u32, const u8 *, size_t, u64, struct ss_sink *);
    void (*switch_release)(struct ss_core *, u64, struct ss_sink *);
    u64 (*switch_wakeup)(const struct ss_core *);
    void (*engine_submit)(ns_engine *, ns_run *);
    void (*engine_receive)(ns_engine *, const u8 *, size_t, u64);
    size_t (*engine_poll)(ns_engine *, u8 *, u64);
    u64 (*engine_wakeup)(const ns_engine *);

    struct sim_node *nodes;
    u64 lookahead;
    size_t frame_room;
    struct frame *spare;
    struct sim_rank *finished;
    int finished_count;
    bool exhausted;
};

/* Asks for a frame's start, and for the line that names the frame after it. */
static inline void frame_prefetch(const struct frame *frame)
{
    for (size_t offset = 64; offset < 384; offset += 64)
        __builtin_prefetch((const u8 *)frame + offset);
    __builtin_prefetch(frame->next);
}

/* link.c */
struct frame *frame_take(struct sim_network *network);
void frame_give(struct sim_network *network, struct frame *frame);
/* Takes a frame whose last bit has left at this time. */
void link_carry(struct sim_network *network, struct sim_link *link, struct frame *frame, u64 left);

/* Each handles the node's events before the horizon. */
void switch_run(struct sim_node *node, u64 horizon);
void host_run(struct sim_node *host, u64 horizon);

/* tensors.c */
/* Gives the engine the next piece, if it has sent all it has. */
void tensors_feed(struct sim_rank *rank);
/* Verifies the pieces that are done. Returns whether a tensor has finished. */
bool tensors_collect(struct sim_rank *rank);
void tensors_free(struct sim_rank *rank);

/* network.c */
struct sim_node *node_new(struct sim_network *network, size_t ports);

#endif
