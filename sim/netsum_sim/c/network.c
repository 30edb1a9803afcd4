/* The network: its nodes, and the loop that advances them. */
#include "network.h"

#include <stdlib.h>

/* The deparser asks for its longest output on top of what the parser left. */
static size_t frame_room(u32 words) { return 2 * (FRAMING_BYTES + HEADER_BYTES + 4 * words) + 64; }

struct sim_network *sim_network_new(const struct sim_calls *calls, u32 words)
{
    struct sim_network *network = calloc(1, sizeof *network);
    if (!network)
        return NULL;
#define BIND(name) network->name = (__typeof__(network->name))calls->name;
    BIND(switch_process) BIND(switch_release) BIND(switch_wakeup) BIND(switch_work)
    BIND(engine_submit) BIND(engine_receive) BIND(engine_poll) BIND(engine_wakeup)
    BIND(engine_destination) BIND(engine_pool_version) BIND(queue_advance) BIND(queue_offer)
    network->lookahead = NEVER;
    network->frame_room = frame_room(words);
    return network;
}

struct sim_node *node_new(struct sim_network *network, size_t ports, run_fn *run)
{
    struct sim_node *node = calloc(1, sizeof *node);
    if (!node || !(node->out = calloc(ports, sizeof *node->out))) {
        free(node);
        return NULL;
    }
    node->network = network;
    node->run = run;
    node->wakeup = NEVER;
    node->next = network->nodes;
    return network->nodes = node;
}

static void free_frames(struct frame *frame)
{
    for (struct frame *next; frame; frame = next) {
        next = frame->next;
        free(frame);
    }
}

void sim_network_free(struct sim_network *network)
{
    for (struct sim_node *node; (node = network->nodes); free(node)) {
        network->nodes = node->next;
        while (node->ranks)
            sim_rank_free(node->ranks);
        for (struct sim_link *link; (link = node->in); free(link)) {
            node->in = link->next_in;
            free_frames(link->oldest);
        }
        free_frames(node->packets_in);
        free_frames(node->waiting);
        free(node->heads);
        free(node->out);
    }
    free_frames(network->spare);
    free(network);
}

static u64 earliest_event(const struct sim_network *network)
{
    u64 earliest = NEVER;
    for (const struct sim_node *node = network->nodes; node; node = node->next) {
        earliest = MIN(earliest, node->wakeup);
        for (const struct sim_link *link = node->in; link; link = link->next_in)
            if (link->oldest)
                earliest = MIN(earliest, link->oldest->arrives);
    }
    return earliest;
}

int sim_advance(struct sim_network *network, u64 until)
{
    while (!network->finished && !network->exhausted) {
        u64 earliest = earliest_event(network);
        if (earliest >= until)
            break;
        u64 horizon = earliest + MIN(network->lookahead, until - earliest);
        for (struct sim_node *node = network->nodes; node; node = node->next)
            node->run(node, horizon);
    }
    return network->exhausted ? -1 : network->finished_count;
}

struct sim_rank *sim_take_finished(struct sim_network *network)
{
    struct sim_rank *rank = network->finished;
    network->finished = rank->next_finished;
    network->finished_count--;
    return rank;
}
