/* A group's shared memory, and one rank's hold on it. ../README.md has the design. */
#ifndef GROUP_H
#define GROUP_H

#include <stdalign.h>
#include <stdatomic.h>

#include "../../native/common.h"

enum { MOST_RANKS = 256, LINE = 64, POST_BYTES = 96, NOTE_BYTES = 512 };
#define US UINT64_C(1000)

/* How a call ends. ../library.py lists them in the same order. Those from DIED on end the group. */
typedef enum {
    DONE, MISMATCH, UNEVEN, DROPPED, DECLINED, BUSY, REENTERED, CLOSED,
    DIED, GONE, LATE, INTERRUPTED, RELAYED
} status;

typedef struct {
    uint64_t words[MOST_RANKS / 64];
} rank_set;

/* What the ranks' calls must agree on. */
typedef struct {
    uint64_t length; /* bytes, or a digest of a list's types and lengths */
    uint32_t dtype;  /* or the length of a list */
    uint8_t kind, op, root;
    bool quarter; /* The sum is exact here, but between hosts such calls would differ. */
} descriptor;

/* A rank's arrival at a step. A few bytes of data ride in the same cache line. */
typedef struct {
    alignas(2 * LINE) _Atomic uint32_t step;
    _Atomic int32_t processor;
    descriptor call;
    alignas(32) char data[POST_BYTES];
} post;

/* A futex, which costs its ringer no system call unless somebody sleeps. */
typedef struct {
    alignas(LINE) _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
} bell;

typedef struct {
    bell mail;
    _Atomic bool left;
    _Atomic uint32_t failure; /* a status, which is set once */
    rank_set blamed;
    char note[NOTE_BYTES]; /* the error, if the failure is RELAYED, or else why it left */
    _Atomic uint64_t filled, drained; /* the cells that have passed through its inbox */
} member;

/* Messages from one rank to another are numbered from 1. */
typedef struct {
    alignas(LINE) _Atomic uint64_t offered;
    _Atomic uint64_t noted, granted;
    int64_t tag;
    uint64_t bytes;
} channel;

typedef struct {
    bell steps;
    alignas(LINE) _Atomic uint32_t witness; /* 1 + the first rank to fail */
    alignas(LINE) _Atomic uint32_t roll_calls; /* how often a waiter has looked for deaths */
} header;

/* What a waiter has learnt of whether staying awake pays. */
typedef struct {
    uint64_t awake, no_yield_until;
} patience;

typedef struct {
    int rank, ranks, file;
    bool crowded; /* the ranks outnumber the processors */
    size_t bytes, slot_bytes;
    header *header; /* the start of the mapping, or NULL once that is released */
    post *posts;    /* by parity, then rank, as are the slots */
    member *members;
    channel *channels; /* by receiver, then sender */
    char *slots, *inboxes;
    uint32_t step, roll_calls; /* the second is the header's, as this rank last saw it */
    patience patience;
    uint64_t balance_at;
} group;

static inline void add_rank(rank_set *set, int rank)
{
    set->words[rank / 64] |= UINT64_C(1) << rank % 64;
}

static inline bool has_rank(const rank_set *set, int rank)
{
    return set->words[rank / 64] >> rank % 64 & 1;
}

static inline post *post_at(const group *g, uint32_t step, int rank)
{
    return g->posts + (step & 1) * (uint32_t)g->ranks + rank;
}

static inline bool has_failed(const group *g) { return atomic_load(&g->header->witness); }

static inline bool has_left(const group *g, int rank)
{
    return atomic_load(&g->members[rank].left);
}

size_t group_bytes(int ranks);
/* Maps the file, and marks this rank alive until its process closes that file. Returns an errno. */
int group_open(group *g, int file, int rank, int ranks);
void group_release(group *g);

void group_leave(group *g);
/* Ends the group, unless it has ended. Returns the status of the first failure. */
status group_fail(group *g, status why, const rank_set *blamed);
/* The same, for one rank. */
status group_blame(group *g, status why, int rank);
status group_failure(const group *g);
/* Whether a rank's process has ended without its leaving. It costs a system call. */
bool group_died(const group *g, int rank);

#endif
