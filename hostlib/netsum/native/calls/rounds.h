/* Rounds of runs. A round is a few runs that go ahead, a parcel, and then data. The next is made when
 * the parcel returns, which is just as its data begins to, so the engine always has chunks to send. */
#ifndef ROUNDS_H
#define ROUNDS_H

#include "state.h"

/* Like realloc, but it leaves the queue by no_memory instead of failing. */
void *reallocate(ns_queue *q, void *memory, size_t size);

/* Appends a copy of the run to q->ahead or q->data. resume may be NULL. */
void rounds_add(ns_queue *q, steps *list, const ns_run *run, segment *s, resume_fn *resume);
/* A complete sum of these bytes, in place, with the call's layer. */
ns_run rounds_raw(const ns_call *call, void *bytes, uint64_t size);
/* Zeroed bytes of the next parcel, to be filled at once. resume gets their sum. */
void *rounds_exchange(ns_queue *q, segment *s, size_t size, resume_fn *resume);
bool rounds_has_next(const ns_queue *q);
/* Puts the runs that go ahead in flight, with no round behind them. */
void rounds_send_ahead(ns_queue *q);
void rounds_send(ns_queue *q);
/* Takes up the oldest run in flight, which is done. Returns whether the next round is due. */
bool rounds_resume(ns_queue *q);
void rounds_free(ns_queue *q);

#endif
