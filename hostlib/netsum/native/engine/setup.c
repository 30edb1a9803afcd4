/* The engine's construction: its configuration, its place among the racks, and its memory. */
#include "pool.h"

#include <stdlib.h>

/* Returns false if a rack is empty or too large. */
static bool find_place(ns_engine *e)
{
    const ns_config *c = &e->config;
    node *rack = &e->nodes[0], *racks = &e->nodes[1];
    racks->me = c->racks[c->rank];
    rack->me = c->rank;
    for (uint32_t rank = 0; rank < c->ranks + c->servers; rank++) {
        uint32_t its = c->racks[rank];
        if (its >= NS_MAX_RANKS || e->rack_sizes[its] == NS_MAX_RANKS)
            return false;
        if (rank == c->rank)
            rack->me = e->rack_sizes[its];
        e->rack_sizes[its]++;
        racks->size = MAX(racks->size, its + 1);
    }
    e->top = racks->size > 1;
    rack->size = e->rack_sizes[racks->me] - c->servers;
    return !memchr(e->rack_sizes, 0, racks->size) && !(e->top && c->servers);
}

static bool valid(const ns_config *c)
{
    return c->words >= 2 && c->words <= 16000 && c->ranks >= 1 && c->ranks <= NS_MAX_WORLD &&
           c->servers <= NS_MAX_WORLD - c->ranks && c->rank < c->ranks + c->servers &&
           c->ring >= 1 && c->ring <= 1 << 16 && !(c->ring & (c->ring - 1));
}

static void *allocate(ns_engine *e, size_t count, size_t size)
{
    e->memory += count * size;
    return calloc(count, size);
}

static bool allocate_timers(ns_engine *e, timers *t, size_t count)
{
    t->heap = allocate(e, count, sizeof *t->heap);
    t->places = allocate(e, count, sizeof *t->places);
    t->mask = (uint32_t)count - 1;
    return t->heap && t->places;
}

static bool set_up_node(ns_engine *e, int level, uint64_t now)
{
    node *n = &e->nodes[level];
    size_t span = 2 * (size_t)e->config.ring;
    n->full = first_bits(n->size);
    n->echo_at = now;
    n->sums = allocate(e, span, sizeof *n->sums);
    n->words = allocate(e, span, 4 * (size_t)e->config.words);
    n->peers = allocate(e, peer_count(e, level), sizeof *n->peers);
    return allocate_timers(e, &n->reminders, span) && n->sums && n->words && n->peers;
}

static bool set_up(ns_engine *e, uint64_t now)
{
    size_t ring = e->config.ring, chunk = 4 * (size_t)e->config.words;
    e->outbox_capacity = 4 * e->config.ring + 4 * NS_MAX_RANKS;
    e->weights = allocate(e, 1, chunk);
    e->scratch = allocate(e, 1, chunk);
    e->sent = allocate(e, ring, sizeof(sent_chunk));
    e->results = allocate(e, ring, sizeof(sum));
    e->result_words = allocate(e, ring, chunk);
    e->outbox = allocate(e, e->outbox_capacity, sizeof(outbox_entry));
    return e->weights && e->scratch && e->sent && e->results && e->result_words && e->outbox &&
           allocate_timers(e, &e->probes, ring) && set_up_node(e, 0, now) &&
           (!e->top || set_up_node(e, 1, now));
}

ns_engine *ns_engine_new(const ns_config *config, uint64_t now)
{
    ns_engine *e = valid(config) ? calloc(1, sizeof *e) : NULL;
    if (!e)
        return NULL;
    e->config = *config;
    e->memory = sizeof *e;
    if (!find_place(e) || !set_up(e, now)) {
        ns_engine_free(e);
        return NULL;
    }
    check_weights(e->weights, config->words);
    e->rtt = rtt_new(config);
    e->congestion = congestion_new(config);
    pool_start(e);
    ns_engine_set_window(e, config->window);
    e->stall_at = e->beat_sent_at = NEVER;
    e->beat_at = now;
    return e;
}

static void free_timers(timers *t)
{
    free(t->heap);
    free(t->places);
}

void ns_engine_free(ns_engine *e)
{
    for (node *n = e->nodes; n < e->nodes + 2; n++) {
        free(n->sums);
        free(n->words);
        free(n->peers);
        free_timers(&n->reminders);
    }
    free(e->weights);
    free(e->scratch);
    free(e->sent);
    free(e->results);
    free(e->result_words);
    free(e->outbox);
    free_timers(&e->probes);
    free(e);
}

uint64_t ns_engine_memory(const ns_engine *e)
{
    return e->memory;
}
