/* The thread that moves frames between the ports and the core. A turn reads a batch from each port
 * that has one, and then flushes the ports that were written. Between turns it sleeps. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "link.h"

enum { PORTS = 1 << 9, EVENTS = 64 };

/* A port's place in the loop. */
struct jack {
    struct ss_loop *loop;
    struct ss_port *port;
    bool faulty, written;
    struct ss_link in, out;
};

struct ss_loop {
    struct ss_sink sink;
    struct ss_core *core;
    int epoll, stop;
    pthread_t thread;
    bool running, locked;
    u64 now_us, born_us;
    size_t written_count, faulty_count;
    struct jack *jacks[PORTS], *written[PORTS], *faulty[PORTS];
    u8 outgoing[SS_MAX_FRAME]; /* a frame on its way to a faulty link */
    struct ss_inbox inbox;
};

static u64 clock_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (u64)now.tv_sec * 1000000 + (u64)now.tv_nsec / 1000;
}

static u8 *port_reserve(struct jack *jack, size_t size) {
    if (!jack->written) jack->loop->written[jack->loop->written_count++] = jack;
    jack->written = true;
    return jack->port->reserve(jack->port, size);
}

static u8 *sink_reserve(struct ss_sink *sink, u32 port, size_t size) {
    struct ss_loop *loop = (struct ss_loop *)sink;
    struct jack *jack = port < PORTS ? loop->jacks[port] : NULL;
    if (!jack) return NULL;
    if (size <= SS_MAX_FRAME) return jack->faulty ? loop->outgoing : port_reserve(jack, size);
    jack->port->unsent++;
    return NULL;
}

static void sink_commit(struct ss_sink *sink, u32 port, ptrdiff_t length) {
    struct ss_loop *loop = (struct ss_loop *)sink;
    struct jack *jack = loop->jacks[port];
    if (!jack->faulty)
        jack->port->commit(jack->port, length);
    else if (length >= 0)
        ss_link_carry(&jack->out, loop->outgoing, (size_t)length, loop->now_us);
}

static void to_port(void *context, u8 *frame, size_t length) {
    struct jack *jack = context;
    memcpy(port_reserve(jack, length), frame, length);
    jack->port->commit(jack->port, (ptrdiff_t)length);
}

/* The core is locked from a batch's first frame to let_go, and so not while a port is read. */
static void to_core(void *context, u8 *frame, size_t length) {
    struct jack *jack = context;
    struct ss_loop *loop = jack->loop;
    if (!loop->core) return;
    if (!loop->locked) ss_core_lock(loop->core);
    loop->locked = true;
    ss_core_process(loop->core, jack->port->number, frame, length, loop->now_us, &loop->sink);
}

static void let_go(struct ss_loop *loop) {
    if (loop->locked) ss_core_unlock(loop->core);
    loop->locked = false;
}

static void to_link(void *context, u8 *frame, size_t length) {
    struct jack *jack = context;
    ss_link_carry(&jack->in, frame, length, jack->loop->now_us);
}

/* Delivers the reordered frames that are due. True if others still wait. */
static bool release(struct ss_loop *loop) {
    bool waiting = false;
    for (size_t i = 0; i < loop->faulty_count; i++)
        ss_link_release(&loop->faulty[i]->in, loop->now_us);
    let_go(loop);
    for (size_t i = 0; i < loop->faulty_count; i++) {
        struct jack *jack = loop->faulty[i];
        ss_link_release(&jack->out, loop->now_us);
        waiting |= jack->in.held_count || jack->out.held_count;
    }
    return waiting;
}

static void flush(struct ss_loop *loop) {
    for (size_t i = 0; i < loop->written_count; i++) {
        loop->written[i]->port->flush(loop->written[i]->port);
        loop->written[i]->written = false;
    }
    loop->written_count = 0;
}

static void *run(void *argument) {
    struct ss_loop *loop = argument;
    pthread_setname_np(pthread_self(), "softswitch");
    for (bool stopping = false, waiting = true; !stopping;) {
        struct epoll_event events[EVENTS];
        int count = epoll_wait(loop->epoll, events, EVENTS, waiting ? SS_HOLD_US / 1000 : -1);
        loop->now_us = clock_us() - loop->born_us;
        for (int i = 0; i < count; i++) {
            struct jack *jack = events[i].data.ptr;
            stopping |= !jack;
            if (!jack) continue;
            struct ss_receiver receiver = {jack->faulty ? to_link : to_core, jack};
            jack->port->receive(jack->port, &loop->inbox, receiver);
            let_go(loop);
        }
        waiting = release(loop);
        flush(loop);
    }
    return NULL;
}

static int watch(struct ss_loop *loop, int fd, struct jack *jack) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = jack};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd, &event) ? errno : 0;
}

struct ss_loop *ss_loop_new(void) {
    struct ss_loop *loop = aligned_alloc(_Alignof(struct ss_loop), sizeof *loop);
    if (!loop) return NULL;
    memset(loop, 0, offsetof(struct ss_loop, outgoing));
    loop->sink = (struct ss_sink){sink_reserve, sink_commit};
    loop->born_us = clock_us();
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->stop = eventfd(0, EFD_CLOEXEC);
    int error = loop->epoll < 0 || loop->stop < 0 ? errno : watch(loop, loop->stop, NULL);
    if (!error) return loop;
    ss_loop_free(loop);
    errno = error;
    return NULL;
}

int ss_loop_add(struct ss_loop *loop, struct ss_port *port, const struct ss_faults *faults) {
    u32 number = port->number;
    struct jack *jack = calloc(1, sizeof *jack);
    int error = !jack                 ? ENOMEM
                : number >= PORTS     ? ERANGE
                : loop->jacks[number] ? EEXIST
                                      : watch(loop, port->fd, jack);
    if (error) {
        free(jack);
        free(port);
        return error;
    }
    *jack = (struct jack){.loop = loop, .port = port, .faulty = faults != NULL};
    loop->jacks[number] = jack;
    if (!faults) return 0;
    size_t spared = port->synthetic_bytes;
    ss_link_init(&jack->in, faults, 2 * number, spared, (struct ss_receiver){to_core, jack});
    ss_link_init(&jack->out, faults, 2 * number + 1, spared, (struct ss_receiver){to_port, jack});
    loop->faulty[loop->faulty_count++] = jack;
    return 0;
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
    struct ss_port *port = loop->jacks[number]->port;
    return (struct ss_port_counts){port->received, port->sent, port->unsent};
}

void ss_loop_free(struct ss_loop *loop) {
    ss_loop_stop(loop);
    for (size_t number = 0; number < PORTS; number++) {
        struct jack *jack = loop->jacks[number];
        if (!jack) continue;
        ss_link_discard(&jack->in);
        ss_link_discard(&jack->out);
        free(jack->port);
        free(jack);
    }
    if (loop->epoll >= 0) close(loop->epoll);
    if (loop->stop >= 0) close(loop->stop);
    free(loop);
}
