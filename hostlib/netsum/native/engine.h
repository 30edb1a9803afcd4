/* The engine's state, shared by its roles: worker, reducer, and watcher of its peers.
 *
 * A position counts chunks from 0 and never wraps; seq = first_seq + position. */
#ifndef ENGINE_H
#define ENGINE_H

#include "pace.h"
#include "timers.h"
#include "wire.h"

/* A chunk that this rank has sent. Its words are encoded again if they must be resent: the input
 * is intact until the chunk's own result overwrites it. */
typedef struct {
    ns_run *run;
    uint64_t chunk;             /* its number in the run */
    uint64_t sent_at;
    uint32_t probes;
    bool resent;
} flight;

/* A sum and its words: a result that the worker keeps, or one that the reducer is building. */
typedef struct {
    uint64_t after;             /* its position + 1; 0 if there is none */
    uint32_t bitmap;
    uint8_t op, flags, last_rank;
    uint32_t waiting;           /* reducer: ranks whose probes are unanswered */
    uint64_t quiet_until;       /* probes before this time cause no packet */
} sum;

/* A packet to send. It is built when its turn comes, from the state at that time. */
typedef struct {
    uint64_t position;
    uint8_t kind, target, flags;
} note;

typedef struct {
    uint64_t base, next;        /* from its heartbeats */
    uint32_t blame, missed;
    uint8_t state;
} peer;

/* A heartbeat to this rank alone, sent among the chunks once a round. It meets the queues that they
 * meet and waits for no peer, so its delay tells congestion from a rank that is late. */
typedef struct {
    uint64_t position, results; /* next, and the count of results, when it was sent */
    uint64_t sent_at;
    bool out;
} sounding;

struct ns_engine {
    ns_config config;
    uint32_t full;
    uint32_t *weights, *scratch;
    ns_counters counters;
    uint64_t memory;

    /* Worker. Every result before base is in; chunks before next are sent; before end, submitted.
     * No gap before overtaken is left without a probe time. */
    uint64_t base, overtaken, next, end;
    uint32_t in_flight;
    ns_run *sending, *last;
    flight *flights;            /* ring entries, as are results */
    sum *results;
    uint32_t *result_words;
    timers probes;              /* for the chunks that look lost */
    uint64_t stall_at;
    uint32_t stalls, corrupt;
    pace pace;
    sounding sounding;

    /* Reducer. A peer can be a ring ahead of this rank's next, so there are two rings of sums. */
    sum *sums;
    uint32_t *sum_words;
    timers reminders;

    note *notes;
    uint32_t note_capacity, note_first, note_count;

    peer peers[NS_MAX_RANKS];
    uint8_t state, witness;
    uint32_t blame;
    uint64_t beat_at, echo_at;
    uint64_t news_at;           /* the next heartbeat's time, if a chunk is sent before it */
    uint32_t unicasts;          /* the ranks still due a copy of the heartbeat */
    uint64_t beat_sent_at;      /* NEVER once it has come back */
};

static inline uint32_t seq_of(const ns_engine *e, uint64_t position)
{
    return e->config.first_seq + (uint32_t)position;
}

/* The position nearest to base that has this seq. Negative before the group's first chunk. */
static inline int64_t position_of(const ns_engine *e, uint32_t seq)
{
    return (int64_t)e->base + (int32_t)(seq - seq_of(e, e->base));
}

static inline uint8_t reducer_of(const ns_engine *e, uint64_t position)
{
    const ns_config *c = &e->config;
    uint32_t seq = seq_of(e, position);
    return (uint8_t)(c->servers ? c->ranks + seq % c->servers : seq % c->ranks);
}

/* A server sends no chunks, so its base is only what it knows of the slowest worker's. */
static inline bool is_server(const ns_engine *e)
{
    return e->config.rank >= e->config.ranks;
}

static inline uint32_t members(const ns_engine *e)
{
    return e->config.ranks + e->config.servers;
}

static inline size_t ring_index(const ns_engine *e, uint64_t position)
{
    return position & (e->config.ring - 1);
}

static inline bool holds_result(const ns_engine *e, uint64_t position)
{
    return e->results[ring_index(e, position)].after == position + 1;
}

static inline bool awaits_result(const ns_engine *e, uint64_t position)
{
    return e->state == STATE_RUNNING && position >= e->base && position < e->next &&
           !holds_result(e, position);
}

static inline bool wants_result(const ns_engine *e, uint64_t position)
{
    if (is_server(e))
        return e->results[ring_index(e, position)].after <= position;
    return awaits_result(e, position);
}

/* engine.c */
header engine_header(const ns_engine *e, uint8_t kind, uint8_t target, uint64_t position);
void engine_note(ns_engine *e, note n);
/* Writes a packet with its check. words is NULL for none. */
size_t engine_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet);
/* Reads a packet's words, and says whether its check holds. payload is NULL for none. */
bool engine_read(ns_engine *e, const header *h, const uint8_t *payload, uint32_t *words);

/* worker.c */
size_t worker_send_next(ns_engine *e, uint8_t *packet, uint64_t now);
size_t worker_write_contribution(ns_engine *e, uint64_t position, bool direct, uint8_t *packet);
size_t worker_write_result(ns_engine *e, uint64_t position, uint8_t target, uint8_t *packet);
void worker_on_result(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                      uint64_t now);
void worker_accept(ns_engine *e, uint64_t position, sum result, const uint32_t *words, uint64_t now);
void worker_on_ask(ns_engine *e, const header *h, uint64_t position);
void worker_tick(ns_engine *e, uint64_t now);

/* reducer.c */
void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now);
void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now);
void reducer_on_result(ns_engine *e, uint64_t position);
void reducer_tick(ns_engine *e, uint64_t now);

/* peers.c */
size_t peers_write_heartbeat(ns_engine *e, uint8_t *packet, uint64_t now);
size_t peers_write_unicast(ns_engine *e, uint8_t *packet);
size_t peers_write_sounding(ns_engine *e, uint8_t *packet, uint64_t now);
void peers_on_heartbeat(ns_engine *e, const header *h, uint64_t now);
/* Stops the engine if a submitted chunk needs a peer that is gone. */
void peers_judge(ns_engine *e);
/* The peers not known to have sent this chunk. */
uint32_t peers_behind(const ns_engine *e, uint64_t position);

#endif
