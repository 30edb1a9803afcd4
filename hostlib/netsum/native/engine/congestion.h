/* Congestion control: the window of chunks that a worker keeps in flight. */
#ifndef CONGESTION_H
#define CONGESTION_H

#include "rtt.h"

typedef struct {
    uint32_t backlog;           /* the packets to keep queued, on all paths together */
    uint32_t least_backlog;     /* the same, if there is one path */
    uint32_t wary_rounds;       /* for so many more, after a gap, it keeps only the latter */
    uint32_t cwnd, min_cwnd;    /* in chunks */
    uint32_t loss_cwnd;         /* the window that last met heavy loss; 0 once it is passed */
    uint64_t delivery_rate;     /* results a second, in the last round */
    uint64_t round_began;
    bool slow_start;            /* cwnd doubles each round until the first sign of congestion */
    bool congested, detoured, gapped;   /* the last round had marks, reducers' results, gaps */
    uint32_t results, marked, reduced, gaps, lost;  /* in this round */
} congestion;

congestion congestion_new(const ns_config *config);
/* The chunks are striped over so many paths. */
void congestion_set_paths(congestion *c, uint32_t paths, uint32_t stripe);
/* Moves the window, which stays at or below limit. The estimator has just timed a ping, on a path
 * that takes least when it is idle, and so many results came while that was under way. */
void congestion_on_ping(congestion *c, const rtt_estimator *r, uint64_t least, uint64_t results,
                        uint32_t limit);
/* Counts one result, with its header's flags. A round is a window of results.
 * gap: it was probed for, after others overtook it. lost: this rank's own link was the cause. */
void congestion_on_result(congestion *c, const rtt_estimator *r, uint8_t flags, bool gap, bool lost,
                          uint64_t now);
/* Whether the window is so small that loss is not taken for a queue of its own making. */
bool congestion_has_yielded(const congestion *c);
/* Cuts the window to limit. One far above it would never look in use, and so never send a ping. */
void congestion_clamp(congestion *c, uint32_t limit);

#endif
