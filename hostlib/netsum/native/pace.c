#include "pace.h"

enum { FIRST_WINDOW = 32, LEAST_WINDOW = 16 };
#define LEAST_PATIENCE (2 * MS)
#define MOST_BACKOFF (250 * MS)

pace pace_new(void)
{
    return (pace){.rtt = 2 * MS, .deviation = MS, .echo = NEVER, .window = FIRST_WINDOW,
                  .growing = true};
}

void pace_sample(pace *p, uint64_t rtt, bool came_last)
{
    /* A result waits for the slowest rank, which may be computing, or waiting out its own patience.
     * Were that time counted, each loss would lengthen the wait for the next, without bound. */
    if (!came_last && rtt > p->rtt)
        return;
    rtt = MIN(rtt, 2 * p->rtt + 2 * MS);
    uint64_t error = rtt > p->rtt ? rtt - p->rtt : p->rtt - rtt;
    p->deviation = (7 * p->deviation + error) / 8;
    p->rtt = (15 * p->rtt + rtt) / 16;
}

void pace_echo(pace *p, uint64_t rtt)
{
    /* One late packet says little, so the echo before it must agree. */
    p->rtt = MAX(p->rtt, MIN(rtt, p->echo));
    p->echo = rtt;
}

void pace_result(pace *p, bool marked, bool lost, uint32_t limit)
{
    p->marked += marked;
    p->lost += lost;
    if (++p->results < p->window)
        return;
    /* A chunk is lost if any rank's packet is, so a lossy link looks many times worse than it is.
     * Only heavy loss is taken for an overflowing queue. */
    if (2 * p->marked > p->results || 4 * p->lost > p->results) {
        p->window /= 2;
        p->growing = false;
    } else {
        p->window += p->growing ? p->window : 1 + p->window / 16;
    }
    p->window = MAX(MIN(p->window, limit), LEAST_WINDOW);
    p->results = p->marked = p->lost = 0;
}

uint64_t pace_patience(const pace *p, uint32_t attempts)
{
    uint64_t patience = 2 * p->rtt + 4 * p->deviation + LEAST_PATIENCE;
    return MAX(patience, MIN(patience << MIN(attempts, 8), MOST_BACKOFF));
}
