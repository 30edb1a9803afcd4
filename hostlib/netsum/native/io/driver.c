/* The driver, which runs an engine in real time.
 *
 * A thread that waits for a run does the I/O itself, so a collective costs no hand-over between
 * threads. A progress thread takes over when nobody has waited for a moment: heartbeats and the
 * reducer go on while the user computes, whoever holds the GIL. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "../codec/floats.h"
#include "../engine/state.h"
#include "udp.h"

#define HAND_OVER (3 * MS)

/* Waking a thread costs more than a round trip on a fast path, so the wait for a short run polls
 * at first, and yields the core between looks. */
#define POLLING (MS / 4)
enum { SHORT_RUN_BYTES = 16384 };
/* With more ranks to a core than this, the turns spent looking cost more than the wake-ups. */
enum { POLLERS_A_CORE = 2 };
/* A yield that takes this long gave the core to a thread that computes, which a sleeper would have
 * preempted. Polling then backs off. */
#define SLOW_YIELD MS
#define MAX_BACKOFF (1000 * MS)

/* Deadlines and signals wait this long at most. A nearer timer is dearer for the kernel to set. */
#define INLINE_SUM_WAIT (10 * MS)

/* The last heartbeat has no retry, so it is sent several times. */
enum { FINAL_HEARTBEATS = 4 };

struct ns_driver {
    pthread_mutex_t lock;
    pthread_t progress;
    ns_engine *engine;
    udp *udp;
    int socket, wake_fd;
    int waiters;
    uint64_t waited_at;
    uint64_t poll_from, backoff;    /* when polling may go on, and how long it last paused */
    bool parked, closing;       /* a parked progress thread sleeps until the last waiter wakes it */
};

static uint64_t clock_now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000 * MS + (uint64_t)t.tv_nsec;
}

/* Sleeps with the lock released. Returns false on a signal. */
static bool sleep_until(ns_driver *d, struct pollfd *fds, nfds_t count, uint64_t when)
{
    uint64_t now = clock_now(), wait = when > now ? when - now : 0;
    struct timespec timeout = {(time_t)(wait / (1000 * MS)), (long)(wait % (1000 * MS))};
    pthread_mutex_unlock(&d->lock);
    bool interrupted = ppoll(fds, count, &timeout, NULL) < 0 && errno == EINTR;
    pthread_mutex_lock(&d->lock);
    return !interrupted;
}

/* Sends what is due, then sleeps until there is something to read or to do. Timers are only looked
 * at once the socket is drained, so a process that was descheduled sends no needless probes. */
static bool send_and_sleep(ns_driver *d, uint64_t until, bool wakeable)
{
    bool sent_all = udp_send(d->udp, d->engine, clock_now());
    struct pollfd fds[] = {{d->socket, sent_all ? POLLIN : POLLIN | POLLOUT, 0},
                           {d->wake_fd, POLLIN, 0}};
    uint64_t due = sent_all ? ns_engine_wakeup(d->engine) : clock_now() + 100 * MS;
    return sleep_until(d, fds, wakeable ? 2 : 1, MIN(until, due));
}

static void receive(ns_driver *d)
{
    /* Bounded, so that a flood cannot hold a call past its deadline. */
    for (int batch = 0; batch < 256 && udp_receive(d->udp, d->engine, clock_now()); batch++)
        ;
}

