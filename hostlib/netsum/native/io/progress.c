/* The progress thread, which serves every group of a process that no other thread waits for.
 *
 * Heartbeats, reducers and calls in the background thus go on while the user computes, whoever
 * holds the GIL. A driver's lock may be held when this one is taken, and never the reverse. */
#define _GNU_SOURCE
#include "progress.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { NONE = -1, EVENTS = 64 };
/* How often a socket is looked at if the kernel has no room to watch it. */
#define UNWATCHED_INTERVAL MS

typedef struct {
    interest wanted;            /* its events are those that epoll has */
    int socket;
    serve_fn serve;
    void *client;               /* NULL in a free entry */
} entry;

static const entry FREE = {.wanted = {0, NEVER, NEVER}};

struct ns_progress {
    pthread_mutex_t lock;
    pthread_cond_t served;
    pthread_t thread;
    int epoll, timer;
    entry *entries;
    int count, serving;
    uint64_t alarm;             /* the thread looks at its entries again by this time */
    uint64_t rest_until;
    bool closing;
};

uint64_t clock_now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000 * MS + (uint64_t)t.tv_nsec;
}

static void set_alarm(ns_progress *p, uint64_t when)
{
    /* A time of 0 disarms the timer. */
    uint64_t at = when == NEVER ? 0 : MAX(when, 1);
    struct itimerspec value = {.it_value = {(time_t)(at / (1000 * MS)), (long)(at % (1000 * MS))}};
    timerfd_settime(p->timer, TFD_TIMER_ABSTIME, &value, NULL);
    p->alarm = when;
}

static uint64_t due_of(const ns_progress *p, const entry *e)
{
    return MAX(e->wanted.due, MIN(e->wanted.resting_due, p->rest_until));
}

static void advance_due(entry *e, uint64_t due, uint64_t resting_due)
{
    e->wanted.due = MIN(e->wanted.due, due);
    e->wanted.resting_due = MIN(e->wanted.resting_due, resting_due);
}

/* A socket that is left alone is out of the set, so that its packets cost the kernel no callback. */
static void watch(ns_progress *p, int number, uint32_t events)
{
    entry *e = &p->entries[number];
    if (events == e->wanted.events)
        return;
    int change = !events ? EPOLL_CTL_DEL : e->wanted.events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {events, {.fd = number}};
    if (epoll_ctl(p->epoll, change, e->socket, &event)) {
        uint64_t soon = clock_now() + UNWATCHED_INTERVAL;
        advance_due(e, soon, soon);
    } else {
        e->wanted.events = events;
    }
}

static void serve_entry(ns_progress *p, int number)
{
    entry e = p->entries[number];
    /* What is scheduled during the turn stands. */
    p->entries[number].wanted.due = p->entries[number].wanted.resting_due = NEVER;
    p->serving = number;
    pthread_mutex_unlock(&p->lock);
    interest wanted = e.serve(e.client);
    pthread_mutex_lock(&p->lock);
    p->serving = NONE;
    advance_due(&p->entries[number], wanted.due, wanted.resting_due);
    watch(p, number, wanted.events);
    pthread_cond_broadcast(&p->served);
}

/* Sleeps until an entry is due, and marks those whose sockets are ready as due. */
static void await_work(ns_progress *p)
{
    uint64_t next = NEVER, now = clock_now();
    for (int i = 0; i < p->count; i++)
        next = MIN(next, due_of(p, &p->entries[i]));
    if (next > now && (next < p->alarm || p->alarm <= now))
        set_alarm(p, next);
    struct epoll_event ready[EVENTS];
    pthread_mutex_unlock(&p->lock);
    int count = epoll_wait(p->epoll, ready, EVENTS, next > now ? -1 : 0);
    pthread_mutex_lock(&p->lock);
    for (int i = 0; i < count; i++)
        if (ready[i].data.fd != NONE && p->entries[ready[i].data.fd].client)
            advance_due(&p->entries[ready[i].data.fd], 0, 0);
}

static void *make_progress(void *argument)
{
    ns_progress *p = argument;
    pthread_mutex_lock(&p->lock);
    while (!p->closing) {
        await_work(p);
        uint64_t now = clock_now();
        for (int i = 0; i < p->count; i++)
            if (due_of(p, &p->entries[i]) <= now)
                serve_entry(p, i);
    }
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

static void release(ns_progress *p)
{
    if (p->epoll >= 0)
        close(p->epoll);
    if (p->timer >= 0)
        close(p->timer);
    pthread_cond_destroy(&p->served);
    pthread_mutex_destroy(&p->lock);
    free(p->entries);
    free(p);
}

ns_progress *ns_progress_new(void)
{
    ns_progress *p = malloc(sizeof *p);
    if (!p)
        return NULL;
    *p = (ns_progress){.epoll = epoll_create1(EPOLL_CLOEXEC), .serving = NONE, .alarm = NEVER,
                       .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->served, NULL);

    /* The thread takes no signals: they must interrupt a thread that waits. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct epoll_event alarm = {EPOLLIN, {.fd = NONE}};
    bool started = !epoll_ctl(p->epoll, EPOLL_CTL_ADD, p->timer, &alarm) &&
                   !pthread_create(&p->thread, NULL, make_progress, p);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started)
        release(p);
    return started ? p : NULL;
}

void ns_progress_free(ns_progress *p)
{
    pthread_mutex_lock(&p->lock);
    p->closing = true;
    set_alarm(p, 0);
    pthread_mutex_unlock(&p->lock);
    pthread_join(p->thread, NULL);
    release(p);
}

void ns_progress_allow_rest(ns_progress *p, uint64_t duration)
{
    pthread_mutex_lock(&p->lock);
    p->rest_until = clock_now() + duration;
    if (p->rest_until < p->alarm)
        set_alarm(p, p->rest_until);
    pthread_mutex_unlock(&p->lock);
}

static int free_entry(ns_progress *p)
{
    for (int i = 0; i < p->count; i++)
        if (!p->entries[i].client)
            return i;
    entry *more = realloc(p->entries, (size_t)(p->count + 1) * sizeof *more);
    if (!more)
        return NONE;
    p->entries = more;
    return p->count++;
}

int progress_add(ns_progress *p, int socket, serve_fn serve, void *client)
{
    pthread_mutex_lock(&p->lock);
    int number = free_entry(p);
    if (number != NONE) {
        p->entries[number] = (entry){.socket = socket, .serve = serve, .client = client};
        set_alarm(p, 0);
    }
    pthread_mutex_unlock(&p->lock);
    return number;
}

void progress_schedule(ns_progress *p, int number, uint64_t due)
{
    pthread_mutex_lock(&p->lock);
    advance_due(&p->entries[number], due, due);
    if (due < p->alarm)
        set_alarm(p, due);
    pthread_mutex_unlock(&p->lock);
}

void progress_remove(ns_progress *p, int number)
{
    pthread_mutex_lock(&p->lock);
    while (p->serving == number)
        pthread_cond_wait(&p->served, &p->lock);
    watch(p, number, 0);
    p->entries[number] = FREE;
    pthread_mutex_unlock(&p->lock);
}
