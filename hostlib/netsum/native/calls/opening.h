/* The opening: the exchange in which ranks agree on the calls to begin. README.md has its rules. */
#ifndef OPENING_H
#define OPENING_H

#include "state.h"

/* Sends one by itself, if a call is ready. Nothing else may be in flight. */
void opening_send_alone(ns_queue *q);
/* Adds one to the next round, if all ranks have agreed that they should. */
void opening_add_to_round(ns_queue *q);
void opening_free(ns_queue *q);

#endif
