/* A host: real engines and switches that share one link, and take no time to compute. */
#include "network.h"

#include <stdlib.h>

enum { LINK, LOOPBACK, PORTS };
enum { KIND = FRAMING_BYTES + 1, KIND_PARTIAL = 2 };

struct sim_rank *sim_rank_new(struct sim_node *host, uintptr_t engine, const u8 *framing,
                              const struct sim_pattern *pattern, u64 now)
{
    struct sim_rank *rank = malloc(sizeof *rank);
    if (!rank)
        return NULL;
    *rank = (struct sim_rank){.host = host, .next = host->ranks, .engine = (ns_engine *)engine,
                              .pattern = pattern ? *pattern : (struct sim_pattern){0}};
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

void host_send(struct sim_node *host, struct frame *frame, u64 now)
{
    if (get(frame, TARGET_IP, 4) == host->ip)
        link_carry(host->network, host->out[LOOPBACK], frame, now);
    else
        link_send(host->network, host->out[LINK], frame, now);
}

static void frame_packet(const struct sim_rank *rank, struct frame *frame, size_t size)
{
    frame->length = FRAMING_BYTES + size;
    memcpy(frame->bytes, rank->framing, FRAMING_BYTES);
    put(frame, IP_LENGTH, 2, frame->length - ETHERNET_BYTES);
    put(frame, UDP_LENGTH, 2, size + 8);
    const ns_switch *to = rank->host->network->engine_destination(rank->engine);
    if (to->udp_port) {
        put(frame, TARGET_IP, 4, to->ip);
        put(frame, TARGET_PORT, 2, to->udp_port);
    }
}

/* Sends what the engine has, as a blocking socket would take it. */
static void serve(struct sim_rank *rank)
{
    struct sim_node *host = rank->host;
    struct sim_network *network = host->network;
    struct sim_link *link = host->out[LINK];
    double now = (double)host->now, longest_wait = (double)host->queue * link->byte_time;
    if (rank->queue)
        calls_feed(rank);
    for (struct frame *frame; link->free_at - now < longest_wait && (frame = frame_take(network));) {
        if (!rank->queue)
            tensors_feed(rank);
        size_t size = network->engine_poll(rank->engine, frame->bytes + FRAMING_BYTES, host->now);
        if (!size) {
            frame_give(network, frame);
            rank->wakeup = MAX(network->engine_wakeup(rank->engine), host->now + 1);
            return;
        }
        frame_packet(rank, frame, size);
        host_send(host, frame, host->now);
    }
    rank->wakeup = (u64)MAX(link->free_at - longest_wait / 2, now) + 1;
}

static void receive(struct sim_node *host, struct sim_link *link)
{
    struct frame *frame = link->oldest;
    if ((link->oldest = frame->next))
        frame_prefetch(frame->next);
    bool for_ranks = frame->length >= FRAMING_BYTES + HEADER_BYTES && !sockets_receive(host, frame);
    struct sim_rank *rank = for_ranks ? host->ranks : NULL;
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

static u64 next_arrival(const struct sim_link *link)
{
    return link && link->oldest ? link->oldest->arrives : NEVER;
}

static void run(struct sim_node *host, u64 horizon)
{
    struct sim_network *network = host->network;
    while (!network->exhausted) {
        struct sim_link *link = host->in;
        if (next_arrival(link->next_in) < next_arrival(link))
            link = link->next_in;
        u64 arrival = next_arrival(link);
        if (MIN(arrival, host->wakeup) >= horizon)
            return;
        host->now = MAX(host->now, MIN(arrival, host->wakeup));
        if (arrival <= host->now)
            receive(host, link);

        bool finished = false;
        host->wakeup = NEVER;
        for (struct sim_rank *rank = host->ranks; rank; rank = rank->next) {
            if (rank->wakeup <= host->now) {
                serve(rank);
                if (rank->queue ? calls_collect(rank) : tensors_collect(rank)) {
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

struct sim_node *sim_host_new(struct sim_network *network, u32 ip, u64 queue)
{
    struct sim_node *host = node_new(network, PORTS, run);
    if (host) {
        host->ip = ip;
        host->queue = queue;
    }
    return host;
}
