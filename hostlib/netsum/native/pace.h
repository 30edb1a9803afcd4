/* How fast a worker sends, and how long it waits: a round-trip estimate and a congestion window. */
#ifndef PACE_H
#define PACE_H

#include "netsum.h"

/* After this many probes for a chunk the tracker is no longer trusted. */
enum { PATIENT_PROBES = 4 };

typedef struct {
    uint64_t grain;             /* the unit of every wait that is not measured */
    uint32_t backlog;
    bool fixed;
    uint64_t rtt, deviation;
    uint64_t bare;              /* the round trip of a chunk that had none ahead of it */
    uint64_t spacings[2];       /* over racks, between the last results that needed no repair */
    uint64_t echo, least_echo;  /* the latest time to the switch and back, and the least */
    uint64_t path;              /* the same time, quick to rise and slow to fall */
    uint32_t window;            /* chunks in flight */
    uint32_t overflow;          /* the window that last met heavy loss; 0 once it is passed */
    uint64_t round_rate;        /* results a second, in the last round */
    uint64_t round_began;
    bool growing;               /* doubles each round until the first sign of congestion */
    bool congested, detoured, gapped;   /* the last round had marks, reducers' results, gaps */
    uint32_t results, marked, reduced, gaps, lost;  /* in this round */
} pace;

pace pace_new(const ns_config *config);
/* came_last: whether this rank's contribution completed the sum. */
void pace_sample(pace *p, uint64_t rtt, bool came_last);
/* The same, for a chunk that was sent with none in flight. */
void pace_sample_bare(pace *p, uint64_t rtt, bool came_last);
/* A result that needed no repair came this long after the one before it. */
void pace_space(pace *p, uint64_t spacing);
/* No stall is shorter than this: results come no faster than the slowest link carries them. */
uint64_t pace_least_stall(const pace *p);
/* A packet took this long to the switch and back, and no result can be quicker. */
void pace_echo(pace *p, uint64_t rtt);
/* Moves the window, which stays at or below limit. A sounding took rtt to the switch and back, and
 * so many results came meanwhile. */
void pace_sounding(pace *p, uint64_t rtt, uint64_t results, uint32_t limit);
/* Cuts the window to limit. One far above it would never look in use, and so never be sounded. */
void pace_limit(pace *p, uint32_t limit);
/* Counts one result, with its header's flags. A round is a window of results.
 * gap: it was probed for, after others overtook it. lost: this rank's own link was the cause. */
void pace_result(pace *p, uint8_t flags, bool gap, bool lost, uint64_t now);
/* A round trip through this rank's queues as they are now. */
uint64_t pace_round_trip(const pace *p);
/* How long a reply may take before it is given up. Doubles with each attempt, up to a bound. */
uint64_t pace_patience(const pace *p, uint32_t attempts);
/* How long an eager run waits for any result. Its own queues have drained by then, so this rests on
 * the bare round trip. It grows with each attempt, until it is the ordinary patience. */
uint64_t pace_silence(const pace *p, uint32_t attempts);
/* The wait before the next probe for a chunk that later results have overtaken. slow: it may
 * simply be on a longer way. */
uint64_t pace_gap_wait(const pace *p, uint32_t probes, bool slow);

#endif
