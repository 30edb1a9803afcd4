/* A rank's real queue of calls, advanced as the library's driver does it. */
#include "network.h"

#include <stdlib.h>

void sim_rank_attach(struct sim_rank *rank, uintptr_t queue) { rank->queue = (ns_queue *)queue; }

bool sim_rank_await(struct sim_rank *rank, uintptr_t call, u64 now)
{
    if (!sim_rank_send(rank, 0, 0, now))
        return false;
    rank->last_tensor->call = (const ns_call *)call;
    return true;
}

void calls_feed(struct sim_rank *rank)
{
    struct sim_network *network = rank->host->network;
    network->queue_offer(rank->queue, network->engine_pool_version(rank->engine));
    for (ns_run *run; (run = network->queue_advance(rank->queue, rank->host->now));)
        network->engine_submit(rank->engine, run);
}

bool calls_collect(struct sim_rank *rank)
{
    u64 before = rank->counts.finished;
    for (struct tensor *t; (t = rank->tensors) && t->call->state != NS_PENDING; free(t)) {
        rank->tensors = t->next;
        rank->counts.finished++;
    }
    return rank->counts.finished > before;
}
