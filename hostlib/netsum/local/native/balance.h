/* Evens out the ranks over the processors, when they outnumber them.
 *
 * Every step takes as long as the fullest processor does. The kernel is slow to move a rank from
 * there, since ranks that take turns every few microseconds all seem to have warm caches. */
#ifndef BALANCE_H
#define BALANCE_H

#include "group.h"

/* May move the calling thread, whose affinity stays as it is. The last step must be complete. */
void balance(group *g, uint64_t time);

#endif
