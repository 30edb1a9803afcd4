/* The threads that move frames between the ports and the core. A turn reads a batch from each port
 * that has one, and then flushes the ports that were written. Between turns they sleep.
 *
 * The first thread takes a turn alone unless the last was busy. In a shared turn, each thread reads
 * and writes only its own ports. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "batch.h"
#include "capture.h"
#include "link.h"

enum { EVENTS = 64 };

/* What the loop keeps for one port. */
struct port_state {
    struct ss_loop *loop;
    struct thread_state *owner;
    struct ss_port *port;
    struct port_state *joined; /* where its frames go in place of the core */
    bool faulty, written;
    _Atomic u64 bytes_in, bytes_out; /* on the socket's side of the faults */
    struct ss_capture capture;
    struct ss_link in, out;
};

/* What the loop keeps for one thread. */
struct thread_state {
    struct ss_sink sink;
    struct ss_loop *loop;
    u32 index;
    _Atomic u64 frames;
    size_t written_count;
    struct port_state *written[SS_PORTS]; /* of its own ports */
    u8 *reserved;
    u8 outgoing[SS_MAX_FRAME]; /* a frame on its way to a faulty link */
    struct ss_inbox inbox;
};

struct ss_loop {
    struct ss_core *core;
    struct ss_batch *batch; /* NULL if no turn can be shared */
    int epoll, stop, timer;
    pthread_t thread;
    bool running, locked, sharing;
    u32 thread_count;
    u64 now_us, born_us, alarm_us;
    size_t busy_frames, ready_count, faulty_count, captured_count;
    struct port_state *ports[SS_PORTS], *ready[EVENTS], *faulty[SS_PORTS], *captured[SS_PORTS];
    struct ss_team team;
    struct thread_state threads[];
};

static void read_clock(struct ss_loop *loop) { loop->now_us = ss_clock_us() - loop->born_us; }

static u64 sooner(u64 one, u64 other) { return one < other ? one : other; }

/* One thread writes at a time, so no locked instruction is needed. */
static void count(_Atomic u64 *total, size_t more) {
    u64 before = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, before + more, memory_order_relaxed);
}

static void port_commit(struct port_state *state, ptrdiff_t length) {
    if (length > 0) count(&state->bytes_out, (size_t)length);
    state->port->commit(state->port, length);
}

static u8 *port_reserve(struct port_state *state, size_t size) {
    if (!state->written) state->owner->written[state->owner->written_count++] = state;
    state->written = true;
    return state->port->reserve(state->port, size);
}

static u8 *sink_reserve(struct ss_sink *sink, u32 port, size_t size) {
    struct thread_state *thread = (struct thread_state *)sink;
    struct port_state *state = port < SS_PORTS ? thread->loop->ports[port] : NULL;
    if (!state) return NULL;
    if (size <= SS_MAX_FRAME)
        return thread->reserved = state->faulty ? thread->outgoing : port_reserve(state, size);
    state->port->unsent++;
    return NULL;
}

