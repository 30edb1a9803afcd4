/* A switch: gives the real core the frames of all its links, in the order they arrive. */
#include "network.h"

static u8 *reserve(struct ss_sink *sink, u32 port, size_t size)
{
    struct sim_node *node = (struct sim_node *)sink;
    if (port >= SS_PORTS || (!node->out[port] && port != node->cpu_port))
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
    struct sim_link *link = node->out[port];
    u64 left = sink->leaves_ns + (u64)((double)length * link->byte_time);
    link_carry(node->network, link, node->reserved, left);
}

struct sim_node *sim_switch_new(struct sim_network *network, uintptr_t core, u32 cpu_port)
{
    struct sim_node *node = node_new(network, SS_PORTS);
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

/* Puts a head in its place in a binary heap, at this index or below. */
static void sink_head(struct head *heads, size_t count, size_t at, struct head head)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heads[child + 1].arrives < heads[child].arrives;
        if (head.arrives < heads[child].arrives)
            break;
        heads[at] = heads[child];
    }
    heads[at] = head;
}

static bool is_due(const struct sim_link *link, u64 horizon)
{
    return link->oldest && link->oldest->arrives < horizon;
}

void switch_run(struct sim_node *node, u64 horizon)
{
    struct sim_network *network = node->network;
    struct head *heads = node->heads;
    size_t count = 0;
    for (struct sim_link *link = node->in; link; link = link->next_in)
        if (is_due(link, horizon))
            heads[count++] = (struct head){link->oldest->arrives, link};
    if (!count && node->wakeup >= horizon)
        return;
    for (size_t at = count / 2; at--;)
        sink_head(heads, count, at, heads[at]);

    while (count) {
        struct sim_link *link = heads[0].link;
        struct frame *frame = link->oldest;
        link->oldest = frame->next;
        if (is_due(link, horizon)) {
            frame_prefetch(link->oldest);
            sink_head(heads, count, 0, (struct head){link->oldest->arrives, link});
        } else if (--count) {
            sink_head(heads, count, 0, heads[count]);
        }
        node->now = MAX(node->now, frame->arrives);
        network->switch_process(node->core, link->to_port, frame->bytes, frame->length, node->now,
                                &node->sink);
        frame_give(network, frame);
    }
    node->now = MAX(node->now, horizon - 1);
    network->switch_release(node->core, node->now, &node->sink);
    node->wakeup = network->switch_wakeup(node->core);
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
