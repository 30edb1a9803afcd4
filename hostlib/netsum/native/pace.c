/* The window keeps a set number of this rank's packets queued on its own path, as TCP Vegas does.
 * Jobs that keep the same number get the same share of a link. No delay, whatever its cause, takes
 * the window below that number: only marks and loss do. */
#include "pace.h"

#include "wire.h"

enum { FIRST_WINDOW = 32, LEAST_WINDOW = 16 };

/* The packets to keep queued, and those delivered in a short time on top: enough for the link to
 * stay busy while a process waits for a core. A shorter queue fills a gap sooner. */
enum { BACKLOG = 160, GAPPED_PART = 2, MARKED_PART = 5 };

/* In grains. A foreign queue is kept by a flow that answers only loss, and would take whatever is
 * yielded. */
enum { SLACK = 3, FOREIGN_QUEUE = 30, LEAST_PATIENCE = 2, MOST_BACKOFF = 250 };

/* Results further apart than this tell of a pause, which must not delay later repairs for long. */
#define LONGEST_SPACING (250 * MS)

pace pace_new(const ns_config *c)
{
    uint64_t grain = c->grain ? c->grain : MS;
    return (pace){.grain = grain, .backlog = c->backlog ? c->backlog : BACKLOG,
                  .fixed = c->fixed_window,
                  .rtt = 2 * grain, .bare = 2 * grain, .deviation = grain,
                  .echo = NEVER, .least_echo = NEVER,
                  .window = FIRST_WINDOW, .growing = true, .detoured = true};
}

void pace_sample(pace *p, uint64_t rtt, bool came_last)
{
    /* A result waits for the slowest rank, which may be computing, or waiting out its own patience.
     * Were that time counted, each loss would lengthen the wait for the next, without bound. */
    if (!came_last && rtt > p->rtt)
        return;
    rtt = MIN(rtt, 2 * p->rtt + 2 * p->grain);
    uint64_t error = rtt > p->rtt ? rtt - p->rtt : p->rtt - rtt;
    p->deviation = (7 * p->deviation + error) / 8;
    p->rtt = (15 * p->rtt + rtt) / 16;
}

void pace_sample_bare(pace *p, uint64_t rtt, bool came_last)
{
    if (came_last || rtt < p->bare)
        p->bare = (7 * p->bare + MIN(rtt, 2 * p->bare + 2 * p->grain)) / 8;
}

void pace_space(pace *p, uint64_t spacing)
{
    p->spacings[1] = p->spacings[0];
    p->spacings[0] = MIN(spacing, LONGEST_SPACING);
}

uint64_t pace_least_stall(const pace *p)
{
    /* One late result says little, so the one before it must agree. */
    return 4 * MIN(p->spacings[0], p->spacings[1]);
}

void pace_echo(pace *p, uint64_t rtt)
{
    /* One late packet says little, so the echo before it must agree. */
    p->rtt = MAX(p->rtt, MIN(rtt, p->echo));
    p->echo = rtt;
    p->path = MAX(rtt, (3 * p->path + rtt) / 4);
    p->least_echo = MIN(p->least_echo, rtt);
}

static uint64_t delivered_in(const pace *p, uint64_t time)
{
    return p->round_rate * time / (1000 * MS);
}

/* How many packets to keep queued, in a queue that takes this long. */
static uint64_t backlog(const pace *p, uint64_t wait)
{
    uint64_t slack = delivered_in(p, SLACK * p->grain);
    if (wait >= FOREIGN_QUEUE * p->grain)
        return p->backlog + slack;
    if (p->congested)
        return p->backlog / MARKED_PART;
    return p->backlog / (p->gapped ? GAPPED_PART : 1) + slack;
}

void pace_sounding(pace *p, uint64_t rtt, uint64_t results, uint32_t limit)
{
    rtt = MAX(rtt, 1);
    pace_echo(p, rtt);
    uint64_t wait = rtt - p->least_echo, queued = results * wait / rtt;
    uint64_t wanted = backlog(p, wait), window = p->window;
    /* In a foreign queue, loss says nothing of how much this window may hold. */
    if (window > p->overflow || wait >= FOREIGN_QUEUE * p->grain)
        p->overflow = 0;
    p->growing &= 2 * queued < wanted;
    if (p->growing)
        window *= 2;
    else if (queued > wanted)
        window -= MIN((queued - wanted) / 2, window / 4);
    else
        window += MIN((wanted - queued) / 2, p->overflow ? 1 + window / 64 : window / 8);

    /* A rank that is ahead of its peers finds its own queue empty at any window. What it cannot
     * use would leave in one burst after a pause, and its probes would wait behind that. */
    uint64_t useful = wanted + delivered_in(p, (p->detoured ? 3 : 2) * p->least_echo);
    window = MIN(window, MAX(useful, p->window - p->window / 8));
    p->window = (uint32_t)window;
    pace_limit(p, limit);
}

void pace_limit(pace *p, uint32_t limit)
{
    p->window = p->fixed ? limit : MAX(MIN(p->window, limit), LEAST_WINDOW);
}

void pace_result(pace *p, uint8_t flags, bool gap, bool lost, uint64_t now)
{
    p->marked += !!(flags & FLAG_CONGESTED);
    p->reduced += !!(flags & FLAG_REDUCED);
    p->gaps += gap;
    p->lost += lost;
    if (++p->results < p->window)
        return;
    /* One round's results may all be read at once, but no round is shorter than the path. */
    p->round_rate = p->results * (1000 * MS) / MAX(now - p->round_began, pace_round_trip(p) + 1);
    p->round_began = now;
    p->congested = 2 * p->marked > p->results;
    p->detoured = 32 * p->reduced > p->results;
    p->gapped = 100 * p->gaps > p->results;
    /* A link may lose a few packets at any speed. Only heavy loss is taken for a full queue. */
    if (8 * p->lost > p->results && !p->fixed) {
        p->overflow = MAX(p->overflow, p->window);
        p->window = MAX(p->window / 2, LEAST_WINDOW);
        p->growing = false;
    }
    p->results = p->marked = p->reduced = p->gaps = p->lost = 0;
}

uint64_t pace_round_trip(const pace *p)
{
    return MAX(p->rtt, p->path);
}

uint64_t pace_patience(const pace *p, uint32_t attempts)
{
    uint64_t patience = 2 * p->rtt + 4 * p->deviation + LEAST_PATIENCE * p->grain;
    return MAX(patience, MIN(patience << MIN(attempts, 8), MOST_BACKOFF * p->grain));
}

uint64_t pace_silence(const pace *p, uint32_t attempts)
{
    return MIN((2 * p->bare + p->grain) << MIN(attempts / 2, 16), pace_patience(p, attempts));
}

uint64_t pace_gap_wait(const pace *p, uint32_t probes, bool slow)
{
    if (slow || probes > PATIENT_PROBES)
        return pace_patience(p, probes / 2);
    /* The ring stops at a gap, so a gap has only a few round trips to be filled in. The first probe
     * is given the two that a repair takes, since it seldom fails and every rank sends one. */
    return (probes == 1 ? 2 : probes > 0) * pace_round_trip(p) + pace_round_trip(p) / 8 + p->grain;
}