static void sink_commit(struct ss_sink *sink, u32 port, ptrdiff_t length) {
    struct thread_state *thread = (struct thread_state *)sink;
    struct port_state *state = thread->loop->ports[port];
    if (length >= 0) ss_capture_write(&state->capture, thread->reserved, (size_t)length);
    if (!state->faulty)
        port_commit(state, length);
    else if (length >= 0)
        ss_link_carry(&state->out, thread->outgoing, (size_t)length, thread->loop->now_us);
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

/* Unless the turn is shared, the core is locked from a port's first frame to let_go, and so not
 * while a port is read. */
static void to_core(void *context, u8 *frame, size_t length) {
    struct port_state *state = context;
    struct ss_loop *loop = state->loop;
    if (state->joined) relay(&loop->threads->sink, state->joined->port->number, frame, length);
    if (state->joined || !loop->core) return;
    ss_capture_write(&state->capture, frame, length);
    if (loop->sharing) {
        ss_batch_add(loop->batch, state->owner->index, state->port->number, frame, length);
        return;
    }
    if (!loop->locked) ss_core_lock(loop->core);
    loop->locked = true;
    count(&loop->threads->frames, 1);
    ss_core_process(loop->core, state->port->number, frame, length, 1000 * loop->now_us,
                    &loop->threads->sink);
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
    ss_core_release(loop->core, 1000 * loop->now_us, &loop->threads->sink);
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

static void flush_ports(struct thread_state *thread) {
    for (size_t i = 0; i < thread->written_count; i++) {
        thread->written[i]->port->flush(thread->written[i]->port);
        thread->written[i]->written = false;
    }
    thread->written_count = 0;
}

static void flush(struct ss_loop *loop) {
    for (u32 t = 0; t < loop->thread_count; t++) flush_ports(&loop->threads[t]);
    for (size_t i = 0; i < loop->captured_count; i++) ss_capture_flush(&loop->captured[i]->capture);
}

static void receive(struct thread_state *thread, struct port_state *state) {
    state->port->receive(state->port, &thread->inbox, (struct ss_receiver){from_port, state});
}

static void take_turn_alone(struct ss_loop *loop) {
    for (size_t i = 0; i < loop->ready_count; i++) {
        if (i) read_clock(loop);
        receive(loop->threads, loop->ready[i]);
        let_go(loop);
    }
}

static void take_share(void *context, u32 index) {
    struct ss_loop *loop = context;
    struct thread_state *thread = &loop->threads[index];
    ss_batch_begin(loop->batch, index, 1000 * loop->now_us);
    for (size_t i = 0; i < loop->ready_count; i++)
        if (loop->ready[i]->owner == thread) receive(thread, loop->ready[i]);
    count(&thread->frames, ss_batch_run(loop->batch, index, &thread->sink));
    flush_ports(thread);
}

/* False if the core cannot be shared now. */
static bool share_turn(struct ss_loop *loop) {
    ss_core_lock(loop->core);
    bool shared = loop->sharing = !ss_core_has_stuck_bits(loop->core);
    if (shared) ss_team_run(&loop->team, take_share, loop);
    loop->sharing = false;
    ss_core_unlock(loop->core);
    return shared;
}

static u64 frames_run(const struct ss_loop *loop) {
    u64 frames = 0;
    for (u32 t = 0; t < loop->thread_count; t++) frames += loop->threads[t].frames;
    return frames;
}

/* A turn's work began when its oldest frame came, so that a wait for a processor counts too. */
static void note_load(struct ss_loop *loop, u64 began_us) {
    u64 since_ns = SS_NEVER;
    for (size_t i = 0; i < loop->ready_count; i++) {
        struct ss_port *port = loop->ready[i]->port;
        if (port->arrived_ns) since_ns = sooner(since_ns, port->arrived_ns);
        port->arrived_ns = 0;
    }
    if (since_ns == SS_NEVER || !loop->core) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    u64 ended_ns = ss_nanoseconds(now), took_ns = 1000 * (ss_clock_us() - loop->born_us - began_us);
    ss_core_work(loop->core, since_ns, ended_ns - took_ns, ended_ns);
}

/* Lists the ports that have frames. False once the loop is to stop. */
static bool wait_for_work(struct ss_loop *loop) {
    struct epoll_event events[EVENTS];
    int count = epoll_wait(loop->epoll, events, EVENTS, -1);
    bool stopping = false;
    loop->ready_count = 0;
    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == &loop->stop)
            stopping = true;
        else if (source != &loop->timer)
            loop->ready[loop->ready_count++] = source;
    }
    read_clock(loop);
    return !stopping;
}

