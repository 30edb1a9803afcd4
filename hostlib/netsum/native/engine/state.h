/* The engine's state, which its roles share. Each role has a header of its own, and includes and
 * calls only those on the lines below it:
 *
 *   engine.c, setup.c      the entry points
 *   transmit               turns the outbox into packets
 *   reducer                finishes the sums that a switch could not
 *   failover               finds a silent switch, and moves its chunks
 *   worker, delegate       send this rank's chunks, and its rack's sums
 *   prober, heartbeats     find lost chunks, and say that this rank is alive
 *   bounded, peers         decide what a loss bound leaves out, and who is gone
 *   outbox, packets        queue the packets to send, and check them
 *   sums                   holds the open sums, and says whose they are
 *   roots, pool            know each chunk's owner or source, and its switch
 *   congestion, rtt, loss  set the window and the waits, from what they measure
 *
 * The baselines folder holds what only other systems' designs need: ATP's and DSA's.
 *
 * A position counts chunks from 0 and never wraps; seq = first_seq + position. */
#ifndef STATE_H
#define STATE_H

#include "../codec/wire.h"
#include "congestion.h"
#include "gauge.h"
#include "rtt.h"
#include "timers.h"

/* A chunk that this rank has sent. Its words are encoded again if they must be resent: the input
 * is intact until the chunk's own result overwrites it. */
typedef struct {
    ns_run *run;
    uint64_t chunk;             /* its number in the run */
    uint64_t sent_at;
    uint64_t overtaken_at;      /* 0 until a later chunk's result comes */
    uint64_t tallied_at;        /* when its result came, if it has a tally, and otherwise 0 */
    uint32_t probes;
    uint8_t op, layer;
    uint8_t route, root;        /* FLAG_OWNED, FLAG_SOURCED or 0, and the rank that it speaks of */
    uint8_t fetches, held_at;   /* tries left for a result that a reducer holds, and its level */
    uint8_t path;
    bool empty;                 /* it is left out under a loss bound, however often it is sent */
    bool resent;
    bool unseen;                /* the switch said that it never came */
    bool rerouted;              /* it was sent to another switch first */
    bool alone;                 /* no chunk was in flight when it was sent */
    bool slower_queue;          /* what overtook it may have had a faster queue */
} sent_chunk;

/* A sum and its words: a result that the worker keeps, or one that a reducer is building. */
typedef struct {
    uint64_t after;             /* its position + 1; 0 if there is none */
    uint64_t quiet_until;       /* probes before this time cause no packet */
    uint32_t bitmap;
    uint32_t waiting;           /* reducer: members whose probes are unanswered */
    uint16_t last_rank;
    uint8_t op, flags, layer;
    uint8_t route, root;        /* a result's, as in sent_chunk */
    bool receipt;               /* the words are this rank's own, for an owner that lost the sum */
    bool asked;                 /* delegate: the top reducer wants it directly */
    bool published;             /* a result that may still wait in this rank's uplink */
    bool via_spine;             /* a result that this rank published, and its rack may yet get */
} sum;

/* A packet to send. It is built when its turn comes, from the state at that time. */
typedef struct {
    uint64_t position;
    uint8_t kind, level, target, flags;
} outbox_entry;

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
    timers reminders;           /* baselines only */
    peer *peers;
    uint64_t echo_at;           /* when its own heartbeat last came back */
} node;

/* A ping: a heartbeat to this rank alone, sent among the chunks once a round. It meets their queues
 * and waits for no peer, so its delay tells congestion from a rank that is late. */
typedef struct {
    uint64_t position, results; /* next, and the count of results, when it was sent */
    uint64_t sent_at;
    bool outstanding;
} ping;

/* A burst: the chunks that a rank sends at once when none is in flight. They wait for no peer, so a
 * ping behind them times the rank's own link, however slow the others are. */
typedef struct {
    uint64_t began, bytes;
    uint32_t bytes_on[NS_MAX_SWITCHES + 1];     /* by path */
    uint8_t layer, path;
} burst;

/* A hail is a ping that only asks whether a switch is there. So many without an answer make it
 * silent. */
#define HAIL_EVERY (100 * MS)
enum { SILENT_HAILS = 10 };

/* The way to one switch. Packets keep their order on a path, but not between paths. */
typedef struct {
    ns_switch to;               /* its id is 0 if the entry is free */
    uint64_t overtaken;         /* no gap before it, on this path, is left without a probe time */
    uint64_t newest;            /* the last chunk that was sent on it */
    uint32_t in_flight, lanes;
    ping ping;
    uint64_t chunks, pings, ping_time, least_ping;
    uint64_t lost, lost_in_runs, bursts, burst_rates, burst_bytes;
    uint64_t hailed_at;
    uint64_t avoid_until;       /* by the last AVOID */
    uint32_t unanswered;        /* hails, since it was last heard */
    bool heard;                 /* since the last hail was due */
    bool avoided;
} path;

enum { NO_PATH = NS_MAX_SWITCHES, HELD_POOLS = 3 };

