/* The thread that moves frames between the ports and the core. A turn reads a batch from each port
 * that has one, and then flushes the ports that were written. Between turns it sleeps. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "capture.h"
#include "link.h"

enum { EVENTS = 64 };

/* What the loop keeps for one port. */
struct port_state {
    struct ss_loop *loop;
    struct ss_port *port;
    struct port_state *joined; /* where its frames go in place of the core */
    bool faulty, written;
    _Atomic u64 bytes_in, bytes_out; /* on the socket's side of the faults */
    struct ss_capture capture;
    struct ss_link in, out;
};

struct ss_loop {
    struct ss_sink sink;
    struct ss_core *core;
    int epoll, stop, timer;
    pthread_t thread;
    bool running, locked;
    u64 now_us, born_us, alarm_us;
    size_t written_count, faulty_count, captured_count;
    struct port_state *ports[SS_PORTS], *written[SS_PORTS], *faulty[SS_PORTS], *captured[SS_PORTS];
    u8 *reserved;
    u8 outgoing[SS_MAX_FRAME]; /* a frame on its way to a faulty link */
    struct ss_inbox inbox;
};

static u64 clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (u64)now.tv_sec * 1000000 + (u64)now.tv_nsec / 1000;
}

static u64 sooner(u64 one, u64 other) { return one < other ? one : other; }

/* Only the loop's thread writes, so no locked instruction is needed. */
static void count(_Atomic u64 *total, size_t bytes) {
    u64 before = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, before + bytes, memory_order_relaxed);
}

static void port_commit(struct port_state *state, ptrdiff_t length) {
    if (length > 0) count(&state->bytes_out, (size_t)length);
    state->port->commit(state->port, length);
}

static u8 *port_reserve(struct port_state *state, size_t size) {
    if (!state->written) state->loop->written[state->loop->written_count++] = state;
    state->written = true;
    return state->port->reserve(state->port, size);
}

static u8 *sink_reserve(struct ss_sink *sink, u32 port, size_t size) {
    struct ss_loop *loop = (struct ss_loop *)sink;
    struct port_state *state = port < SS_PORTS ? loop->ports[port] : NULL;
    if (!state) return NULL;
    if (size <= SS_MAX_FRAME)
        return loop->reserved = state->faulty ? loop->outgoing : port_reserve(state, size);
    state->port->unsent++;
    return NULL;
}

static void sink_commit(struct ss_sink *sink, u32 port, ptrdiff_t length) {
    struct ss_loop *loop = (struct ss_loop *)sink;
    struct port_state *state = loop->ports[port];
    if (length >= 0) ss_capture_write(&state->capture, loop->reserved, (size_t)length);
    if (!state->faulty)
        port_commit(state, length);
    else if (length >= 0)
        ss_link_carry(&state->out, loop->outgoing, (size_t)length, loop->now_us);
}

static void to_port(void *context, u8 *frame, size_t length) {
    struct port_state *state = context;
    memcpy(port_reserve(state, length), frame, length);
    port_commit(state, (ptrdiff_t)length);
}

static void relay(struct ss_sink *sink, u32 port, const u8 *frame, size_t length) {
    u8 *room = sink_reserve(sink, port, length);
    if (!room) return;
    memcpy(room, frame, length);
    sink_commit(sink, port, (ptrdiff_t)length);
}

/* The core is locked from a batch's first frame to let_go, and so not while a port is read. */
static void to_core(void *context, u8 *frame, size_t length) {
    struct port_state *state = context;
    struct ss_loop *loop = state->loop;
    if (state->joined) relay(&loop->sink, state->joined->port->number, frame, length);
    if (state->joined || !loop->core) return;
    ss_capture_write(&state->capture, frame, length);
    if (!loop->locked) ss_core_lock(loop->core);
    loop->locked = true;
    ss_core_process(loop->core, state->port->number, frame, length, 1000 * loop->now_us,
                    &loop->sink);
}

static void let_go(struct ss_loop *loop) {
    if (loop->locked) ss_core_unlock(loop->core);
    loop->locked = false;
}

static void from_port(void *context, u8 *frame, size_t length) {
    struct port_state *state = context;
    count(&state->bytes_in, length);
    if (state->faulty)
        ss_link_carry(&state->in, frame, length, state->loop->now_us);
    else
        to_core(state, frame, length);
}

static u64 queues_due_us(const struct ss_loop *loop) {
    u64 due_ns = loop->core ? ss_core_wakeup(loop->core) : SS_NEVER;
    return due_ns == SS_NEVER ? SS_NEVER : (due_ns + 999) / 1000;
}

/* Each of these passes on the frames that are due, and returns when the next are. */

static u64 release_links(struct ss_loop *loop, bool outward) {
    u64 next_us = SS_NEVER;
    for (size_t i = 0; i < loop->faulty_count; i++) {
        struct port_state *state = loop->faulty[i];
        struct ss_link *link = outward ? &state->out : &state->in;
        next_us = sooner(next_us, ss_link_release(link, loop->now_us));
    }
    let_go(loop);
    return next_us;
}

static u64 release_queues(struct ss_loop *loop) {
    u64 next_us = queues_due_us(loop);
    if (next_us > loop->now_us) return next_us;
    ss_core_lock(loop->core);
    ss_core_release(loop->core, 1000 * loop->now_us, &loop->sink);
    ss_core_unlock(loop->core);
    return queues_due_us(loop);
}

