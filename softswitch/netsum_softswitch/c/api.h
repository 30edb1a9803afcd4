/* What Python calls. cffi reads this file, so it holds declarations only, and no directives. */

struct ss_pipeline;
struct ss_core;
struct ss_sink;

/* A command is one of these words, followed by its operands:
 *   INSERT   table, mask words, entry words
 *   DELETE   table, handle
 *   DEFAULT  table, entry words
 *   GROUP    id, count, then port | instance << 32 for each replica
 *   FILL     offset, stride, count, cell bytes, two words of value
 *   FLIP     a byte's offset, mask
 *   STICK    a byte's offset, mask, value
 *   UNSTICK */
enum ss_command {
    SS_INSERT, SS_DELETE, SS_DEFAULT, SS_GROUP, SS_FILL, SS_FLIP, SS_STICK, SS_UNSTICK
};

/* The program's timestamps count ticks of this many nanoseconds. */
struct ss_core *ss_core_new(const struct ss_pipeline *pipeline, uint64_t tick_ns);
void ss_core_free(struct ss_core *core);
/* Applies commands, which the caller has checked, between two packets. False if memory ran out. */
bool ss_core_apply(struct ss_core *core, const uint64_t *commands, size_t words);
/* Copies count cells out of the registers and counters. */
void ss_core_peek(struct ss_core *core, size_t offset, size_t stride, size_t count,
                  size_t cell_bytes, uint8_t *out);

/* shaping.py says what these mean. */
struct ss_shaping {
    double rate;
    uint64_t queue, burst;
    double batch;
};

struct ss_queue_counts {
    uint64_t waiting, overflowed, discarded;
};

enum { SS_PRIORITIES = 8, SS_THREADS = 16 };

/* Gives a port below 512 a rate and queues. False if memory ran out. */
bool ss_core_shape(struct ss_core *core, uint32_t port, const struct ss_shaping *shaping);
/* For a port below 512. Zeros if it has no rate. */
struct ss_queue_counts ss_core_queue_counts(struct ss_core *core, uint32_t port, uint32_t priority);

/* The data path, for one thread, whose time never goes back. It holds the core's lock if any other
 * thread uses the core. core.h has the lock and the sink. */
void ss_core_process(struct ss_core *core, uint32_t port, const uint8_t *frame, size_t length,
                     uint64_t now_ns, struct ss_sink *sink);
/* Sends what is due from the ports' queues. */
void ss_core_release(struct ss_core *core, uint64_t now_ns, struct ss_sink *sink);
/* When to release queued packets, or UINT64_MAX. It needs no lock. */
uint64_t ss_core_wakeup(const struct ss_core *core);
/* Notes a spell of work, and when its oldest frame had come. Neither call needs a lock. */
void ss_core_work(struct ss_core *core, uint64_t came_ns, uint64_t began_ns, uint64_t ended_ns);

struct ss_load {
    uint64_t busy_ns;    /* the time in which a frame waited, or was run */
    uint64_t starved_ns; /* the part of that in which no work was done for long */
};

struct ss_load ss_core_load(const struct ss_core *core);

/* Frames, each after its port and its length as two 32-bit words. */
struct ss_frames {
    uint8_t *bytes;
    size_t length;
};

/* Runs one frame. What comes out stays valid until the next call. NULL if memory ran out. */
const struct ss_frames *ss_core_collect(struct ss_core *core, uint32_t port, const uint8_t *frame,
                                        size_t length, uint64_t now_ns);
/* Likewise, for the queued packets that are due. */
const struct ss_frames *ss_core_collect_due(struct ss_core *core, uint64_t now_ns);

/* The state of the program that a wire runs. */
struct ss_diffserv {
    uint64_t ports[2];
};

const struct ss_pipeline *ss_diffserv_pipeline(void);

struct ss_loop;
struct ss_port;

struct ss_faults {
    double loss, duplicate, reorder, corrupt, delay, lag;
    uint64_t seed;
};

struct ss_port_counts {
    uint64_t received, sent, unsent, bytes_in, bytes_out;
    uint64_t lost_in, lost_out, lost_bytes_out; /* by the link's faults */
};

/* Ports borrow their file descriptors. NULL if memory ran out. */
struct ss_port *ss_udp_port_new(int fd, uint32_t number, const uint8_t *mac, const uint8_t *ip,
                                uint16_t udp_port, const uint8_t *controller_mac, bool offload);
/* A bound packet socket, with PACKET_VNET_HDR and PACKET_AUXDATA. */
struct ss_port *ss_veth_port_new(int fd, uint32_t number, bool offload);
/* A socket whose messages are whole frames. */
struct ss_port *ss_frame_port_new(int fd, uint32_t number);

/* Up to SS_THREADS threads share each turn that follows one of at least busy_frames frames.
 * NULL sets errno. The functions that return an int give 0 or an errno. */
struct ss_loop *ss_loop_new(uint32_t threads, size_t busy_frames);
/* Only while stopped. The loop owns the port from here on. faults may be NULL. */
int ss_loop_add(struct ss_loop *loop, struct ss_port *port, const struct ss_faults *faults);
/* Only while stopped, for a port that was added. The chances that a frame is lost each way. */
void ss_loop_set_loss(struct ss_loop *loop, uint32_t number, double in, double out);
/* Only while stopped, for ports that were added. What enters one leaves the other. */
void ss_loop_join(struct ss_loop *loop, uint32_t one, uint32_t other);
/* Only while stopped, for a port that was added. Writes what the core sees and emits there. */
int ss_loop_capture(struct ss_loop *loop, uint32_t number, const char *path);
/* Only while stopped. What ended that port's capture early, or 0. */
int ss_loop_capture_error(struct ss_loop *loop, uint32_t number);
/* Starts the threads, or moves them to another core. With no core, frames are read and dropped. */
int ss_loop_start(struct ss_loop *loop, struct ss_core *core);
void ss_loop_stop(struct ss_loop *loop);
/* For a port that was added. */
struct ss_port_counts ss_loop_counts(struct ss_loop *loop, uint32_t number);
/* The frames whose ingress a thread has run. */
uint64_t ss_loop_thread_frames(struct ss_loop *loop, uint32_t thread);
void ss_loop_free(struct ss_loop *loop);
