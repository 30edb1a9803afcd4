/* The loss estimator, which tells a lossy path from a late peer.
 *
 * Both look like silence. So a rank that stalls sends numbered soundings, which are pings that only
 * count. They wait for no peer, and meet no queue that the rank made, since that has drained. One is
 * lost only once a later one is back, so a slow or stopped switch does not look lossy either. */
#ifndef LOSS_H
#define LOSS_H

#include "../netsum.h"

typedef struct {
    uint32_t remembered;        /* the results still to come before the last loss is forgotten */
    uint32_t share;             /* of recent soundings that were lost */
    uint32_t sent, judged;      /* soundings, of which so many are back or lost */
    uint32_t due;
} loss_estimator;

/* A packet of some chunk is known to have been lost. */
void loss_notice(loss_estimator *l);
void loss_on_result(loss_estimator *l, bool lost);
/* The sounding with this number is back. */
void loss_on_sounding(loss_estimator *l, uint32_t number);
/* How many tries a repair gets before its wait doubles: 2, and more as the loss grows. */
uint32_t loss_patience(const loss_estimator *l);

static inline bool loss_is_recent(const loss_estimator *l)
{
    return l->remembered;
}

/* Whether most repairs fail. */
static inline bool loss_is_heavy(const loss_estimator *l)
{
    return loss_patience(l) >= 5;
}

/* How often one way to repair a chunk is tried before another is: the tracker, or a fetch. */
static inline uint32_t loss_tries(const loss_estimator *l)
{
    return 2 * loss_patience(l);
}

#endif
