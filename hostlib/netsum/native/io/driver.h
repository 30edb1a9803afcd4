/* The driver, as the C above it sees it. All but driver_lock need the lock. */
#ifndef DRIVER_H
#define DRIVER_H

#include "../netsum.h"

/* Runs under the lock, on whichever thread does the I/O: after packets are read, and when the
 * engine has stopped. It may submit runs. It returns when to call it again if nothing arrives. */
typedef uint64_t (*advance_fn)(void *context, ns_engine *engine, uint64_t now);
/* What a wait returns, or 0 to go on. Any thread may ask, under the lock. */
typedef int (*outcome_fn)(const void *argument);

ns_engine *driver_lock(ns_driver *d);
void driver_unlock(ns_driver *d);
/* NULL removes the hook. */
void driver_set_hook(ns_driver *d, advance_fn advance, void *context);
/* Does the I/O until there is an outcome, or returns 0 on a signal or a timeout. Of several threads
 * that wait, the first does the I/O for all. A short wait polls before it sleeps. */
int driver_wait(ns_driver *d, outcome_fn outcome, const void *argument, uint64_t timeout,
                bool is_short);
/* Runs the hook and sends. The progress thread goes on after the delay, unless a thread waits. */
void driver_hand_over(ns_driver *d, uint64_t delay);

#endif
