/* The worker, which sends each chunk once and takes in results. */
#ifndef WORKER_H
#define WORKER_H

#include "state.h"

/* Each writes a packet and returns its size. This one gives 0 if no chunk may be sent yet. */
size_t worker_send_next(ns_engine *e, uint8_t *packet, uint64_t now);
size_t worker_write_contribution(ns_engine *e, uint64_t position, uint8_t *packet);
/* This rank's words for a chunk that it awaits or has a receipt for, past the slot. */
size_t worker_write_partial(ns_engine *e, uint64_t position, uint8_t target, uint8_t *packet);
size_t worker_write_result(ns_engine *e, uint64_t position, int level, uint8_t target,
                           uint8_t *packet);

/* Returns whether it accepted the result. */
bool worker_on_result(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                      uint64_t now);
/* Keeps a result for slower peers, and decodes it into its run. */
void worker_accept(ns_engine *e, uint64_t position, sum result, const uint32_t *words, uint64_t now);
void worker_on_ask(ns_engine *e, const header *h, uint64_t position);

#endif