static void *make_progress(void *argument)
{
    ns_driver *d = argument;
    pthread_mutex_lock(&d->lock);
    while (!d->closing) {
        uint64_t now = clock_now();
        struct pollfd wake = {d->wake_fd, POLLIN, 0};
        if (now < d->waited_at + HAND_OVER) {
            sleep_until(d, &wake, 1, now + HAND_OVER);
        } else if (d->waiters) {
            d->parked = true;
            pthread_mutex_unlock(&d->lock);
            eventfd_read(d->wake_fd, &(eventfd_t){0});
            pthread_mutex_lock(&d->lock);
        } else {
            receive(d);
            send_and_sleep(d, NEVER, true);
        }
    }
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

static void release(ns_driver *d)
{
    if (d->engine)
        ns_engine_free(d->engine);
    if (d->wake_fd >= 0)
        close(d->wake_fd);
    udp_free(d->udp);
    pthread_mutex_destroy(&d->lock);
    free(d);
}

ns_driver *ns_driver_new(const ns_config *config, int socket)
{
    ns_driver *d = calloc(1, sizeof *d);
    if (!d)
        return NULL;
    pthread_mutex_init(&d->lock, NULL);
    d->socket = socket;
    d->poll_from = config->ranks > POLLERS_A_CORE * sysconf(_SC_NPROCESSORS_ONLN) ? NEVER : 0;
    d->wake_fd = eventfd(0, EFD_CLOEXEC);
    d->engine = ns_engine_new(config, clock_now());
    d->udp = udp_new(socket, HEADER_BYTES + 4 * (size_t)config->words);

    /* The progress thread takes no signals: they must interrupt the thread that waits. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = d->wake_fd >= 0 && d->engine && d->udp &&
                   !pthread_create(&d->progress, NULL, make_progress, d);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started)
        release(d);
    return started ? d : NULL;
}

void ns_driver_free(ns_driver *d)
{
    pthread_mutex_lock(&d->lock);
    for (int i = 0; i < FINAL_HEARTBEATS; i++) {
        ns_engine_stop(d->engine, STATE_LEAVING, 0);
        udp_send(d->udp, d->engine, clock_now());
    }
    d->closing = true;
    pthread_mutex_unlock(&d->lock);
    eventfd_write(d->wake_fd, 1);
    pthread_join(d->progress, NULL);
    release(d);
}

static int outcome(const ns_driver *d, const ns_run *run)
{
    if (!run)
        return ns_engine_settled(d->engine);
    return run->received == run->chunks ? 1 : d->engine->state == STATE_RUNNING ? 0 : -1;
}

static bool is_short(const ns_driver *d, const ns_run *run)
{
    return run->chunks == 1 || run->chunks * d->engine->config.words * 4 <= SHORT_RUN_BYTES;
}

static void poll_briefly(ns_driver *d, const ns_run *run, uint64_t now, uint64_t until)
{
    while (!outcome(d, run) && now < until && now >= d->poll_from) {
        udp_send(d->udp, d->engine, now);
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

int ns_driver_wait(ns_driver *d, const ns_run *run, uint64_t timeout)
{
    pthread_mutex_lock(&d->lock);
    d->waiters++;
    uint64_t now = clock_now(), until = now + timeout;
    d->waited_at = now;
    if (!outcome(d, run) && ns_engine_wakeup(d->engine) <= now)
        receive(d);
    if (run && !run->sent && is_short(d, run))
        poll_briefly(d, run, now, MIN(until, now + POLLING));
    for (bool unsignalled = true; unsignalled && !outcome(d, run) && clock_now() < until;) {
        unsignalled = send_and_sleep(d, until, false);
        receive(d);
    }
    /* Peers may be waiting for what this rank's reducer has just finished. */
    d->waited_at = clock_now();
    udp_send(d->udp, d->engine, d->waited_at);
    if (!--d->waiters && d->parked) {
        d->parked = false;
        eventfd_write(d->wake_fd, 1);
    }
    int result = outcome(d, run);
    pthread_mutex_unlock(&d->lock);
    return result;
}

int ns_driver_settle(ns_driver *d, uint64_t timeout)
{
    return ns_driver_wait(d, NULL, timeout);
}

void ns_driver_submit(ns_driver *d, ns_run *run)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_submit(d->engine, run);
    pthread_mutex_unlock(&d->lock);
}

int ns_driver_sum(ns_driver *driver, const ns_small_sum *sum, void *values)
{
    ns_opening *o = sum->opening;
    ns_opening_fill(o, sum->descriptor, values, sum->count * dtype_bytes(sum->dtype));
    ns_driver_submit(driver, o->run);
    if (ns_driver_wait(driver, o->run, INLINE_SUM_WAIT) != 1 || !ns_opening_agreed(o))
        return 0;
    ns_opening_sum(sum, values);
    return 1 + o->run->last_rank;
}

void ns_driver_set_window(ns_driver *d, uint32_t window)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_set_window(d->engine, window);
    pthread_mutex_unlock(&d->lock);
}

void ns_driver_set_reminder(ns_driver *d, uint64_t reminder)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_set_reminder(d->engine, reminder);
    pthread_mutex_unlock(&d->lock);
}

void ns_driver_mark_ended(ns_driver *d, uint32_t rack, uint32_t ranks)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_mark_ended(d->engine, rack, ranks);
    pthread_mutex_unlock(&d->lock);
}

void ns_driver_blame(ns_driver *d, int state, uint32_t rack, uint32_t blame)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_blame(d->engine, state, rack, blame);
    udp_send(d->udp, d->engine, clock_now());
    pthread_mutex_unlock(&d->lock);
}

void ns_driver_stop(ns_driver *d, int state, uint32_t blame)
{
    ns_driver_blame(d, state, d->engine->nodes[1].me, blame);
}

void ns_driver_inspect(ns_driver *d, ns_counters *counters, ns_health *health)
{
    pthread_mutex_lock(&d->lock);
    ns_engine_inspect(d->engine, clock_now(), counters, health);
    pthread_mutex_unlock(&d->lock);
}
