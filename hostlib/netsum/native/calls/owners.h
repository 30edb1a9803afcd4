/* Refinement where each sum reaches only its owner. The owners say how many of their sums are coarse,
 * and then which, so that every rank lists the elements that it would have if it had seen them all. */
#ifndef OWNERS_H
#define OWNERS_H

#include "state.h"

/* For a segment whose blocks are done. resume is called once its list is whole. */
void owners_announce(ns_queue *q, segment *s, resume_fn *resume);

#endif
