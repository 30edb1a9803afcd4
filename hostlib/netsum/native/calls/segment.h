/* Segments: each holds the memory for one stretch of a call, so none grows with the tensor. */
#ifndef SEGMENT_H
#define SEGMENT_H

#include "state.h"

/* For at most count elements from first on. The call does not end before the segment does. */
segment *segment_new(ns_queue *q, ns_call *call, uint64_t first, uint64_t count);
/* The same, for the call's next elements. */
segment *segment_next(ns_queue *q, ns_call *call, uint64_t count);
/* Memory that lasts as long as the segment. */
void *segment_allocate(ns_queue *q, segment *s, size_t size);
/* Set values and result. Each is the user's own memory if it can be. The values take in the call's
 * feedback, if it has any. */
void segment_read(ns_queue *q, segment *s);
void segment_place_result(ns_queue *q, segment *s);
/* Sets values to the input alone, and feedback, which the caller must write back. */
void segment_read_apart(ns_queue *q, segment *s);
/* Names the owners of a run of the segment, in which an element takes this many positions. */
void segment_route(const segment *s, ns_run *run, uint64_t positions);
/* Stores a staged result, zeroes feedback that was taken in, and frees the segment. */
void segment_finish(ns_queue *q, segment *s);
void segment_free(ns_queue *q, segment *s);

/* The elements whose result this rank keeps. */
ns_extent kept_elements(const ns_queue *q, const ns_plan *p);

#endif