static void *run(void *argument) {
    struct ss_loop *loop = argument;
    pthread_setname_np(pthread_self(), "softswitch");
    u64 last_frames = 0;
    for (bool going_on = true; going_on;) {
        going_on = wait_for_work(loop);
        u64 before = frames_run(loop), began_us = loop->now_us;
        bool busy = loop->batch && loop->ready_count && last_frames >= loop->busy_frames;
        if (!busy || !share_turn(loop)) take_turn_alone(loop);
        last_frames = frames_run(loop) - before;
        release(loop);
        flush(loop);
        note_load(loop, began_us);
    }
    return NULL;
}

static int watch(struct ss_loop *loop, int fd, void *source) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd, &event) ? errno : 0;
}

struct ss_loop *ss_loop_new(u32 threads, size_t busy_frames) {
    struct ss_loop *loop =
        aligned_alloc(_Alignof(struct ss_loop), sizeof *loop + threads * sizeof *loop->threads);
    if (!loop) return NULL;
    *loop = (struct ss_loop){.thread_count = threads, .busy_frames = busy_frames};
    for (u32 t = 0; t < threads; t++) {
        struct thread_state *thread = &loop->threads[t];
        memset(thread, 0, offsetof(struct thread_state, outgoing));
        thread->sink = (struct ss_sink){.reserve = sink_reserve, .commit = sink_commit};
        thread->loop = loop;
        thread->index = t;
    }
    loop->born_us = ss_clock_us();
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

static void add_link(struct port_state *state, const struct ss_faults *faults) {
    u32 number = state->port->number;
    size_t spared = state->port->spared_bytes;
    struct ss_faults coming = *faults;
    coming.lag = 0;
    ss_link_init(&state->in, &coming, 2 * number, spared, (struct ss_receiver){to_core, state});
    ss_link_init(&state->out, faults, 2 * number + 1, spared, (struct ss_receiver){to_port, state});
    state->faulty = true;
    state->loop->faulty[state->loop->faulty_count++] = state;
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
    *state = (struct port_state){.loop = loop, .port = port};
    state->owner = &loop->threads[ss_port_thread(number, loop->thread_count)];
    loop->ports[number] = state;
    if (faults) add_link(state, faults);
    return 0;
}

void ss_loop_set_loss(struct ss_loop *loop, u32 number, double in, double out) {
    struct port_state *state = loop->ports[number];
    if (!state->faulty) add_link(state, &(struct ss_faults){0});
    state->in.faults.loss = in;
    state->out.faults.loss = out;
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

static void stop_helpers(struct ss_loop *loop) {
    ss_team_stop(&loop->team);
    ss_batch_free(loop->batch);
    loop->batch = NULL;
}

int ss_loop_start(struct ss_loop *loop, struct ss_core *core) {
    ss_loop_stop(loop);
    loop->core = core;
    u32 threads = core && ss_core_divisible(core) ? loop->thread_count : 1;
    int error = ss_team_start(&loop->team, threads);
    if (!error && threads > 1 && !(loop->batch = ss_batch_new(core, &loop->team))) error = ENOMEM;
    if (!error) error = ss_thread_start(&loop->thread, run, loop);
    if (error) stop_helpers(loop);
    loop->running = !error;
    return error;
}

void ss_loop_stop(struct ss_loop *loop) {
    if (!loop->running) return;
    eventfd_write(loop->stop, 1);
    pthread_join(loop->thread, NULL);
    eventfd_read(loop->stop, &(eventfd_t){0});
    stop_helpers(loop);
    loop->running = false;
}

u64 ss_loop_thread_frames(struct ss_loop *loop, u32 thread) { return loop->threads[thread].frames; }

struct ss_port_counts ss_loop_counts(struct ss_loop *loop, u32 number) {
    struct port_state *state = loop->ports[number];
    return (struct ss_port_counts){state->port->received, state->port->sent, state->port->unsent,
                                   state->bytes_in, state->bytes_out, state->in.lost,
                                   state->out.lost, state->out.lost_bytes};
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
