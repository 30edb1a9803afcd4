/* The budget of a loss bound, which the ranks divide with no exchange of their own. */
#ifndef BUDGET_H
#define BUDGET_H

#include "state.h"

/* Gives a run of known length its tally, and this rank's allowance. */
void budget_grant(const ns_queue *q, ns_run *run, double bound);
/* A run with a tally is done. */
void budget_record(ns_queue *q, const ns_run *run);

#endif
