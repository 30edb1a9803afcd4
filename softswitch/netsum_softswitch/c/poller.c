#include "poller.h"

#include <sched.h>

#include "team.h"

/* Polling starts after this many short waits, which is more than a round of heartbeats brings. */
enum { SHORT_US = 200, SHORT_WAITS = 16 };
/* A yield this slow gave the core to a thread that computes, which a sleeper would have preempted.
 * Polling then pauses, for twice as long each time that it fails again soon after. */
enum { SLOW_US = 1000, LONGEST_PAUSE_US = 1000000 };

static void pause_polling(struct ss_poller *poller, u64 now_us) {
    bool soon = now_us < poller->resumes_us + 16 * SLOW_US;
    poller->pause_us = soon ? 2 * poller->pause_us : 4 * SLOW_US;
    if (poller->pause_us > LONGEST_PAUSE_US) poller->pause_us = LONGEST_PAUSE_US;
    poller->resumes_us = now_us + poller->pause_us;
}

int ss_poller_wait(struct ss_poller *poller, int epoll, struct epoll_event *events, int most,
                   bool may_poll) {
    u64 start_us = ss_clock_us(), now_us = start_us;
    bool polls = may_poll && poller->short_waits == SHORT_WAITS && now_us >= poller->resumes_us;
    int count = polls ? epoll_wait(epoll, events, most, 0) : 0;
    while (polls && !count && now_us < start_us + SHORT_US) {
        u64 before_us = now_us;
        sched_yield();
        count = epoll_wait(epoll, events, most, 0);
        now_us = ss_clock_us();
        if (now_us - before_us > SLOW_US) pause_polling(poller, now_us);
    }
    if (count) return count;
    count = epoll_wait(epoll, events, most, -1);
    if (ss_clock_us() - start_us > 2 * SHORT_US)
        poller->short_waits = 0;
    else if (poller->short_waits < SHORT_WAITS)
        poller->short_waits++;
    return count;
}
