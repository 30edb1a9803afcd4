/* A port on a UDP socket. A datagram that arrives is given Ethernet, IPv4 and UDP headers. A frame
 * that leaves loses them, and its payload goes to the address that they name. A datagram that
 * begins with the controller's MAC is addressed to that, and not to the switch. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "generated.h"
#include "port.h"

/* Offsets in a frame whose IPv4 header has no options. */
enum { SOURCE_MAC = 6, ETHER_TYPE = 12, IPV4 = 14, IP_LENGTH = 16, FRAGMENT = 20, TTL = 22,
       PROTOCOL = 23, CHECKSUM = 24, SOURCE_IP = 26, TARGET_IP = 30, UDP = 34, HEADERS = 42 };
/* Offsets in the UDP header. */
enum { TARGET_PORT = 2, UDP_LENGTH = 4, UDP_BYTES = 8 };
/* The kernel's limits on one segmented datagram. */
enum { TRAIN_BYTES = 65507, TRAIN_PAYLOADS = 64 };
enum { TRAINS = 64 };

/* Payloads of one size for one address, back to back. They cross the kernel as one datagram. */
struct train {
    u64 to; /* the IPv4 address, above the port's 16 bits */
    size_t start, size, count;
};

struct udp_port {
    struct ss_port port;
    bool segmenting;
    u8 template[HEADERS], controller_mac[SOURCE_MAC];
    /* The deparser writes a payload in its place in the train, so its headers lie for a moment on
     * the end of the payload before. */
    u8 covered[HEADERS];
    size_t used, train_count;
    struct train trains[TRAINS];
    u8 out[SS_HEADROOM + TRAIN_BYTES + SS_MAX_FRAME];
};

struct control {
    _Alignas(struct cmsghdr) char
        bytes[CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(int))];
};

static size_t get16(const u8 *at) { return ss_get(at, 0, 16); }
static void put16(u8 *at, size_t value) { ss_put(at, 0, 16, value & 0xffff); }

static void set_length(u8 *headers, size_t payload) {
    put16(headers + IP_LENGTH, HEADERS - IPV4 + payload);
    put16(headers + UDP + UDP_LENGTH, UDP_BYTES + payload);
    put16(headers + CHECKSUM, 0);
    put16(headers + CHECKSUM, ss_csum16((struct ss_input){headers + IPV4, UDP - IPV4, NULL, 0}));
}

static size_t segment_size(struct msghdr *message, size_t length) {
    int size = 0;
    ss_ancillary(message, SOL_UDP, UDP_GRO, &size, sizeof size);
    return size > 0 && (size_t)size < length ? (size_t)size : length;
}

/* Each payload's headers overwrite the end of the one before, which is done with. */
static void split(struct udp_port *udp, struct mmsghdr *message, struct ss_receiver receiver) {
    const struct sockaddr_in *from = message->msg_hdr.msg_name;
    u8 headers[HEADERS], *payload = message->msg_hdr.msg_iov->iov_base;
    size_t left = message->msg_len, size = segment_size(&message->msg_hdr, left);
    memcpy(headers, udp->template, HEADERS);
    memcpy(headers + SOURCE_IP, &from->sin_addr, 4);
    memcpy(headers + UDP, &from->sin_port, 2);
    if (left >= SOURCE_MAC && !memcmp(payload, udp->controller_mac, SOURCE_MAC))
        memcpy(headers, udp->controller_mac, SOURCE_MAC);
    udp->port.received += left ? (left + size - 1) / size : 1;
    /* Once for the payloads of full size, and again if the last is shorter. */
    do {
        set_length(headers, size);
        do {
            memcpy(payload - HEADERS, headers, HEADERS);
            receiver.take(receiver.context, payload - HEADERS, HEADERS + size);
            payload += size;
            left -= size;
        } while (left && left >= size);
        size = left;
    } while (left);
}

static void receive(struct ss_port *port, struct ss_inbox *inbox, struct ss_receiver receiver) {
    struct mmsghdr messages[SS_READS];
    struct iovec data[SS_READS];
    struct sockaddr_in from[SS_READS];
    struct control controls[SS_READS];
    for (int i = 0; i < SS_READS; i++) {
        data[i] = (struct iovec){inbox->messages[i] + SS_HEADROOM, SS_READ_BYTES};
        messages[i].msg_hdr = (struct msghdr){
            .msg_name = &from[i], .msg_namelen = sizeof *from, .msg_iov = &data[i], .msg_iovlen = 1,
            .msg_control = &controls[i], .msg_controllen = sizeof *controls};
    }
    int count = recvmmsg(port->fd, messages, SS_READS, MSG_DONTWAIT, NULL);
    if (count > 0) ss_note_arrival(port, &messages->msg_hdr);
    for (int i = 0; i < count; i++) split((struct udp_port *)port, &messages[i], receiver);
}

static u8 *payloads(struct udp_port *udp) { return udp->out + SS_HEADROOM; }

static struct sockaddr_in address(const struct train *train) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((u16)train->to),
                                .sin_addr.s_addr = htonl((u32)(train->to >> 16))};
}

static void ask_for_segments(struct msghdr *message, struct control *room, u16 size) {
    *room = (struct control){{0}};
    message->msg_control = room;
    message->msg_controllen = CMSG_SPACE(sizeof size);
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    control->cmsg_level = SOL_UDP;
    control->cmsg_type = UDP_SEGMENT;
    control->cmsg_len = CMSG_LEN(sizeof size);
    memcpy(CMSG_DATA(control), &size, sizeof size);
}

/* A train that the kernel refuses is lost, as at a full queue, unless its payloads get through one
 * by one. Then the path cannot segment: its MTU is too small, or it has no checksum offload. */
