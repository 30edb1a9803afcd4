/* The progress thread, as its drivers see it. It serves each when its socket or its timer is ready. */
#ifndef PROGRESS_H
#define PROGRESS_H

#include "../netsum.h"

/* When a client is to be served next. */
typedef struct {
    uint32_t events;            /* of its socket, as epoll names them; 0 leaves the socket alone */
    uint64_t due;
    uint64_t resting_due;       /* stands for due while resting is allowed */
} interest;

/* Runs on the progress thread, which holds no lock meanwhile. */
typedef interest (*serve_fn)(void *client);

uint64_t clock_now(void);
/* Returns the client's number, or -1 for want of memory. It is first served at once. */
int progress_add(ns_progress *p, int socket, serve_fn serve, void *client);
/* Has the client served by this time. */
void progress_schedule(ns_progress *p, int number, uint64_t due);
/* Once this returns the client is not being served, and never is again. */
void progress_remove(ns_progress *p, int number);

#endif
