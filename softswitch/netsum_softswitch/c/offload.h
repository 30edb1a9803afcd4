/* Segmentation and its inverse, for TCP and UDP over IPv4 and IPv6. The kernel describes a train,
 * which is many frames of one flow under one set of headers, with a struct virtio_net_hdr. */
#ifndef SS_OFFLOAD_H
#define SS_OFFLOAD_H

#include <linux/virtio_net.h>

#include "port.h"

enum { SS_MAX_HEADERS = 144 };

/* Offsets in a frame that is one whole TCP segment or UDP datagram. */
struct ss_layers {
    size_t network, transport, payload;
    bool ipv6, tcp;
};

/* Frames that the kernel can make again from the first one's headers and all their payloads. */
struct ss_train {
    struct ss_layers layers;
    const u8 *first, *last;
    size_t count, size, payload_bytes;
    bool open; /* whether another frame may join */
};

/* Gives the receiver the frames that a wire would carry, and returns their count. Each one's
 * headers overwrite the end of the one before. */
size_t ss_segment(const struct virtio_net_hdr *offload, u8 *frame, size_t length,
                  struct ss_receiver receiver);

/* A train of one, which is open if the frame can travel with others. */
struct ss_train ss_train_of(const u8 *frame, size_t length);
/* Adds a train of one to the end of another, if it continues it. */
bool ss_train_join(struct ss_train *train, const struct ss_train *one);
/* Writes the layers.payload bytes of headers that stand for a train of several. */
struct virtio_net_hdr ss_train_headers(const struct ss_train *train, u8 *headers);

#endif
