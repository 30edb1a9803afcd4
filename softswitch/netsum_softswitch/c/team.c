#include "team.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A wake-up takes as long as dozens of packets, so a thread polls this long before it sleeps. */
enum { POLLING_US = 200 };

u64 ss_clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (u64)now.tv_sec * 1000000 + (u64)now.tv_nsec / 1000;
}

int ss_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    /* The thread inherits this mask, which leaves signals to the threads that handle them. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static void let_pass(struct ss_team *team) {
    team->arrived = 0;
    team->generation++;
    if (team->sleepers) syscall(SYS_futex, &team->generation, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void await(struct ss_team *team, u32 generation) {
    for (u64 until = ss_clock_us() + POLLING_US; ss_clock_us() < until; sched_yield())
        if (team->generation != generation) return;
    team->sleepers++;
    while (team->generation == generation)
        syscall(SYS_futex, &team->generation, FUTEX_WAIT_PRIVATE, generation, NULL);
    team->sleepers--;
}

void ss_team_meet(struct ss_team *team) {
    u32 generation = team->generation;
    if (++team->arrived == team->size)
        let_pass(team);
    else
        await(team, generation);
}

static void *help(void *argument) {
    struct ss_helper *helper = argument;
    struct ss_team *team = helper->team;
    pthread_setname_np(pthread_self(), "softswitch");
    for (ss_team_meet(team); team->work; ss_team_meet(team)) {
        team->work(team->context, (u32)(helper - team->helpers));
        ss_team_meet(team);
    }
    return NULL;
}

int ss_team_start(struct ss_team *team, u32 size) {
    *team = (struct ss_team){.size = size};
    for (team->started = 1; team->started < size; team->started++) {
        struct ss_helper *helper = &team->helpers[team->started];
        helper->team = team;
        int error = ss_thread_start(&helper->thread, help, helper);
        if (error) return error;
    }
    return 0;
}

void ss_team_stop(struct ss_team *team) {
    team->work = NULL;
    team->arrived += team->size - team->started;
    ss_team_meet(team);
    while (team->started > 1) pthread_join(team->helpers[--team->started].thread, NULL);
}

void ss_team_run(struct ss_team *team, ss_work *work, void *context) {
    team->work = work;
    team->context = context;
    ss_team_meet(team);
    work(context, 0);
    ss_team_meet(team);
}
