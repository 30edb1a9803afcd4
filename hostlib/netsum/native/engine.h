/* The engine's state, shared by its roles: worker, reducer, delegate, and watcher of its peers.
 *
 * A position counts chunks from 0 and never wraps; seq = first_seq + position. */
#ifndef ENGINE_H
#define ENGINE_H

#include "netsum.h"

/* Calls between the roles are made for every packet, and so go by no table of symbols. */
#pragma GCC visibility push(hidden)

#include "pace.h"
#include "timers.h"
#include "wire.h"

/* A chunk that this rank has sent. Its words are encoded again if they must be resent: the input
 * is intact until the chunk's own result overwrites it. */
typedef struct {
    ns_run *run;
    uint64_t chunk;             /* its number in the run */
    uint64_t sent_at;
    uint64_t overtaken_at;      /* 0 until a later chunk's result comes */
    uint32_t probes;
    uint8_t op, layer;
    uint8_t marks;              /* FLAG_DROPPABLE and FLAG_SMALL */
    uint8_t fetches, held_at;   /* tries left for a result that a reducer holds, and its level */
    bool resent;
    bool alone;                 /* no chunk was in flight when it was sent */
    bool outranked;             /* what overtook it may have had a faster queue */
} flight;

/* A sum and its words: a result that the worker keeps, or one that a reducer is building. */
typedef struct {
    uint64_t after;             /* its position + 1; 0 if there is none */
    uint64_t quiet_until;       /* probes before this time cause no packet */
    uint32_t bitmap;
    uint32_t waiting;           /* reducer: members whose probes are unanswered */
    uint16_t last_rank;
    uint8_t op, flags, layer;
    bool asked;                 /* delegate: the top reducer wants it directly */
    bool climbing;              /* a result that this rank published, and its rack may yet get */
    bool flushed;               /* bounded loss: the slot has had its chance to add to it */
} sum;

/* A packet to send. It is built when its turn comes, from the state at that time. */
typedef struct {
    uint64_t position;
    uint8_t kind, level, target, flags;
} note;

/* What heartbeats say of a member: a rank, or a whole rack. */
typedef struct {
    uint64_t base, next;        /* it needs no result before base, and has sent all before next */
    uint64_t limit;             /* once stopped: it finishes no chunk from here on */
    uint32_t blame, missed;
    uint32_t ended;             /* its ranks whose processes were said to end since it was heard */
    uint32_t dead, late;        /* a rack's dead ranks, and its silent or else its slowest */
    bool stalled;               /* a rack's late ranks are silent */
    uint16_t witness;
    uint8_t state, blame_rack;
} peer;

/* A switch's members, which its bitmaps count: ranks at level 0, and racks at level 1. */
typedef struct {
    uint32_t size, me, full;
    /* A peer can be a ring ahead of this rank's next, so there are two rings of sums. */
    sum *sums;
    uint32_t *words;
    timers reminders;
    peer *peers;
    uint64_t echo_at;           /* when its own heartbeat last came back */
} node;

/* A heartbeat to this rank alone, sent among the chunks once a round. It meets the queues that they
 * meet and waits for no peer, so its delay tells congestion from a rank that is late. */
typedef struct {
    uint64_t position, results; /* next, and the count of results, when it was sent */
    uint64_t sent_at;
    bool out;
} sounding;

/* Bounded loss, by member of the top node. */
typedef struct {
    uint64_t all_seen;          /* after the last droppable chunk whose result had everyone */
    uint64_t seen[NS_MAX_RANKS];
    uint8_t streak[NS_MAX_RANKS];   /* this reducer's decisions in a row that left it out */
} attendance;

struct ns_engine {
    uint8_t top;                /* the level whose sums are results: 0 on a star */
    node nodes[2];
    uint32_t *weights, *scratch;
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
    uint64_t result_at, stall_at;   /* when the last result came, and when to probe if none does */
    uint32_t stalls;
    pace pace;
    sounding sounding;
    uint32_t lags[LANES][2];    /* how long each lane's last two results trailed later ones */

    note *notes;
    uint32_t note_capacity, note_first, note_count;

    uint8_t state, blame_rack;
    uint16_t witness;
    uint32_t blame;
    uint64_t beat_at;
    uint64_t news_at;           /* the next heartbeat's time, if a chunk is sent before it */
    uint64_t beat_sent_at;      /* NEVER once it has come back */
    uint32_t unicasts;          /* the servers still due a copy of the heartbeat */
    uint32_t rack_beats;
    bool speaker, rack_beat_due;

    /* Since the last result: bad checks, the heartbeats that came back after new ones, and the
     * rank whose packet the latest was. */
    uint32_t corrupt, corrupt_at_beat, corrupt_beats, suspect;

    ns_config config;
    ns_counters counters;
    attendance attendance;
    uint8_t rack_sizes[NS_MAX_RANKS];
};

static inline uint32_t bit(uint32_t member)
{
    return UINT32_C(1) << member;
}

static inline uint32_t first_bits(uint32_t count)
{
    return UINT32_MAX >> (32 - count);
}

static inline uint8_t lowest(uint32_t members)
{
    return (uint8_t)__builtin_ctz(members);
}

static inline uint32_t seq_of(const ns_engine *e, uint64_t position)
{
    return e->config.first_seq + (uint32_t)position;
}

/* The position nearest to base that has this seq. Negative before the group's first chunk. */
static inline int64_t position_of(const ns_engine *e, uint32_t seq)
{
    return (int64_t)e->base + (int32_t)(seq - seq_of(e, e->base));
}

/* Over racks, the reducer at level 0 is the rack's delegate, which the leaf finds by lane. At level
 * 1 it is a rack, whose delegate does the work. */
static inline uint8_t reducer_of(const ns_engine *e, int level, uint64_t position)
{
    uint32_t seq = seq_of(e, position), size = e->nodes[level].size;
    if (e->top)
        return (uint8_t)((level ? mix(seq) : seq % LANES) % size);
    return (uint8_t)(e->config.servers ? size + seq % e->config.servers : seq % size);
}

static inline bool reduces(const ns_engine *e, int level, uint64_t position)
{
    return reducer_of(e, 0, position) == e->nodes[0].me &&
           (!level || reducer_of(e, 1, position) == e->nodes[1].me);
}

/* A server sends no chunks, so its base is only what it knows of the slowest worker's. */
static inline bool is_server(const ns_engine *e)
{
    return e->config.rank >= e->config.ranks;
}

/* A node's members, and its servers. */
static inline uint32_t peer_count(const ns_engine *e, int level)
{
    return e->nodes[level].size + e->config.servers;
}

static inline size_t ring_index(const ns_engine *e, uint64_t position)
{
    return position & (e->config.ring - 1);
}

static inline flight *flight_of(const ns_engine *e, uint64_t position)
{
    return &e->flights[ring_index(e, position)];
}

static inline sum *sum_of(const ns_engine *e, int level, uint64_t position)
{
    return &e->nodes[level].sums[position & (2 * (uint64_t)e->config.ring - 1)];
}

static inline uint32_t *sum_words(const ns_engine *e, int level, const sum *s)
{
    return e->nodes[level].words + (size_t)(s - e->nodes[level].sums) * e->config.words;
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

#include "roles.h"

#pragma GCC visibility pop

#endif
