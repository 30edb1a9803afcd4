/* The prober, which finds the chunks whose results do not come, and probes for them. */
#ifndef PROBER_H
#define PROBER_H

#include "state.h"

void prober_restart_stall(ns_engine *e, uint64_t now);
/* This chunk's result has come, so earlier ones that have none look lost. */
void prober_overtake(ns_engine *e, uint64_t position, uint64_t now);
void prober_on_held(ns_engine *e, const header *h, uint64_t position, uint64_t now);
void prober_tick(ns_engine *e, uint64_t now);

#endif
