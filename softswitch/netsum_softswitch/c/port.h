/* What the loop needs of a port. Whatever a port carries, the loop sees Ethernet frames. */
#ifndef SS_PORT_H
#define SS_PORT_H

#include <stdatomic.h>
#include <sys/socket.h>
#include <time.h>

#include "core.h"

enum {
    SS_READS = 8,            /* messages taken from a port at a time */
    SS_READ_BYTES = 1 << 16, /* the longest of them */
    SS_HEADROOM = 64,
    SS_MAX_FRAME = 1 << 17, /* the most that reserve is asked for */
};

/* Where a port reads to. All ports share one, so that it stays in the cache. */
struct ss_inbox {
    _Alignas(64) u8 messages[SS_READS][SS_HEADROOM + SS_READ_BYTES];
};

/* Takes a frame, which is valid only during the call. A port's receiver may change it. */
struct ss_receiver {
    void (*take)(void *context, u8 *frame, size_t length);
    void *context;
};

/* The first member of each kind of port, which is one allocation. No call blocks. */
struct ss_port {
    int fd;
    u32 number;
    /* Leading bytes of a frame that corruption leaves alone. */
    size_t spared_bytes;
    _Atomic u64 received, sent, unsent;
    /* When the kernel got the first frame of the last read, by the wall clock. 0 if unknown. */
    u64 arrived_ns;
    void (*receive)(struct ss_port *port, struct ss_inbox *inbox, struct ss_receiver receiver);
    /* As in struct ss_sink, but there is always room. Frames may wait in the port until flush. */
    u8 *(*reserve)(struct ss_port *port, size_t size);
    void (*commit)(struct ss_port *port, ptrdiff_t length);
    void (*flush)(struct ss_port *port);
};

SS_INLINE u64 ss_nanoseconds(struct timespec time) {
    return (u64)time.tv_sec * 1000000000 + (u64)time.tv_nsec;
}

/* Copies a message's ancillary data of one kind, and says whether it has any. */
SS_INLINE bool ss_ancillary(struct msghdr *message, int level, int type, void *data, size_t size) {
    struct cmsghdr *each = CMSG_FIRSTHDR(message);
    while (each && (each->cmsg_level != level || each->cmsg_type != type))
        each = CMSG_NXTHDR(message, each);
    if (each) memcpy(data, CMSG_DATA(each), size);
    return each != NULL;
}

/* For a socket with SO_TIMESTAMPNS. */
SS_INLINE void ss_note_arrival(struct ss_port *port, struct msghdr *first) {
    struct timespec time = {0};
    ss_ancillary(first, SOL_SOCKET, SCM_TIMESTAMPNS, &time, sizeof time);
    port->arrived_ns = ss_nanoseconds(time);
}

#endif
