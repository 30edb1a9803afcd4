/* Waits for events. Waking a thread costs more than a packet does, so while events come close
 * together it polls for the next one, and yields the core between looks. */
#ifndef SS_POLLER_H
#define SS_POLLER_H

#include <sys/epoll.h>

#include "pipeline.h"

struct ss_poller {
    u32 short_waits; /* in a row */
    u64 resumes_us, pause_us;
};

/* As epoll_wait with no timeout. It sleeps at once unless may_poll. */
int ss_poller_wait(struct ss_poller *poller, int epoll, struct epoll_event *events, int most,
                   bool may_poll);

#endif
