/* A link, which keeps order, takes a fixed time, and may lose frames. A switch on cables keeps its
 * own queues. */
#include "network.h"

#include <stdlib.h>

struct frame *frame_take(struct sim_network *network)
{
    struct frame *frame = network->spare;
    if (frame)
        network->spare = frame->next;
    else if (!(frame = malloc(sizeof *frame + network->frame_room)))
        network->exhausted = true;
    return frame;
}

void frame_give(struct sim_network *network, struct frame *frame)
{
    frame->next = network->spare;
    network->spare = frame;
}

struct sim_link *sim_link_new(struct sim_node *from, u32 from_port, struct sim_node *to,
                              u32 to_port, const struct sim_cable *cable)
{
    struct head *heads = realloc(to->heads, (to->in_count + 2) * sizeof *heads);
    if (!heads)
        return NULL;
    to->heads = heads;
    struct sim_link *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (struct sim_link){.delay = MAX(cable->delay, 1), .lag = cable->lag,
                              .random = cable->seed, .to_port = to_port, .queue = cable->queue,
                              .next_in = to->in};
    sim_link_set_loss(link, cable->loss);
    to->in_count++;
    if (from != to)
        sim_link_set_rate(from->network, link, cable->rate);
    return from->out[from_port] = to->in = link;
}

void sim_link_set_rate(struct sim_network *network, struct sim_link *link, double rate)
{
    link->byte_time = 8e9 / rate;
    u64 quickest = link->delay + (u64)(FRAMING_BYTES * link->byte_time);
    network->lookahead = MIN(network->lookahead, quickest);
}

void sim_link_set_loss(struct sim_link *link, double loss) { link->loss = (u64)(loss * 0x1p53); }

struct sim_link_counts sim_link_counts(const struct sim_link *link) { return link->counts; }

/* SplitMix64. */
static u64 draw(struct sim_link *link)
{
    u64 z = link->random += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return (z ^ z >> 31) >> 11;
}

void link_carry(struct sim_network *network, struct sim_link *link, struct frame *frame, u64 left)
{
    link->counts.frames++;
    link->counts.bytes += frame->length;
    if (link->loss && draw(link) < link->loss) {
        link->counts.lost++;
        frame_give(network, frame);
        return;
    }
    frame->next = NULL;
    frame->arrives = left + link->delay;
    if (link->lag) {
        if (frame->arrives > link->taken_at)
            link->taken_at = frame->arrives + draw(link) % link->lag;
        frame->arrives = link->taken_at;
    }
    *(link->oldest ? &link->newest->next : &link->oldest) = frame;
    link->newest = frame;
}

void link_send(struct sim_network *network, struct sim_link *link, struct frame *frame, u64 now)
{
    double begins = MAX(link->free_at, (double)now);
    if (link->queue && begins - (double)now > (double)link->queue * link->byte_time) {
        link->counts.overflowed++;
        frame_give(network, frame);
        return;
    }
    link->free_at = begins + (double)frame->length * link->byte_time;
    link_carry(network, link, frame, (u64)link->free_at);
}
