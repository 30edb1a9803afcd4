/* The state of a queue of calls. Each file calls only those on the lines below it:
 *
 *   queue.c                        the entry points, and the order of calls
 *   opening                        agrees on the calls to begin
 *   blocks, quarter, exact, copies the methods: what each kind of call sends
 *   owners                         refines a sum whose ranks each see only their own part
 *   non_finite                     carries Inf and NaN beside a sum of floats
 *   codes                          the blocks of such a sum, and their scales
 *   segment, rounds                the stretches of calls in flight, and their runs
 *   budget                         divides a loss bound's budget among the ranks
 *   feedback                       adds a call's feedback to an input, if it leaves no remainder
 *   tensor                         reads and writes the user's arrays */
#ifndef CALLS_STATE_H
#define CALLS_STATE_H

#include <setjmp.h>

#include "../codec/refine.h"

typedef struct segment segment;

/* What happens once a run is done. result is its output. */
typedef void resume_fn(ns_queue *q, segment *s, void *result);

/* A stretch of one call's elements, from its first run to its last. */
struct segment {
    ns_call *call;
    uint64_t first, count;
    uint64_t keep_from, keep_to;    /* those whose result this rank keeps, counted from first */
    bool routed;                    /* only its owner gets each sum */
    const void *values;
    float *feedback;                /* NULL unless it is kept apart from the values */
    void *result;                   /* for the kept elements; NULL if there are none */
    bool copied, staged;            /* values, or result, is a buffer and not the user's memory */

    /* Sums in blocks. */
    ns_run run;
    ns_refinement refinement;
    uint16_t *codes;                /* agreed, for every block */
    uint16_t *flags;                /* the first pass's codes, if a block has an Inf or a NaN */
    uint32_t *non_finite;           /* and then a word for each element of such a block */
    void *remainders;               /* of sums that were 0, while those are summed again */
    uint32_t words;                 /* of the refinement in flight; or for each integer */
    uint32_t before, announced;     /* coarse elements: of earlier owners, and of all */
    resume_fn *after_owners;

    /* Its place in a parcel. */
    resume_fn *resume;
    size_t offset;
    segment *next_in_parcel;

    struct allocation *memory;
    segment *next, **link;
};

typedef struct step {
    ns_run run;
    resume_fn *resume;
    segment *segment;
    bool is_parcel;
    struct step *next;
} step;

typedef struct {
    step *first, *last;
} steps;

/* The small exchanges of a round, which share one run. */
typedef struct {
    char *bytes;
    size_t size, capacity;
    segment *first, *last;
    int32_t layer;
} parcel;

typedef struct {
    char *sent, *received;      /* pages, each with a row for every rank */
    char *rows;                 /* each rank's rows, end to end */
    uint32_t pages, capacity;
    uint32_t next_pages;        /* agreed: those that the calls known to be waiting need */
    bool alone;                 /* nothing else was in flight when it was sent */
    bool more;                  /* agreed: every rank may post another call before these end */
    uint64_t began;
    uint64_t opened_at, busy;   /* when the last lone one ended, or 0, and the time in calls by then */
} opening;

struct ns_queue {
    ns_queue_config config;
    ns_call *_Atomic posted;    /* not yet seen by the queue, the newest first */
    _Atomic uint64_t fences, released;

    ns_call *first, *unopened, *last;
    uint64_t numbered, ended;
    uint32_t quarter_calls;     /* accepted so far, and so alike on every rank */

    steps flight;
    step *unsent;
    steps ahead, data;          /* of the next round: before its parcel, and after it */
    parcel parcel;
    opening opening;
    segment *segments;

    uint16_t offered_pool, agreed_pool;     /* versions: this rank's, and the last that all had */
    uint64_t own_use, total_use;            /* of a loss bound's budget, lately */
    uint64_t now;
    ns_queue_status status;
    bool failed;
    jmp_buf no_memory;
};

/* The life of one kind of call. rows holds what each rank sent in the opening, stride apart. */
typedef struct {
    /* Does all of the call from the ranks' whole tensors, or else as much as read_scales does.
     * A method that never sends them whole has none. */
    bool (*finish)(ns_queue *q, ns_call *call, const char *rows, size_t stride);
    /* The scales of the first segment, if the method has any. write_scales may be given NULL. */
    size_t (*write_scales)(ns_queue *q, ns_call *call, void *out);
    void (*read_scales)(ns_queue *q, ns_call *call, const char *rows, size_t stride);
    /* Begins the next segment, and returns about how many bytes it will send. */
    uint64_t (*begin)(ns_queue *q, ns_call *call);
} method;

/* The bytes of data in a round. The engine holds one to two rounds, and a call's last exchange
 * waits behind one. */
enum { ROUND_BYTES = 1 << 20 };

static inline uint64_t input_bytes(const ns_plan *p)
{
    return p->length * p->type.bytes;
}

#endif
