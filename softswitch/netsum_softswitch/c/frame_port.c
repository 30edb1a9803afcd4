/* A port on a socket whose messages are whole frames, one at a time. The CPU port is one. */
#include <stdlib.h>
#include <sys/socket.h>

#include "port.h"

struct frame_port {
    struct ss_port port;
    u8 out[SS_MAX_FRAME];
};

static void receive(struct ss_port *port, struct ss_inbox *inbox, struct ss_receiver receiver) {
    for (int i = 0; i < SS_READS; i++) {
        u8 *frame = inbox->messages[0];
        ssize_t length = recv(port->fd, frame, SS_READ_BYTES, MSG_DONTWAIT | MSG_TRUNC);
        if (length <= 0) return;
        if (length > SS_READ_BYTES) continue;
        port->received++;
        receiver.take(receiver.context, frame, (size_t)length);
    }
}

static u8 *reserve(struct ss_port *port, size_t size) {
    (void)size;
    return ((struct frame_port *)port)->out;
}

static void commit(struct ss_port *port, ptrdiff_t length) {
    if (length < 0) return;
    const u8 *frame = ((struct frame_port *)port)->out;
    /* An empty message would read as the end of the stream. */
    if (length && send(port->fd, frame, (size_t)length, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        port->sent++;
    else
        port->unsent++;
}

static void flush(struct ss_port *port) { (void)port; }

struct ss_port *ss_frame_port_new(int fd, u32 number) {
    struct ss_port *port = malloc(sizeof(struct frame_port));
    if (!port) return NULL;
    *port = (struct ss_port){.fd = fd, .number = number, .receive = receive, .reserve = reserve,
                             .commit = commit, .flush = flush};
    return port;
}
