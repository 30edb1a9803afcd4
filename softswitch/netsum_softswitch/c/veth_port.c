/* A port on a packet socket with PACKET_VNET_HDR and PACKET_AUXDATA. Trains cross the kernel whole
 * in both directions, and the loop sees the frames that a wire would carry. */
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "generated.h"
#include "offload.h"

/* What may wait for a flush. It is room for the longest train, with every frame's headers. */
enum { FRAMES = 128, WAITING_BYTES = 72 << 10 };
enum { MACS = 2 * ETH_ALEN, VLAN_BYTES = 4 };
/* Ethernet, IPv4 and UDP: corruption meets the same bytes as on a UDP port. */
enum { SPARED_BYTES = 42 };

struct veth_port {
    struct ss_port port;
    bool joins[2]; /* UDP, and TCP */
    /* The kernel holds only single frames to the MTU, so trains keep to lengths that it took. */
    size_t longest_taken;
    size_t used, frame_count, train_count;
    struct iovec frames[FRAMES];
    struct ss_train trains[FRAMES];
    u8 out[WAITING_BYTES + SS_MAX_FRAME];
};

struct control {
    _Alignas(struct cmsghdr) char
        bytes[CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(struct tpacket_auxdata))];
};

/* The kernel moves a VLAN tag out of the frame. Puts it back, and returns the bytes that adds. */
static size_t retag(struct msghdr *message, u8 *frame) {
    struct tpacket_auxdata about = {0};
    ss_ancillary(message, SOL_PACKET, PACKET_AUXDATA, &about, sizeof about);
    if (!(about.tp_status & TP_STATUS_VLAN_VALID)) return 0;
    u8 *tagged = memmove(frame - VLAN_BYTES, frame, MACS);
    ss_put(tagged + MACS, 0, 32, (u32)about.tp_vlan_tpid << 16 | about.tp_vlan_tci);
    return VLAN_BYTES;
}

static void receive(struct ss_port *port, struct ss_inbox *inbox, struct ss_receiver receiver) {
    struct mmsghdr messages[SS_READS];
    struct virtio_net_hdr offloads[SS_READS];
    struct iovec data[SS_READS][2];
    struct control controls[SS_READS];
    for (int i = 0; i < SS_READS; i++) {
        data[i][0] = (struct iovec){&offloads[i], sizeof *offloads};
        data[i][1] = (struct iovec){inbox->messages[i] + VLAN_BYTES,
                                    sizeof inbox->messages[i] - VLAN_BYTES};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = data[i], .msg_iovlen = 2,
                                              .msg_control = &controls[i],
                                              .msg_controllen = sizeof *controls};
    }
    int count = recvmmsg(port->fd, messages, SS_READS, MSG_DONTWAIT, NULL);
    if (count > 0) ss_note_arrival(port, &messages->msg_hdr);
    for (int i = 0; i < count; i++) {
        if (messages[i].msg_hdr.msg_flags & MSG_TRUNC) continue;
        u8 *frame = data[i][1].iov_base;
        size_t tag = retag(&messages[i].msg_hdr, frame);
        offloads[i].csum_start += (u16)tag;
        size_t length = messages[i].msg_len - sizeof *offloads + tag;
        port->received += ss_segment(&offloads[i], frame - tag, length, receiver);
    }
}

/* A train that the kernel refuses is lost, as at a full queue, unless the kernel does not know its
 * kind. Then its frames, and all others of that protocol, go one by one. */
static void refused(struct veth_port *veth, const struct ss_train *train,
                    const struct iovec *frames, int error) {
    size_t sent = 0;
    for (size_t i = 0; train->count > 1 && error == EINVAL && i < train->count; i++) {
        struct virtio_net_hdr plain = {0};
        struct iovec data[] = {{&plain, sizeof plain}, frames[i]};
        struct msghdr message = {.msg_iov = data, .msg_iovlen = 2};
        sent += sendmsg(veth->port.fd, &message, MSG_DONTWAIT) >= 0;
    }
    if (sent) veth->joins[train->layers.tcp] = false;
    veth->port.sent += sent;
    veth->port.unsent += train->count - sent;
}

struct front {
    struct virtio_net_hdr offload;
    u8 headers[SS_MAX_HEADERS];
};

/* Lists a train's message in data: its front, and then each frame past the shared headers. */
static struct msghdr gather(const struct ss_train *train, const struct iovec *frames,
                            struct front *front, struct iovec *data) {
    size_t shared = train->count > 1 ? train->layers.payload : 0;
    front->offload = shared ? ss_train_headers(train, front->headers) : (struct virtio_net_hdr){0};
    data[0] = (struct iovec){front, offsetof(struct front, headers) + shared};
    for (size_t i = 0; i < train->count; i++)
        data[1 + i] = (struct iovec){(u8 *)frames[i].iov_base + shared, frames[i].iov_len - shared};
    return (struct msghdr){.msg_iov = data, .msg_iovlen = 1 + train->count};
}

static void flush(struct ss_port *port) {
    struct veth_port *veth = (struct veth_port *)port;
    struct mmsghdr messages[FRAMES];
    struct front fronts[FRAMES];
    struct iovec data[2 * FRAMES];
    for (size_t t = 0, f = 0; t < veth->train_count; f += veth->trains[t++].count)
        messages[t].msg_hdr = gather(&veth->trains[t], veth->frames + f, &fronts[t], data + t + f);
    for (size_t t = 0, f = 0; t < veth->train_count;) {
        int done = sendmmsg(port->fd, messages + t, (u32)(veth->train_count - t), MSG_DONTWAIT);
        if (done <= 0) {
            refused(veth, &veth->trains[t], veth->frames + f, errno);
            f += veth->trains[t++].count;
        }
        for (; done > 0; done--, f += veth->trains[t++].count) {
            port->sent += veth->trains[t].count;
            if (veth->trains[t].open && veth->frames[f].iov_len > veth->longest_taken)
                veth->longest_taken = veth->frames[f].iov_len;
        }
    }
    veth->used = veth->frame_count = veth->train_count = 0;
}

/* commit keeps used within WAITING_BYTES, so the longest frame always fits. */
static u8 *reserve(struct ss_port *port, size_t size) {
    (void)size;
    struct veth_port *veth = (struct veth_port *)port;
    return veth->out + veth->used;
}

static void commit(struct ss_port *port, ptrdiff_t committed) {
    if (committed < 0) return;
    struct veth_port *veth = (struct veth_port *)port;
    size_t length = (size_t)committed;
    u8 *frame = veth->out + veth->used;
    struct ss_train one = ss_train_of(frame, length), *next = veth->trains + veth->train_count;
    one.open &= veth->joins[one.layers.tcp];
    if (!veth->train_count || !ss_train_join(next - 1, &one))
        veth->trains[veth->train_count++] = one;
    veth->frames[veth->frame_count++] = (struct iovec){frame, length};
    veth->used += length;
    bool untried = one.open && length > veth->longest_taken;
    if (untried || veth->used > WAITING_BYTES || veth->frame_count == FRAMES) flush(port);
}

struct ss_port *ss_veth_port_new(int fd, u32 number, bool offload) {
    struct veth_port *veth = calloc(1, sizeof *veth);
    if (!veth) return NULL;
    veth->port = (struct ss_port){.fd = fd, .number = number, .spared_bytes = SPARED_BYTES,
                                  .receive = receive, .reserve = reserve, .commit = commit,
                                  .flush = flush};
    (void)setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &(int){1}, sizeof(int));
    veth->joins[0] = veth->joins[1] = offload;
    return &veth->port;
}
