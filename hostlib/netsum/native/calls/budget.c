/* A run's budget goes to the ranks that have lately used theirs, so one slow rank can have most of it.
 *
 * Every rank takes up the same finished runs before it lays out the next, so all know the same total
 * use. A rank's own use is rounded down, and so the allowances never add up to more than the budget. */
#include "budget.h"

/* One part in so many is spread evenly, so that a rank that turns slow can begin to use some. */
enum { EVEN_PART = 8 };
/* Use is counted in fractions of a contribution, and fades by a quarter with each run. */
enum { UNIT = 256, FADING = 4 };

void budget_grant(const ns_queue *q, ns_run *run, double bound)
{
    uint64_t ranks = q->config.ranks, tally = (ranks + 31) / 32;
    if (4 * tally > q->config.words)
        return;
    run->tally = (uint32_t)tally;
    uint64_t budget = (uint64_t)(bound * (double)(ranks * ns_chunks(run, q->config.words)));
    uint64_t even = q->total_use / ((EVEN_PART - 1) * ranks) + 1;
    run->allowance = budget * (q->own_use + even) / (q->total_use + ranks * even);
}

static uint64_t faded(uint64_t use)
{
    return use * (FADING - 1) / FADING;
}

void budget_record(ns_queue *q, const ns_run *run)
{
    q->own_use = faded(q->own_use) + UNIT * run->omitted;
    q->total_use = faded(q->total_use) + UNIT * run->left_out;
}
