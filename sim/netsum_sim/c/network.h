/* Switches, bridges and hosts on links.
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

enum { FRAMING_BYTES = 42, HEADER_BYTES = 32, ETHERNET_BYTES = 14 };
/* Offsets in a frame. */
enum { TARGET_MAC = 0, SOURCE_MAC = 6, IP_LENGTH = 16, SOURCE_IP = 26, TARGET_IP = 30,
       SOURCE_PORT = 34, TARGET_PORT = 36, UDP_LENGTH = 38 };

struct frame {
    struct frame *next;
    u64 arrives;
    size_t length;
    u64 came;                   /* when and by which port, while it waits in a switch */
    u32 port;
    _Alignas(8) u8 bytes[];
};

struct sim_link {
    struct frame *oldest, *newest;
    double byte_time;
    double free_at;             /* when it has sent all that waits */
    u64 queue, delay, lag, taken_at;
    u64 random, loss;           /* a draw of 53 bits below loss loses the frame */
    u32 to_port;
    struct sim_link_counts counts;
    struct sim_link *next_in;
};

/* The frame at the head of a link, as a node orders them. */
struct head {
    u64 arrives;
    struct sim_link *link;
};

/* Handles the node's events before the horizon. */
typedef void run_fn(struct sim_node *node, u64 horizon);

struct sim_node {
    struct ss_sink sink;        /* first, so that the sink's functions find the node */
    struct sim_network *network;
    struct sim_node *next;
    struct sim_link *in, **out;
    struct head *heads;
    size_t in_count;
    run_fn *run;
    u64 now, wakeup;
    u32 ip;                     /* a host's, or that of the host on a bridge's first port */

    /* A switch. */
    struct ss_core *core;
    struct frame *reserved;
    u64 frame_time;
    struct frame *waiting, *last_waiting; /* each until its `arrives` */
    u32 cpu_port;
    struct frame *packets_in, *last_packet_in;
    struct sim_node *host, *next_on_host;
    struct sim_sockets sockets;

    /* A bridge. */
    u32 ports;

    /* A host. */
    struct sim_rank *ranks;
    struct sim_node *switches;
    u64 queue;
};

struct tensor {
    struct tensor *next;
    u64 words;                  /* those not yet given to the engine */
    int32_t layer_term;
    const ns_call *call;        /* in place of those, if the rank has a queue of calls */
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
    ns_queue *queue;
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
    void (*switch_work)(struct ss_core *, u64, u64, u64);
    void (*engine_submit)(ns_engine *, ns_run *);
    void (*engine_receive)(ns_engine *, const u8 *, size_t, u64);
    size_t (*engine_poll)(ns_engine *, u8 *, u64);
    u64 (*engine_wakeup)(const ns_engine *);
    const ns_switch *(*engine_destination)(const ns_engine *);
    u32 (*engine_pool_version)(const ns_engine *);
    ns_run *(*queue_advance)(ns_queue *, u64);
    void (*queue_offer)(ns_queue *, u32);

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

/* A field of a frame's headers, of so many bytes. */
static inline u64 get(const struct frame *frame, size_t at, size_t bytes)
{
    u64 value = 0;
    while (bytes--)
        value = value << 8 | frame->bytes[at++];
    return value;
}

static inline void put(struct frame *frame, size_t at, size_t bytes, u64 value)
{
    for (; bytes--; value >>= 8)
        frame->bytes[at + bytes] = (u8)value;
}

/* link.c */
struct frame *frame_take(struct sim_network *network);
void frame_give(struct sim_network *network, struct frame *frame);
/* Takes a frame whose last bit has left at this time. */
void link_carry(struct sim_network *network, struct sim_link *link, struct frame *frame, u64 left);
/* Takes a frame that must wait its turn, or is dropped if the queue is full. */
void link_send(struct sim_network *network, struct sim_link *link, struct frame *frame, u64 now);

/* arrivals.c */
typedef void take_fn(struct sim_node *node, u32 port, struct frame *frame);
/* Hands over each frame that arrives before the horizon. Returns whether there was any. */
bool take_arrivals(struct sim_node *node, u64 horizon, take_fn *take);

/* host.c */
void host_send(struct sim_node *host, struct frame *frame, u64 now);

/* switch.c */
/* Runs a copy of a frame, once those before it have had their time. */
void switch_receive(struct sim_node *node, u32 port, const struct frame *frame, u64 now);

/* sockets.c */
/* Gives a frame to the host's switch that has its UDP port. Returns whether one has. */
bool sockets_receive(struct sim_node *host, struct frame *frame);
void sockets_send(struct sim_node *node, u32 port, struct frame *frame);

/* calls.c */
/* Gives the engine the runs that the queue has ready. */
void calls_feed(struct sim_rank *rank);
/* Returns whether a call has ended. */
bool calls_collect(struct sim_rank *rank);

/* tensors.c */
/* Gives the engine the next piece, if it has sent all it has. */
void tensors_feed(struct sim_rank *rank);
/* Verifies the pieces that are done. Returns whether a tensor has finished. */
bool tensors_collect(struct sim_rank *rank);
void tensors_free(struct sim_rank *rank);

/* network.c */
struct sim_node *node_new(struct sim_network *network, size_t ports, run_fn *run);

#endif
