/* Batched UDP, with the kernel's segmentation and receive offloads where it has them. */
#define _GNU_SOURCE
#include "udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/socket.h>

/* The kernel's limits on one segmented datagram. */
enum { DATAGRAM_BYTES = 65507, SEGMENTS = 64 };
enum { READS = 8, READ_BYTES = 65536, TRAINS = 4 };

typedef struct {
    uint8_t *bytes;
    size_t size;                /* 0 once it is sent */
    ns_switch to;
} packet;

/* Packets of one size for one switch, which cross the kernel as one datagram. */
typedef struct {
    size_t count, pieces;
    packet *packets[SEGMENTS];
    struct iovec data[SEGMENTS];
} train;

struct udp {
    int socket;
    size_t packet_bytes;
    bool segmenting;
    /* The batch being sent. No packet before first is left. */
    size_t first, count;
    packet batch[TRAINS * SEGMENTS];
    _Alignas(64) uint8_t out[TRAINS * READ_BYTES];
    _Alignas(64) uint8_t in[READS][READ_BYTES];
};

udp *udp_new(int socket, size_t packet_bytes)
{
    udp *u = aligned_alloc(_Alignof(udp), sizeof *u);
    if (!u)
        return NULL;
    int on = 1, off = 0;
    u->socket = socket;
    u->packet_bytes = packet_bytes;
    u->first = u->count = 0;
    u->segmenting = !setsockopt(socket, SOL_UDP, UDP_SEGMENT, &off, sizeof off);
    /* Without receive offload, each read is simply one packet. */
    (void)setsockopt(socket, SOL_UDP, UDP_GRO, &on, sizeof on);
    return u;
}

void udp_free(udp *u)
{
    free(u);
}

/* A pool's batch is longer, so that each switch still gets a long train from a busy sender. */
static void fill_batch(udp *u, ns_engine *engine, uint64_t now)
{
    u->first = u->count = 0;
    uint32_t trains = 1;
    for (size_t used = 0;
         u->count < trains * SEGMENTS && used + u->packet_bytes <= trains * DATAGRAM_BYTES;) {
        size_t size = ns_engine_poll(engine, u->out + used, now);
        if (!size)
            break;
        u->batch[u->count] = (packet){u->out + used, size, *ns_engine_destination(engine)};
        trains = u->batch[u->count++].to.id == u->batch[0].to.id ? trains : TRAINS;
        used += size;
    }
}

/* The batch's first packet, and those of its size that follow it to the same switch. */
static void couple(udp *u, train *t)
{
    const packet *first = &u->batch[u->first];
    size_t most = u->segmenting ? MIN(SEGMENTS, DATAGRAM_BYTES / first->size) : 1;
    t->count = t->pieces = 0;
    for (packet *p = u->batch + u->first; p < u->batch + u->count && t->count < most; p++) {
        if (!p->size || p->to.id != first->to.id)
            continue;
        if (p->size != first->size)
            break;
        if (t->count && p == t->packets[t->count - 1] + 1)
            t->data[t->pieces - 1].iov_len += p->size;
        else
            t->data[t->pieces++] = (struct iovec){p->bytes, p->size};
        t->packets[t->count++] = p;
    }
}

/* Sends the next train as one datagram. Returns false if the socket is full. */
static bool send_some(udp *u)
{
    train t;
    couple(u, &t);
    const packet *first = &u->batch[u->first];
    struct msghdr message = {.msg_iov = t.data, .msg_iovlen = t.pieces};
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons((uint16_t)first->to.udp_port),
                             .sin_addr.s_addr = htonl(first->to.ip)};
    if (to.sin_port) {
        message.msg_name = &to;
        message.msg_namelen = sizeof to;
    }
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))] = {0};
    if (t.count > 1) {
        uint16_t segment = (uint16_t)first->size;
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *c = CMSG_FIRSTHDR(&message);
        c->cmsg_level = SOL_UDP;
        c->cmsg_type = UDP_SEGMENT;
        c->cmsg_len = CMSG_LEN(sizeof segment);
        memcpy(CMSG_DATA(c), &segment, sizeof segment);
    }
    if (sendmsg(u->socket, &message, MSG_DONTWAIT) < 0) {
        if (errno == EAGAIN)
            return false;
        /* A device with no checksum offload refuses segmentation, and so does a path on which
         * each packet is fragmented. Any other error is a loss. */
        if (t.count > 1 && (errno == EIO || errno == EINVAL || errno == EMSGSIZE)) {
            u->segmenting = false;
            return true;
        }
    }
    for (size_t i = 0; i < t.count; i++)
        t.packets[i]->size = 0;
    while (u->first < u->count && !u->batch[u->first].size)
        u->first++;
    return true;
}

bool udp_send(udp *u, ns_engine *engine, uint64_t now)
{
    for (;;) {
        if (u->first == u->count)
            fill_batch(u, engine, now);
        if (!u->count)
            return true;
        if (!send_some(u))
            return false;
    }
}

static size_t segment_size(struct msghdr *message, size_t size)
{
    for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
        int segment;
        if (c->cmsg_level == SOL_UDP && c->cmsg_type == UDP_GRO) {
            memcpy(&segment, CMSG_DATA(c), sizeof segment);
            return segment > 0 ? (size_t)segment : size;
        }
    }
    return size;
}

bool udp_receive(udp *u, ns_engine *engine, uint64_t now)
{
    struct iovec data[READS];
    struct mmsghdr messages[READS];
    struct sockaddr_in from[READS] = {{0}};
    _Alignas(struct cmsghdr) char control[READS][CMSG_SPACE(sizeof(int))];
    for (int i = 0; i < READS; i++) {
        data[i] = (struct iovec){u->in[i], READ_BYTES};
        messages[i].msg_hdr = (struct msghdr){.msg_name = &from[i], .msg_namelen = sizeof *from,
                                              .msg_iov = &data[i], .msg_iovlen = 1,
                                              .msg_control = control[i],
                                              .msg_controllen = sizeof control[i]};
    }
    int count = recvmmsg(u->socket, messages, READS, MSG_DONTWAIT, NULL);
    for (int i = 0; i < count; i++) {
        bool known = ns_engine_knows(engine, ntohl(from[i].sin_addr.s_addr), ntohs(from[i].sin_port));
        size_t size = messages[i].msg_len, segment = segment_size(&messages[i].msg_hdr, size);
        /* The engine is shown no byte of a stranger's packet, and so counts it as foreign. */
        for (size_t at = 0; at < size; at += segment)
            ns_engine_receive(engine, u->in[i] + at, known ? MIN(segment, size - at) : 0, now);
    }
    return count == READS;
}
