/* A call is a series of steps. In each, every rank fills its slot, waits for the others to have
 * filled theirs, and reads them. Slots alternate, so a step needs just that one barrier. Until
 * the next step, a rank may also write to the part of another's slot that it alone reads. */
#ifndef STEPS_H
#define STEPS_H

#include "group.h"
#include "views.h"

typedef struct call {
    group *group;
    descriptor descriptor;
    row feedback; /* empty, or what a reduction adds to its source */
    uint64_t deadline;
    /* Called at least once a SLICE, with the ranks that it has been waiting for and for how long.
     * It returns false to cut the call short. */
    bool (*attend)(struct call *c, const rank_set *missing, uint64_t waited);
    uint64_t attend_at;
    bool agreed; /* the first step has shown that every rank makes this call */
} call;

/* A rank's slot at a step, for this many bytes. */
static inline char *slot_at(const group *g, uint32_t step, int rank, size_t bytes)
{
    if (bytes <= POST_BYTES)
        return post_at(g, step, rank)->data;
    return g->slots + ((step & 1) * (size_t)g->ranks + (size_t)rank) * g->slot_bytes;
}

/* What this rank fills before the next step, and what a rank filled before the last. */
static inline char *outgoing(const group *g, size_t bytes)
{
    return slot_at(g, g->step + 1, g->rank, bytes);
}

static inline const char *incoming(const group *g, int rank, size_t bytes)
{
    return slot_at(g, g->step, rank, bytes);
}

/* A call's first step ends in MISMATCH on every rank or on none. */
status step(call *c);

#endif
