/* The driver, which runs one group's engine in real time.
 *
 * A thread that waits for a run does the I/O itself, so a collective costs no hand-over between
 * threads, and groups do not wait for each other. The process's progress thread takes over when
 * nobody has waited for a moment. */
#define _GNU_SOURCE
#include "driver.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../engine/state.h"
#include "progress.h"
#include "udp.h"

#define HAND_OVER (3 * MS)

/* Waking a thread costs more than a round trip on a fast path, so the wait for a short run polls
 * at first, and yields the core between looks. */
#define POLLING (MS / 4)
/* With more ranks to a core than this, the turns spent looking cost more than the wake-ups. */
enum { POLLERS_A_CORE = 2 };
/* A yield that takes this long gave the core to a thread that computes, which a sleeper would have
 * preempted. Polling then backs off. */
#define SLOW_YIELD MS
#define MAX_BACKOFF (1000 * MS)

/* The last heartbeat has no retry, so it is sent several times, and through every switch. */
enum { FINAL_HEARTBEATS = 4 };

/* A group that has had no call for REST_AFTER rests: it sends a heartbeat when it hears one, and
 * otherwise three times in the 30 s after which Linux lets a NAT forget it. News of a peer's end
 * wakes it, for as many heartbeats as it takes to find that peer silent. */
#define REST_AFTER (1300 * MS)
#define RESTING_BEAT (9000 * MS)
/* It answers at once if its heartbeat is due this soon, so that it misses none of a waiting peer's.
 * An answer that waited for its time would set off others, round the group and for ever. */
#define EARLY_ANSWER (50 * MS)

/* A thread in driver_wait. */
typedef struct waiter {
    outcome_fn outcome;
    const void *argument;
    uint32_t woken;             /* a futex, since a signal must end the sleep */
    struct waiter *next;
} waiter;

struct ns_driver {
    pthread_mutex_t lock;
    ns_progress *progress;
    ns_engine *engine;
    udp *udp;
    int socket, number;
    advance_fn advance;
    void *context;
    uint64_t advance_at;
    uint64_t poll_from, backoff;    /* when polling may go on, and how long it last paused */
    uint64_t busy_at;           /* when a run was last open */
    /* The progress thread reads these two without the lock, and so never delays a waiter. */
    waiter *_Atomic waiters;    /* the first does the I/O */
    _Atomic uint64_t hand_over_at;
};

static struct timespec time_until(uint64_t when)
{
    uint64_t now = clock_now(), wait = when > now ? when - now : 0;
    return (struct timespec){(time_t)(wait / (1000 * MS)), (long)(wait % (1000 * MS))};
}

static void wake(waiter *w)
{
    w->woken = 1;
    syscall(SYS_futex, &w->woken, FUTEX_WAKE_PRIVATE, 1);
}

static void advance(ns_driver *d)
{
    if (d->advance)
        d->advance_at = d->advance(d->context, d->engine, clock_now());
    for (waiter *w = d->waiters; w && (w = w->next);)
        if (!w->woken && w->outcome(w->argument))
            wake(w);
}

static void receive(ns_driver *d)
{
    /* Bounded, so that a flood cannot hold a call past its deadline. */
    for (int batch = 0; batch < 256 && udp_receive(d->udp, d->engine, clock_now()); batch++)
        ;
    advance(d);
}

/* Returns false if the socket is full. */
static bool send_due(ns_driver *d, uint64_t now)
{
    uint8_t state = d->engine->state;
    bool sent_all = udp_send(d->udp, d->engine, now);
    if (d->engine->state != state)
        advance(d);
    return sent_all;
}

static uint64_t next_turn(const ns_driver *d, bool sent_all)
{
    return MIN(d->advance_at, sent_all ? ns_engine_wakeup(d->engine) : clock_now() + 100 * MS);
}

static bool may_rest(ns_driver *d, uint64_t now)
{
    const ns_engine *e = d->engine;
    if (e->base < e->end)
        d->busy_at = now;
    return e->state == STATE_RUNNING && now >= d->busy_at + REST_AFTER &&
           ns_engine_wakeup(e) == e->beat_at;
}

/* The progress thread's turn. Here as in a wait, timers are only looked at once the socket is
 * drained, so a process that was descheduled sends no needless probes. */
static interest serve(void *driver)
{
    ns_driver *d = driver;
    uint64_t hand_over_at = d->hand_over_at;
    if (clock_now() < hand_over_at)
        return (interest){0, hand_over_at, hand_over_at};
    /* The last waiter to leave schedules the next turn. */
    interest wanted = {0, NEVER, NEVER};
    if (d->waiters)
        return wanted;
    pthread_mutex_lock(&d->lock);
    if (!d->waiters) {
        receive(d);
        uint64_t now = clock_now();
        if (may_rest(d, now) && d->engine->beat_at < now + EARLY_ANSWER)
            d->engine->beat_at = now;
        bool sent_all = send_due(d, now);
        wanted.events = sent_all ? EPOLLIN : EPOLLIN | EPOLLOUT;
        wanted.due = wanted.resting_due = next_turn(d, sent_all);
        if (may_rest(d, now) && sent_all)
            wanted.resting_due = MIN(d->advance_at, now + RESTING_BEAT);
    }
    pthread_mutex_unlock(&d->lock);
    return wanted;
}

static void release(ns_driver *d)
{
    if (d->engine)
        ns_engine_free(d->engine);
    udp_free(d->udp);
    pthread_mutex_destroy(&d->lock);
    free(d);
}