static void refused(struct udp_port *udp, const struct train *train, int error) {
    struct sockaddr_in to = address(train);
    size_t sent = 0;
    if (train->count > 1 && (error == EIO || error == EINVAL || error == EMSGSIZE)) {
        for (size_t i = 0; i < train->count; i++)
            sent += sendto(udp->port.fd, payloads(udp) + train->start + i * train->size,
                           train->size, MSG_DONTWAIT, (struct sockaddr *)&to, sizeof to) >= 0;
    }
    if (sent) udp->segmenting = false;
    udp->port.sent += sent;
    udp->port.unsent += train->count - sent;
}

static void flush(struct ss_port *port) {
    struct udp_port *udp = (struct udp_port *)port;
    struct mmsghdr messages[TRAINS];
    struct iovec data[TRAINS];
    struct sockaddr_in to[TRAINS];
    struct control controls[TRAINS];
    for (size_t i = 0; i < udp->train_count; i++) {
        struct train *train = &udp->trains[i];
        data[i] = (struct iovec){payloads(udp) + train->start, train->count * train->size};
        to[i] = address(train);
        messages[i].msg_hdr = (struct msghdr){.msg_name = &to[i], .msg_namelen = sizeof *to,
                                              .msg_iov = &data[i], .msg_iovlen = 1};
        if (train->count > 1)
            ask_for_segments(&messages[i].msg_hdr, &controls[i], (u16)train->size);
    }
    for (size_t at = 0; at < udp->train_count;) {
        int done = sendmmsg(port->fd, messages + at, (u32)(udp->train_count - at), MSG_DONTWAIT);
        if (done <= 0) refused(udp, &udp->trains[at++], errno);
        for (; done > 0; done--) port->sent += udp->trains[at++].count;
    }
    udp->used = udp->train_count = 0;
}

/* commit keeps used within TRAIN_BYTES, so the longest frame always fits. */
static u8 *reserve(struct ss_port *port, size_t size) {
    (void)size;
    struct udp_port *udp = (struct udp_port *)port;
    u8 *frame = payloads(udp) + udp->used - HEADERS;
    memcpy(udp->covered, frame, HEADERS);
    return frame;
}

/* Makes a train of one, with its payload at frame + HEADERS. False if it is no whole datagram. */
static bool strip(u8 *frame, size_t length, struct train *train) {
    if (length < HEADERS || get16(frame + ETHER_TYPE) != 0x0800 || frame[IPV4] >> 4 != 4 ||
        frame[PROTOCOL] != IPPROTO_UDP || get16(frame + FRAGMENT) & 0x3fff)
        return false;
    size_t at = IPV4 + 4 * (size_t)(frame[IPV4] & 15);
    if (at < UDP || at + UDP_BYTES > length) return false;
    size_t udp_length = get16(frame + at + UDP_LENGTH);
    if (udp_length < UDP_BYTES || at + udp_length > length) return false;
    u64 to = ss_get(frame + TARGET_IP, 0, 32) << 16 | get16(frame + at + TARGET_PORT);
    *train = (struct train){.to = to, .size = udp_length - UDP_BYTES, .count = 1};
    if (at > UDP) memmove(frame + HEADERS, frame + at + UDP_BYTES, train->size);
    return true;
}

static bool couples(const struct train *train, const struct train *one) {
    return one->size && train->size == one->size && train->to == one->to &&
           train->count < TRAIN_PAYLOADS;
}

static void commit(struct ss_port *port, ptrdiff_t length) {
    struct udp_port *udp = (struct udp_port *)port;
    u8 *frame = payloads(udp) + udp->used - HEADERS;
    struct train one;
    bool leaves = length >= 0 && strip(frame, (size_t)length, &one);
    memcpy(frame, udp->covered, HEADERS);
    if (!leaves) {
        if (length >= 0) port->unsent++;
        return;
    }
    one.start = udp->used;
    udp->used += one.size;
    struct train *next = udp->trains + udp->train_count;
    if (udp->segmenting && udp->train_count && couples(next - 1, &one))
        next[-1].count++;
    else
        udp->trains[udp->train_count++] = one;
    /* Sending as soon as another would not fit keeps each train within the kernel's limit. */
    if (udp->used + one.size > TRAIN_BYTES || udp->train_count == TRAINS) flush(port);
}

struct ss_port *ss_udp_port_new(int fd, u32 number, const u8 *mac, const u8 *ip, u16 udp_port,
                                const u8 *controller_mac, bool offload) {
    struct udp_port *udp = calloc(1, sizeof *udp);
    if (!udp) return NULL;
    udp->port = (struct ss_port){.fd = fd, .number = number, .spared_bytes = HEADERS,
                                 .receive = receive, .reserve = reserve, .commit = commit,
                                 .flush = flush};
    udp->segmenting = offload && !setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){0}, sizeof(int));
    /* Where this fails, each read is simply one datagram. */
    if (offload) (void)setsockopt(fd, SOL_UDP, UDP_GRO, &(int){1}, sizeof(int));
    (void)setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &(int){1}, sizeof(int));
    memcpy(udp->controller_mac, controller_mac, SOURCE_MAC);
    u8 *headers = udp->template;
    memcpy(headers, mac, 6);
    headers[SOURCE_MAC] = 2; /* locally administered, and ending in the port's number */
    put16(headers + SOURCE_MAC + 4, number);
    put16(headers + ETHER_TYPE, 0x0800);
    headers[IPV4] = 0x45;
    headers[TTL] = 64;
    headers[PROTOCOL] = IPPROTO_UDP;
    memcpy(headers + TARGET_IP, ip, 4);
    put16(headers + UDP + TARGET_PORT, udp_port);
    return &udp->port;
}
