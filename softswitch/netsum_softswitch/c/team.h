/* Threads that run one function together, and meet at barriers. */
#ifndef SS_TEAM_H
#define SS_TEAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "core.h"

typedef void ss_work(void *context, u32 thread);

/* Thread 0 is whoever calls ss_team_run. The others are its helpers. */
struct ss_team {
    u32 size, started;
    ss_work *work; /* NULL tells the helpers to end */
    void *context;
    struct ss_helper {
        struct ss_team *team;
        pthread_t thread;
    } helpers[SS_THREADS];
    _Alignas(64) _Atomic u32 arrived, generation, sleepers;
};

/* Starts a thread that takes no signals. This and the next give 0 or an errno. */
int ss_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
/* Stop the team even if this fails. */
int ss_team_start(struct ss_team *team, u32 size);
void ss_team_stop(struct ss_team *team);
/* Returns when every thread has done the work. */
void ss_team_run(struct ss_team *team, ss_work *work, void *context);
/* Within the work. Waits for every thread, and then sees all that they wrote. */
void ss_team_meet(struct ss_team *team);

u64 ss_clock_us(void);

#endif
