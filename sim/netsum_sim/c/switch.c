/* A switch: the real core, with cables or with a host's sockets for its ports. */
#include "network.h"

static bool has_port(const struct sim_node *node, u32 port)
{
    return node->host ? port - 1 < node->sockets.count : port < SS_PORTS && node->out[port];
}

static u8 *reserve(struct ss_sink *sink, u32 port, size_t size)
{
    struct sim_node *node = (struct sim_node *)sink;
    if (!has_port(node, port) && port != node->cpu_port)
        return NULL;
    node->network->exhausted |= size > node->network->frame_room;
    node->reserved = node->network->exhausted ? NULL : frame_take(node->network);
    return node->reserved ? node->reserved->bytes : NULL;
}

static void commit(struct ss_sink *sink, u32 port, ptrdiff_t length)
{
    struct sim_node *node = (struct sim_node *)sink;
    if (length < 0) {
        frame_give(node->network, node->reserved);
        return;
    }
    node->reserved->length = (size_t)length;
    if (port == node->cpu_port) {
        node->reserved->next = NULL;
        *(node->packets_in ? &node->last_packet_in->next : &node->packets_in) = node->reserved;
        node->last_packet_in = node->reserved;
        return;
    }
    if (node->host) {
        sockets_send(node, port, node->reserved);
        return;
    }
    struct sim_link *link = node->out[port];
    u64 left = sink->leaves_ns + (u64)((double)length * link->byte_time);
    link_carry(node->network, link, node->reserved, left);
}

static void process(struct sim_node *node, u32 port, struct frame *frame)
{
    node->network->switch_process(node->core, port, frame->bytes, frame->length, node->now,
                                  &node->sink);
    frame_give(node->network, frame);
}

static void run(struct sim_node *node, u64 horizon)
{
    if (!(node->in && take_arrivals(node, horizon, process)) && node->wakeup >= horizon)
        return;
    node->now = MAX(node->now, horizon - 1);
    node->network->switch_release(node->core, node->now, &node->sink);
    node->wakeup = node->network->switch_wakeup(node->core);
}

struct sim_node *sim_switch_new(struct sim_network *network, uintptr_t core, u32 cpu_port)
{
    struct sim_node *node = node_new(network, SS_PORTS, run);
    if (node) {
        node->sink = (struct ss_sink){.reserve = reserve, .commit = commit};
        node->core = (struct ss_core *)core;
        node->cpu_port = cpu_port;
    }
    return node;
}

void sim_switch_restart(struct sim_node *node, uintptr_t core)
{
    node->core = (struct ss_core *)core;
    node->wakeup = NEVER;
}

void sim_inject(struct sim_node *node, u32 port, const u8 *frame, size_t length, u64 now)
{
    node->now = MAX(node->now, now);
    node->network->switch_process(node->core, port, frame, length, node->now, &node->sink);
    node->wakeup = node->network->switch_wakeup(node->core);
}

size_t sim_take_packet_in(struct sim_node *node, u8 *bytes, size_t room)
{
    struct frame *frame = node->packets_in;
    if (!frame)
        return 0;
    node->packets_in = frame->next;
    size_t length = MIN(frame->length, room);
    memcpy(bytes, frame->bytes, length);
    frame_give(node->network, frame);
    return length;
}
