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
enum { READS = 8, READ_BYTES = 65536 };

struct udp {
    int socket;
    size_t packet_bytes;
    bool segmenting;
    /* The batch being sent: packets from first to count, which start at byte offset. */
    size_t sizes[SEGMENTS], first, count, offset;
    ns_switch to[SEGMENTS];
    _Alignas(64) uint8_t out[READ_BYTES];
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
    u->first = u->count = u->offset = 0;
    u->segmenting = !setsockopt(socket, SOL_UDP, UDP_SEGMENT, &off, sizeof off);
    /* Without receive offload, each read is simply one packet. */
    (void)setsockopt(socket, SOL_UDP, UDP_GRO, &on, sizeof on);
    return u;
}

void udp_free(udp *u)
{
    free(u);
}

static void fill_batch(udp *u, ns_engine *engine, uint64_t now)
{
    u->first = u->count = u->offset = 0;
    for (size_t used = 0; u->count < SEGMENTS && used + u->packet_bytes <= DATAGRAM_BYTES;) {
        size_t size = ns_engine_poll(engine, u->out + used, now);
        if (!size)
            break;
        u->to[u->count] = *ns_engine_destination(engine);
        u->sizes[u->count++] = size;
        used += size;
    }
}

static bool joins_train(const udp *u, size_t index)
{
    return u->segmenting && index < u->count && u->sizes[index] == u->sizes[u->first] &&
           u->to[index].id == u->to[u->first].id;
}

/* Sends the next packets of one size, for one switch, as one datagram. Returns false if the socket
 * is full. */
static bool send_some(udp *u)
{
    size_t size = u->sizes[u->first], packets = 1;
    while (joins_train(u, u->first + packets))
        packets++;

    struct iovec data = {u->out + u->offset, packets * size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    const ns_switch *to = &u->to[u->first];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)to->udp_port),
                                  .sin_addr.s_addr = htonl(to->ip)};
    if (to->udp_port) {
        message.msg_name = &address;
        message.msg_namelen = sizeof address;
    }
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))] = {0};
    if (packets > 1) {
        uint16_t segment = (uint16_t)size;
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
        if (packets > 1 && (errno == EIO || errno == EINVAL || errno == EMSGSIZE)) {
            u->segmenting = false;
            return true;
        }
    }
    u->first += packets;
    u->offset += packets * size;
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
        if (!ns_engine_knows(engine, ntohl(from[i].sin_addr.s_addr), ntohs(from[i].sin_port)))
            continue;
        size_t size = messages[i].msg_len, segment = segment_size(&messages[i].msg_hdr, size);
        for (size_t at = 0; at < size; at += segment)
            ns_engine_receive(engine, u->in[i] + at, MIN(segment, size - at), now);
    }
    return count == READS;
}
