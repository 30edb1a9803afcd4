/* The reducer, which finishes in software the sums that a switch could not, and answers probes. At
 * the top level its sum is the result. Below that it is a rack's sum, for the delegate to send. */
#ifndef REDUCER_H
#define REDUCER_H

#include "state.h"

void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now);
void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now);
/* This rank owns an awaited chunk, and was sent a receipt: the sum is lost, and it adds another. */
void reducer_gather(ns_engine *e, uint64_t position, uint64_t now);
void reducer_on_fence(ns_engine *e, uint64_t position);
/* The worker has accepted this result. */
void reducer_on_result(ns_engine *e, const header *h, uint64_t position);

#endif
