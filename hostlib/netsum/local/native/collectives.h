/* The collectives, as steps over shared memory. */
#ifndef COLLECTIVES_H
#define COLLECTIVES_H

#include "steps.h"
#include "views.h"

/* ../library.py lists them in the same order. */
typedef enum {
    BARRIER, BROADCAST, ALL_GATHER, GATHER, SCATTER, ALL_TO_ALL,
    ALL_REDUCE, ALL_REDUCE_LIST, REDUCE, REDUCE_SCATTER, KINDS
} collective;

/* Two ranks' counts of bytes that differ, in an all_to_all. */
typedef struct {
    uint64_t sender, receiver, sent, expected;
} dispute;

/* A row is empty on a rank that gives nothing, or takes nothing. One that holds a part for each
 * rank has equally many views for each. bytes is the size of one part. */
status broadcast(call *c, row source, row target, size_t bytes);
status gather(call *c, row source, row target, size_t bytes);
status scatter(call *c, row source, row target, size_t bytes);
status all_to_all(call *c, row source, row target, dispute *found);

/* Views of one type must be together. The target is the source, or has the same types and sizes. */
status reduce(call *c, row source, row target);
/* The target of a sum of floats may be float64. */
status reduce_scatter(call *c, row source, row target);

/* Completes the call's descriptor, which has its kind, op and root. Returns NULL, or what is wrong
 * with the rows. It sorts the views of a list. */
const char *describe(call *c, view *sources, size_t count, row target);
/* Makes a call that has been described. */
status perform(call *c, row source, row target, dispute *found);

#endif
