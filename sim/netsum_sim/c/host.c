/* A host: real engines that share one link, and take no time to compute. */
#include "network.h"

#include <stdlib.h>

enum { IP_LENGTH = 16, SOURCE_PORT = 34, TARGET_PORT = 36, UDP_LENGTH = 38, ETHERNET_BYTES = 14 };
enum { KIND = FRAMING_BYTES + 1, KIND_PARTIAL = 2 };

struct sim_node *sim_host_new(struct sim_network *network, u64 queue)
{
    struct sim_node *host = node_new(network, 1);
    if (host)
        host->queue = queue;
    return host;
}

struct sim_rank *sim_rank_new(struct sim_node *host, uintptr_t engine, const u8 *framing,
                              const struct sim_pattern *pattern, u64 now)
{
    struct sim_rank *rank = malloc(sizeof *rank);
    if (!rank)
        return NULL;
    *rank = (struct sim_rank){.host = host, .next = host->ranks, .engine = (ns_engine *)engine,
                              .pattern = *pattern};
    memcpy(rank->framing, framing, FRAMING_BYTES);
    sim_rank_wake(rank, now);
    return host->ranks = rank;
}

void sim_rank_free(struct sim_rank *rank)
{
    struct sim_rank **at = &rank->host->ranks;
    while (*at != rank)
        at = &(*at)->next;
    *at = rank->next;
    tensors_free(rank);
    free(rank);
}

void sim_rank_wake(struct sim_rank *rank, u64 now)
{
    rank->wakeup = MAX(now, rank->host->now);
    rank->host->wakeup = MIN(rank->host->wakeup, rank->wakeup);
}

struct sim_rank_counts sim_rank_counts(const struct sim_rank *rank) { return rank->counts; }

static void put16(u8 *at, size_t value)
{
    at[0] = (u8)(value >> 8);
    at[1] = (u8)value;
}

/* Sends what the engine has, as a blocking socket would take it. */
static void serve(struct sim_rank *rank)
{
    struct sim_node *host = rank->host;
    struct sim_network *network = host->network;
    struct sim_link *link = host->out[0];
    double now = (double)host->now, longest_wait = (double)host->queue * link->byte_time;
    for (struct frame *frame; host->free_at - now < longest_wait && (frame = frame_take(network));) {
        tensors_feed(rank);
        size_t size = network->engine_poll(rank->engine, frame->bytes + FRAMING_BYTES, host->now);
        if (!size) {
            frame_give(network, frame);
            rank->wakeup = MAX(network->engine_wakeup(rank->engine), host->now + 1);
            return;
        }
        frame->length = FRAMING_BYTES + size;
        memcpy(frame->bytes, rank->framing, FRAMING_BYTES);
        put16(frame->bytes + IP_LENGTH, frame->length - ETHERNET_BYTES);
        put16(frame->bytes + UDP_LENGTH, size + 8);
        host->free_at = MAX(host->free_at, now) + (double)frame->length * link->byte_time;
        link_carry(network, link, frame, (u64)host->free_at);
    }
    rank->wakeup = (u64)MAX(host->free_at - longest_wait / 2, now) + 1;
}

static void receive(struct sim_node *host)
{
    struct frame *frame = host->in->oldest;
    if ((host->in->oldest = frame->next))
        frame_prefetch(frame->next);
    struct sim_rank *rank = frame->length >= FRAMING_BYTES + HEADER_BYTES ? host->ranks : NULL;
    while (rank && memcmp(rank->framing + SOURCE_PORT, frame->bytes + TARGET_PORT, 2))
        rank = rank->next;
    if (rank) {
        rank->counts.partials += frame->bytes[KIND] == KIND_PARTIAL;
        host->network->engine_receive(rank->engine, frame->bytes + FRAMING_BYTES,
                                      frame->length - FRAMING_BYTES, host->now);
        rank->wakeup = host->now;
    }
    frame_give(host->network, frame);
}

void host_run(struct sim_node *host, u64 horizon)
{
    struct sim_network *network = host->network;
    while (!network->exhausted) {
        u64 arrival = host->in->oldest ? host->in->oldest->arrives : NEVER;
        if (MIN(arrival, host->wakeup) >= horizon)
            return;
        host->now = MAX(host->now, MIN(arrival, host->wakeup));
        if (arrival <= host->now)
            receive(host);

        bool finished = false;
        host->wakeup = NEVER;
        for (struct sim_rank *rank = host->ranks; rank; rank = rank->next) {
            if (rank->wakeup <= host->now) {
                serve(rank);
                if (tensors_collect(rank)) {
                    finished = true;
                    rank->counts.finished_at = host->now;
                    rank->next_finished = network->finished;
                    network->finished = rank;
                    network->finished_count++;
                }
            }
            host->wakeup = MIN(host->wakeup, rank->wakeup);
        }
        if (finished)
            return;
    }
}