typedef struct {
    uint8_t destination;        /* the path of the packet that was written last */
    uint8_t beat_path;          /* that of the last heartbeat, until it has come back */
    uint32_t loaded;            /* the paths that have lanes */
    uint32_t beats[2], notices, pings, bursts;  /* each takes the paths in turn */
    uint64_t watch_at;
    uint64_t hails_due, notices_due[2];     /* sets of paths */
    uint8_t lanes[NS_POOL_LANES];
    path paths[NO_PATH + 1];    /* to the latest pool's switches. The last is always free */
    ns_pool agreed, held[HELD_POOLS];       /* the latest first */
} pool;

/* Under a loss bound, a rank chooses what to leave out among so many chunks at a time. It also
 * judges whether that pays after so many results. */
enum { BATCH = 128 };

/* Results, and the time from the result of the chunk before each, which may have come later. */
typedef struct {
    int64_t count, time;
} waits;

typedef struct {
    bool chosen[BATCH];
    waits full, empty;          /* by what this rank had sent. They fade with each verdict */
    int64_t came_last;          /* of the full ones */
    uint32_t new_results, new_empty;    /* since the last verdict */
    uint64_t previous_at;       /* when the last chunk's result came, or 0 if it tells nothing */
    uint32_t confidence;        /* that leaving out pays. At 0 nothing is left out */
    uint32_t pause, next_pause; /* the verdicts until the next trial, and what they last began at */
    int64_t pace;               /* the time between results when the last trial failed */
} omission;

struct ns_engine {
    uint8_t top;                /* the level whose sums are results: 0 on a star */
    node nodes[2];
    uint32_t *weights, *scratch;
    uint64_t memory;

    /* Worker. Every result before base is in; chunks before next are sent; before end, submitted. */
    uint64_t base, next, end;
    uint32_t in_flight;
    ns_run *sending, *last;
    sent_chunk *sent;           /* ring entries, as are results */
    sum *results;
    uint32_t *result_words;
    timers probes;              /* for the chunks that look lost */
    uint64_t result_at, stall_at;   /* when the last result came, and when to probe if none does */
    uint64_t stalled_at;        /* when it last probed for that reason */
    uint64_t sounded_at;
    uint32_t stalls;
    rtt_estimator rtt;
    loss_estimator loss;
    congestion congestion;
    gauge gauge;
    uint64_t pinged;            /* next, when the last ping was sent */
    burst burst, timed_burst;   /* the one being sent, and the one whose ping is out; or no bytes */
    uint64_t last_lost;         /* the chunk that was last found lost on this rank's own way */
    uint64_t burst_at;          /* no other is timed sooner */
    uint32_t lags[LANES][2];    /* how long each lane's last two results trailed later ones */

    outbox_entry *outbox;
    uint32_t outbox_capacity, outbox_first, outbox_count;

    uint8_t state, blame_rack;
    uint16_t witness;
    uint32_t blame;
    uint64_t beat_at;
    uint64_t progress_at;       /* the next heartbeat's time, if a chunk is sent before it */
    uint64_t beat_sent_at;      /* NEVER once it has come back */
    uint8_t timed_path;         /* the path that it took */
    uint32_t servers_due;       /* baselines only: the servers still due a copy of the heartbeat */
    uint32_t rack_beats;
    bool reporter;              /* it was reporting for its rack when it stopped */
    bool rack_beat_due;

    ns_corruption corruption;
    uint32_t suspect;           /* the rank whose packet last failed its check */

    ns_config config;
    pool pool;
    ns_counters counters;
    omission omission;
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

/* A node's members, and its servers. */
static inline uint32_t peer_count(const ns_engine *e, int level)
{
    return e->nodes[level].size + e->config.servers;
}

static inline size_t ring_index(const ns_engine *e, uint64_t position)
{
    return position & (e->config.ring - 1);
}

static inline sent_chunk *sent_chunk_of(const ns_engine *e, uint64_t position)
{
    return &e->sent[ring_index(e, position)];
}

static inline bool holds_result(const ns_engine *e, uint64_t position)
{
    return e->results[ring_index(e, position)].after == position + 1;
}

static inline bool holds_receipt(const ns_engine *e, uint64_t position)
{
    return holds_result(e, position) && e->results[ring_index(e, position)].receipt;
}

static inline bool awaits_result(const ns_engine *e, uint64_t position)
{
    return e->state == STATE_RUNNING && position >= e->base && position < e->next &&
           !holds_result(e, position);
}

static inline bool is_overtaken(const ns_engine *e, uint64_t position)
{
    return position < e->pool.paths[sent_chunk_of(e, position)->path].overtaken;
}

static inline bool is_silent_path(const path *p)
{
    return p->unanswered >= SILENT_HAILS;
}

static inline void hear_path(path *p)
{
    p->heard = true;
    p->unanswered = 0;
}

/* Some switch owes an answer. A rank with only one has nowhere else to go. */
static inline void watch_paths(ns_engine *e, uint64_t now)
{
    if (e->pool.held[0].count > 1)
        e->pool.watch_at = MIN(e->pool.watch_at, now + HAIL_EVERY);
}

/* How long it is since this rank's own heartbeats last came back, at the level that is worse. */
static inline uint64_t switch_silence(const ns_engine *e, uint64_t now)
{
    return now - MIN(e->nodes[0].echo_at, e->nodes[e->top].echo_at);
}

#endif