/* Goes in the order that a frame does, and sets the timer for the next one. */
static void release(struct ss_loop *loop) {
    u64 next_us = release_links(loop, false);
    next_us = sooner(next_us, release_queues(loop));
    next_us = sooner(next_us, release_links(loop, true));
    if (next_us == loop->alarm_us) return;
    loop->alarm_us = next_us;
    /* Setting the timer also clears it, so it is never read. */
    u64 at_us = next_us == SS_NEVER ? 0 : loop->born_us + next_us;
    struct itimerspec alarm = {.it_value = {(time_t)(at_us / 1000000), at_us % 1000000 * 1000}};
    timerfd_settime(loop->timer, TFD_TIMER_ABSTIME, &alarm, NULL);
}

static void flush(struct ss_loop *loop) {
    for (size_t i = 0; i < loop->written_count; i++) {
        loop->written[i]->port->flush(loop->written[i]->port);
        loop->written[i]->written = false;
    }
    loop->written_count = 0;
    for (size_t i = 0; i < loop->captured_count; i++) ss_capture_flush(&loop->captured[i]->capture);
}

static void *run(void *argument) {
    struct ss_loop *loop = argument;
    pthread_setname_np(pthread_self(), "softswitch");
    for (bool stopping = false; !stopping;) {
        struct epoll_event events[EVENTS];
        int ready = epoll_wait(loop->epoll, events, EVENTS, -1);
        for (int i = 0; i < ready; i++) {
            loop->now_us = clock_us() - loop->born_us;
            void *source = events[i].data.ptr;
            stopping |= source == &loop->stop;
            if (source == &loop->stop || source == &loop->timer) continue;
            struct port_state *state = source;
            state->port->receive(state->port, &loop->inbox, (struct ss_receiver){from_port, state});
            let_go(loop);
        }
        release(loop);
        flush(loop);
    }
    return NULL;
}

static int watch(struct ss_loop *loop, int fd, void *source) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd, &event) ? errno : 0;
}

struct ss_loop *ss_loop_new(void) {
    struct ss_loop *loop = aligned_alloc(_Alignof(struct ss_loop), sizeof *loop);
    if (!loop) return NULL;
    memset(loop, 0, offsetof(struct ss_loop, outgoing));
    loop->sink = (struct ss_sink){.reserve = sink_reserve, .commit = sink_commit};
    loop->born_us = clock_us();
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->stop = eventfd(0, EFD_CLOEXEC);
    loop->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    loop->alarm_us = SS_NEVER;
    int error = loop->epoll < 0 || loop->stop < 0 || loop->timer < 0 ? errno : 0;
    if (!error) error = watch(loop, loop->stop, &loop->stop);
    if (!error) error = watch(loop, loop->timer, &loop->timer);
    if (!error) return loop;
    ss_loop_free(loop);
    errno = error;
    return NULL;
}

int ss_loop_add(struct ss_loop *loop, struct ss_port *port, const struct ss_faults *faults) {
    u32 number = port->number;
    struct port_state *state = calloc(1, sizeof *state);
    int error = !state                 ? ENOMEM
                : number >= SS_PORTS  ? ERANGE
                : loop->ports[number] ? EEXIST
                                      : watch(loop, port->fd, state);
    if (error) {
        free(state);
        free(port);
        return error;
    }
    *state = (struct port_state){.loop = loop, .port = port, .faulty = faults != NULL};
    loop->ports[number] = state;
    if (!faults) return 0;
    size_t spared = port->spared_bytes;
    ss_link_init(&state->in, faults, 2 * number, spared, (struct ss_receiver){to_core, state});
    ss_link_init(&state->out, faults, 2 * number + 1, spared, (struct ss_receiver){to_port, state});
    loop->faulty[loop->faulty_count++] = state;
    return 0;
}

void ss_loop_join(struct ss_loop *loop, u32 one, u32 other) {
    loop->ports[one]->joined = loop->ports[other];
    loop->ports[other]->joined = loop->ports[one];
}

int ss_loop_capture(struct ss_loop *loop, u32 number, const char *path) {
    loop->captured[loop->captured_count++] = loop->ports[number];
    return ss_capture_open(&loop->ports[number]->capture, path);
}

int ss_loop_capture_error(struct ss_loop *loop, u32 number) {
    return loop->ports[number]->capture.error;
}

int ss_loop_start(struct ss_loop *loop, struct ss_core *core) {
    ss_loop_stop(loop);
    loop->core = core;
    /* The thread inherits this mask, which leaves signals to the threads that handle them. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&loop->thread, NULL, run, loop);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    loop->running = !error;
    return error;
}

void ss_loop_stop(struct ss_loop *loop) {
    if (!loop->running) return;
    eventfd_write(loop->stop, 1);
    pthread_join(loop->thread, NULL);
    eventfd_read(loop->stop, &(eventfd_t){0});
    loop->running = false;
}

struct ss_port_counts ss_loop_counts(struct ss_loop *loop, u32 number) {
    struct port_state *state = loop->ports[number];
    return (struct ss_port_counts){state->port->received, state->port->sent, state->port->unsent,
                                   state->bytes_in, state->bytes_out};
}

void ss_loop_free(struct ss_loop *loop) {
    ss_loop_stop(loop);
    for (size_t number = 0; number < SS_PORTS; number++) {
        struct port_state *state = loop->ports[number];
        if (!state) continue;
        ss_link_discard(&state->in);
        ss_link_discard(&state->out);
        ss_capture_close(&state->capture);
        free(state->port);
        free(state);
    }
    if (loop->epoll >= 0) close(loop->epoll);
    if (loop->stop >= 0) close(loop->stop);
    if (loop->timer >= 0) close(loop->timer);
    free(loop);
}
