/* The filter of the loss estimator, and the patience that follows from it. */
#include "loss.h"

/* A path that loses less than one chunk in so many can afford a long wait for it. */
enum { MEMORY = 1 << 16 };
/* The share is in parts of ALL. It follows about SPAN soundings, and fades over FADE clean results. */
enum { ALL = 1 << 14, SPAN = 16, FADE = 128, MAX_PATIENCE = 100 };

void loss_notice(loss_estimator *l)
{
    l->remembered = MEMORY;
}

void loss_on_result(loss_estimator *l, bool lost)
{
    if (lost) {
        loss_notice(l);
    } else if (l->remembered) {
        l->remembered--;
        l->share = l->share * (FADE - 1) / FADE;
    }
}

void loss_on_sounding(loss_estimator *l, uint32_t number)
{
    uint32_t lost = number - l->judged;
    if (lost >= l->sent - l->judged)
        return;
    for (lost = MIN(lost, SPAN); lost; lost--)
        l->share += (ALL - l->share) / SPAN;
    l->share -= l->share / SPAN;
    l->judged = number + 1;
}

/* A repair crosses up to three times as many links as a sounding. If its wait doubled sooner than the chance of
 * still failing halves, its mean time would have no bound. */
uint32_t loss_patience(const loss_estimator *l)
{
    uint64_t all = ALL, back = ALL - l->share;
    return (uint32_t)MIN(2 * all * all * all / (back * back * back), MAX_PATIENCE);
}
