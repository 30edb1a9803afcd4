/* Inf and NaN in a sum of blocks. They are sent as zeros, and counted in a run of their own. */
#ifndef NON_FINITE_H
#define NON_FINITE_H

#include "state.h"

/* Adds that run to the round's data, if any of the segment's agreed codes has the flag. */
void non_finite_count(ns_queue *q, segment *s);
/* Once it is done, and the rest of the result is written. */
void non_finite_restore(const segment *s);

#endif