ns_driver *ns_driver_new(ns_progress *progress, const ns_config *config, const ns_pool *first,
                         int socket)
{
    ns_driver *d = calloc(1, sizeof *d);
    if (!d)
        return NULL;
    pthread_mutex_init(&d->lock, NULL);
    d->progress = progress;
    d->socket = socket;
    d->advance_at = NEVER;
    d->busy_at = clock_now();
    d->poll_from = config->ranks > POLLERS_A_CORE * sysconf(_SC_NPROCESSORS_ONLN) ? NEVER : 0;
    d->engine = ns_engine_new(config, clock_now());
    d->udp = udp_new(socket, HEADER_BYTES + 4 * (size_t)config->words);
    bool ready = d->engine && d->udp && (!first || ns_engine_set_pool(d->engine, first, clock_now()));
    if (ready && (d->number = progress_add(progress, socket, serve, d)) >= 0)
        return d;
    release(d);
    return NULL;
}

void ns_driver_free(ns_driver *d)
{
    progress_remove(d->progress, d->number);
    for (uint32_t i = 0; i < MAX(FINAL_HEARTBEATS, d->engine->pool.held[0].count); i++) {
        ns_engine_stop(d->engine, STATE_LEAVING, 0);
        udp_send(d->udp, d->engine, clock_now());
    }
    release(d);
}

ns_engine *driver_lock(ns_driver *d)
{
    pthread_mutex_lock(&d->lock);
    return d->engine;
}

void driver_unlock(ns_driver *d)
{
    pthread_mutex_unlock(&d->lock);
}

void driver_set_hook(ns_driver *d, advance_fn hook, void *context)
{
    d->advance = hook;
    d->context = context;
    d->advance_at = NEVER;
}

static void send_and_hand_over(ns_driver *d, uint64_t delay)
{
    uint64_t now = d->busy_at = clock_now();
    send_due(d, now);
    if (!d->waiters) {
        d->hand_over_at = now + delay;
        progress_schedule(d->progress, d->number, now + delay);
    }
}

void driver_hand_over(ns_driver *d, uint64_t delay)
{
    advance(d);
    send_and_hand_over(d, delay);
}

static void poll_briefly(ns_driver *d, const waiter *w, uint64_t now, uint64_t until)
{
    while (!w->outcome(w->argument) && now < until && now >= d->poll_from) {
        send_due(d, now);
        pthread_mutex_unlock(&d->lock);
        sched_yield();
        pthread_mutex_lock(&d->lock);
        receive(d);
        uint64_t before = now;
        now = clock_now();
        if (now - before > SLOW_YIELD) {
            /* The backoff doubles while slow yields come close together. */
            bool again = before < d->poll_from + 4 * SLOW_YIELD;
            d->backoff = again ? MIN(2 * d->backoff, MAX_BACKOFF) : SLOW_YIELD;
            d->poll_from = now + d->backoff;
        }
    }
}

/* Sends what is due, sleeps until there is something to do, and reads. False on a signal. */
static bool lead(ns_driver *d, uint64_t until)
{
    bool sent_all = send_due(d, clock_now());
    struct pollfd socket = {d->socket, sent_all ? POLLIN : POLLIN | POLLOUT, 0};
    uint64_t due = next_turn(d, sent_all);
    struct timespec timeout = time_until(MIN(until, due));
    pthread_mutex_unlock(&d->lock);
    bool interrupted = ppoll(&socket, 1, &timeout, NULL) < 0 && errno == EINTR;
    pthread_mutex_lock(&d->lock);
    receive(d);
    return !interrupted;
}

/* Sleeps until this waiter has an outcome, or is the first. False on a signal. */
static bool follow(ns_driver *d, waiter *w, uint64_t until)
{
    send_due(d, clock_now());
    struct timespec timeout = time_until(until);
    pthread_mutex_unlock(&d->lock);
    bool interrupted =
        syscall(SYS_futex, &w->woken, FUTEX_WAIT_PRIVATE, 0, &timeout) < 0 && errno == EINTR;
    pthread_mutex_lock(&d->lock);
    w->woken = 0;
    return !interrupted;
}

static waiter *waiter_before(const ns_driver *d, const waiter *next)
{
    waiter *w = d->waiters;
    while (w->next != next)
        w = w->next;
    return w;
}

int driver_wait(ns_driver *d, outcome_fn outcome, const void *argument, uint64_t timeout,
                bool is_short)
{
    waiter me = {outcome, argument, 0, NULL};
    uint64_t now = clock_now(), until = now + MIN(timeout, NEVER - now);
    d->hand_over_at = now + HAND_OVER;
    if (d->waiters) {
        waiter_before(d, NULL)->next = &me;
    } else {
        d->waiters = &me;
        if (!outcome(argument) && ns_engine_wakeup(d->engine) <= now)
            receive(d);
        if (is_short)
            poll_briefly(d, &me, now, MIN(until, now + POLLING));
    }
    for (bool unsignalled = true; unsignalled && !outcome(argument) && clock_now() < until;)
        unsignalled = d->waiters == &me ? lead(d, until) : follow(d, &me, until);
    if (d->waiters != &me)
        waiter_before(d, &me)->next = me.next;
    else if ((d->waiters = me.next))
        wake(me.next);
    /* Peers may be waiting for what this rank's reducer has just finished. */
    send_and_hand_over(d, HAND_OVER);
    return outcome(argument);
}
