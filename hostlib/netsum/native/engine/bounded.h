/* Bounded loss: a rank whose uplink holds the group up sends empty contributions. */
#ifndef BOUNDED_H
#define BOUNDED_H

#include "state.h"

/* Whether this rank leaves out the next chunk of a run with a tally. Ask once for each chunk. */
bool bounded_leaves_out(ns_engine *e, ns_run *run, uint64_t position);
/* Writes the tally of this rank's own words. */
void bounded_sign(const ns_engine *e, const ns_run *run, uint32_t *words);
/* Decodes the result of a chunk with a tally, and counts who is in it. */
void bounded_deliver(ns_engine *e, const sent_chunk *f, const uint32_t *words);
/* Learns whether leaving out pays. It is given each finished chunk, in order. */
void bounded_observe(ns_engine *e, uint64_t position);

#endif
