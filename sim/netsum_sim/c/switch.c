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

static void set_wakeup(struct sim_node *node)
{
    u64 release = node->network->switch_wakeup(node->core);
    node->wakeup = MIN(release, node->waiting ? node->waiting->arrives : NEVER);
}

static void run_frame(struct sim_node *node, u32 port, struct frame *frame)
{
    node->network->switch_process(node->core, port, frame->bytes, frame->length, node->now,
                                  &node->sink);
    frame_give(node->network, frame);
}

static void run_waiting(struct sim_node *node, u64 horizon)
{
    for (struct frame *frame; (frame = node->waiting) && frame->arrives < horizon;) {
        node->waiting = frame->next;
        node->now = MAX(node->now, frame->arrives);
        node->network->switch_work(node->core, frame->came, frame->came, frame->arrives);
        run_frame(node, frame->port, frame);
    }
}

static void hold(struct sim_node *node, u32 port, struct frame *frame, u64 now)
{
    frame->next = NULL;
    frame->port = port;
    frame->came = now;
    frame->arrives = MAX(now, node->waiting ? node->last_waiting->arrives : 0) + node->frame_time;
    *(node->waiting ? &node->last_waiting->next : &node->waiting) = frame;
    node->last_waiting = frame;
}

static void process(struct sim_node *node, u32 port, struct frame *frame)
{
    if (node->frame_time)
        hold(node, port, frame, node->now);
    else
        run_frame(node, port, frame);
}

void switch_receive(struct sim_node *node, u32 port, const struct frame *frame, u64 now)
{
    struct frame *copy;
    if (!node->frame_time) {
        sim_inject(node, port, frame->bytes, frame->length, now);
    } else if ((copy = frame_take(node->network))) {
        memcpy(copy->bytes, frame->bytes, copy->length = frame->length);
        hold(node, port, copy, now);
        set_wakeup(node);
    }
}

void sim_switch_set_frame_time(struct sim_node *node, u64 frame_time)
{
    node->frame_time = frame_time;
}

static void run(struct sim_node *node, u64 horizon)
{
    if (!(node->in && take_arrivals(node, horizon, process)) && node->wakeup >= horizon)
        return;
    run_waiting(node, horizon);
    node->now = MAX(node->now, horizon - 1);
    node->network->switch_release(node->core, node->now, &node->sink);
    set_wakeup(node);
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
    set_wakeup(node);
}

void sim_inject(struct sim_node *node, u32 port, const u8 *frame, size_t length, u64 now)
{
    node->now = MAX(node->now, now);
    node->network->switch_process(node->core, port, frame, length, node->now, &node->sink);
    set_wakeup(node);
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
