#include "offload.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "generated.h"

/* Offsets in each header, and the headers' least sizes. */
enum { ETHER_TYPE = 12, VLAN_BYTES = 4 };
enum { V4_LENGTH = 2, V4_ID = 4, V4_FRAGMENT = 6, V4_PROTOCOL = 9, V4_CHECKSUM = 10,
       V4_ADDRESSES = 12, V4_BYTES = 20 };
enum { V6_LENGTH = 4, V6_PROTOCOL = 6, V6_ADDRESSES = 8, V6_BYTES = 40 };
enum { TCP_SEQUENCE = 4, TCP_OFFSET = 12, TCP_FLAGS = 13, TCP_CHECKSUM = 16, TCP_BYTES = 20 };
enum { UDP_LENGTH = 4, UDP_CHECKSUM = 6, UDP_BYTES = 8 };
enum { FIN = 0x01, PSH = 0x08, ACK = 0x10, ECE = 0x40, CWR = 0x80, DONT_FRAGMENT = 0x4000 };
/* VIRTIO_NET_HDR_GSO_UDP_L4, which headers before Linux 6.2 lack, and the limits on a train. */
enum { GSO_UDP = 5, TRAIN_BYTES = 65535, TRAIN_FRAMES = 64 };

static size_t get16(const u8 *at) { return ss_get(at, 0, 16); }
static void put16(u8 *at, size_t value) { ss_put(at, 0, 16, value & 0xffff); }

static u16 fold(u64 sum) {
    while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
    return (u16)sum;
}

/* The ones' complement sum of big-endian pairs. Byte order commutes with it, so it swaps last. */
SS_CLONES static u16 sum16(const u8 *bytes, size_t length) {
    u64 sum = 0;
    u32 word;
    for (size_t i = 0; i < length / 4; i++) {
        memcpy(&word, bytes + 4 * i, 4);
        sum += word;
    }
    for (size_t i = length & ~(size_t)3; i < length; i++) sum += (u64)bytes[i] << i % 2 * 8;
    return __builtin_bswap16(fold(sum));
}

static u16 pseudo_header(const u8 *frame, size_t length, struct ss_layers at) {
    const u8 *ip = frame + at.network;
    u64 addresses = at.ipv6 ? sum16(ip + V6_ADDRESSES, 32) : sum16(ip + V4_ADDRESSES, 8);
    return fold(addresses + (at.tcp ? IPPROTO_TCP : IPPROTO_UDP) + length - at.transport);
}

static size_t checksum_offset(struct ss_layers at) { return at.tcp ? TCP_CHECKSUM : UDP_CHECKSUM; }

static bool parse(const u8 *frame, size_t length, struct ss_layers *at) {
    if (length < ETH_HLEN + V4_BYTES + UDP_BYTES) return false;
    size_t network = ETH_HLEN, type = get16(frame + ETHER_TYPE), transport, end;
    for (int tags = 0; tags < 2 && (type == ETH_P_8021Q || type == ETH_P_8021AD); tags++) {
        network += VLAN_BYTES;
        type = get16(frame + network - 2);
    }
    const u8 *ip = frame + network;
    bool ipv6 = type == ETH_P_IPV6;
    if (ipv6) {
        transport = network + V6_BYTES;
        end = transport + get16(ip + V6_LENGTH);
    } else {
        if (type != ETH_P_IP || (ip[0] & 15) < 5 || get16(ip + V4_FRAGMENT) & 0x3fff) return false;
        transport = network + 4 * (size_t)(ip[0] & 15);
        end = network + get16(ip + V4_LENGTH);
    }
    u8 protocol = ip[ipv6 ? V6_PROTOCOL : V4_PROTOCOL];
    bool tcp = protocol == IPPROTO_TCP;
    size_t least = transport + (tcp ? TCP_BYTES : UDP_BYTES);
    if (end != length || least > length || !(tcp || protocol == IPPROTO_UDP)) return false;
    size_t payload = tcp ? transport + 4 * (size_t)(frame[transport + TCP_OFFSET] >> 4) : least;
    *at = (struct ss_layers){network, transport, payload, ipv6, tcp};
    return least <= payload && payload <= length && payload <= SS_MAX_HEADERS;
}

/* Fits the headers to a frame of this length, with the transport's checksum only begun. */
static void resize(u8 *headers, size_t length, struct ss_layers at) {
    u8 *ip = headers + at.network;
    if (at.ipv6) {
        put16(ip + V6_LENGTH, length - at.transport);
    } else {
        put16(ip + V4_LENGTH, length - at.network);
        put16(ip + V4_CHECKSUM, 0);
        put16(ip + V4_CHECKSUM, sum16(ip, at.transport - at.network) ^ 0xffffu);
    }
    if (!at.tcp) put16(headers + at.transport + UDP_LENGTH, length - at.transport);
    put16(headers + at.transport + checksum_offset(at), pseudo_header(headers, length, at));
}

/* To UDP a checksum of zero means none, so it is written as its other form. */
static void finish_checksum(u8 *transport, size_t length, size_t offset) {
    u16 sum = sum16(transport, length);
    put16(transport + offset, sum == 0xffff ? sum : sum ^ 0xffffu);
}

size_t ss_segment(const struct virtio_net_hdr *offload, u8 *frame, size_t length,
                  struct ss_receiver receiver) {
    bool begun = offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;
    size_t start = offload->csum_start, size = offload->gso_size, count = 0;
    if (offload->gso_type == VIRTIO_NET_HDR_GSO_NONE) {
        if (begun && start + offload->csum_offset + 2 <= length)
            finish_checksum(frame + start, length - start, offload->csum_offset);
        receiver.take(receiver.context, frame, length);
        return 1;
    }
    struct ss_layers at;
    /* In a tunnel's train, the checksum starts at an inner header. */
    if (!size || !parse(frame, length, &at) || (begun && start != at.transport)) return 0;
    u8 headers[SS_MAX_HEADERS];
    memcpy(headers, frame, at.payload);
    for (size_t done = 0, total = length - at.payload; done < total; done += size, count++) {
        u8 *one = memcpy(frame + done, headers, at.payload);
        u8 *ip = one + at.network, *transport = one + at.transport;
        bool last = total - done <= size;
        size_t bytes = at.payload + (last ? total - done : size);
        if (!at.ipv6) put16(ip + V4_ID, get16(ip + V4_ID) + count);
        if (at.tcp) {
            u8 *sequence = transport + TCP_SEQUENCE;
            ss_put(sequence, 0, 32, (u32)(ss_get(sequence, 0, 32) + done));
            transport[TCP_FLAGS] &= (u8)~((last ? 0 : FIN | PSH) | (done ? CWR : 0));
        }
        resize(one, bytes, at);
        finish_checksum(transport, bytes - at.transport, checksum_offset(at));
        receiver.take(receiver.context, one, bytes);
    }
    return count;
}

/* The receiver trusts a train's checksums, so a damaged frame must travel alone to be caught. */
static bool sound(const u8 *frame, size_t length, struct ss_layers at) {
    const u8 *transport = frame + at.transport;
    size_t bytes = length - at.transport;
    if (!at.ipv6 && sum16(frame + at.network, at.transport - at.network) != 0xffff) return false;
    if (!at.tcp && get16(transport + UDP_LENGTH) != bytes) return false;
    if (!at.tcp && !get16(transport + UDP_CHECKSUM)) return !at.ipv6;
    return fold((u64)pseudo_header(frame, length, at) + sum16(transport, bytes)) == 0xffff;
}

struct ss_train ss_train_of(const u8 *frame, size_t length) {
    struct ss_train train = {.first = frame, .last = frame, .count = 1};
    struct ss_layers at;
    if (!parse(frame, length, &at) || at.network != ETH_HLEN || at.payload == length) return train;
    if (at.tcp && (frame[at.transport + TCP_FLAGS] & ~(PSH | ECE)) != ACK) return train;
    train.layers = at;
    train.size = train.payload_bytes = length - at.payload;
    train.open = sound(frame, length, at);
    return train;
}

/* Copies the headers, without the fields that differ along a train. */
static void shared_headers(u8 *to, const u8 *frame, struct ss_layers at) {
    u8 *ip = (u8 *)memcpy(to, frame, at.payload) + at.network, *transport = to + at.transport;
    put16(ip + (at.ipv6 ? V6_LENGTH : V4_LENGTH), 0);
    put16(transport + checksum_offset(at), 0);
    if (!at.ipv6) {
        put16(ip + V4_ID, 0);
        put16(ip + V4_CHECKSUM, 0);
    }
    if (at.tcp) {
        memset(transport + TCP_SEQUENCE, 0, 4);
        transport[TCP_FLAGS] &= (u8)~PSH;
    } else {
        put16(transport + UDP_LENGTH, 0);
    }
}

static bool follows(const struct ss_train *train, const u8 *frame) {
    struct ss_layers at = train->layers;
    const u8 *ip = frame + at.network, *last = train->last;
    /* The id of a packet that is never fragmented means nothing (RFC 6864). */
    if (!at.ipv6 && !(get16(ip + V4_FRAGMENT) & DONT_FRAGMENT) &&
        get16(ip + V4_ID) != (u16)(get16(last + at.network + V4_ID) + 1))
        return false;
    size_t sequence = at.transport + TCP_SEQUENCE;
    return !at.tcp || (!(last[at.transport + TCP_FLAGS] & PSH) &&
                       ss_get(frame + sequence, 0, 32) ==
                           (u32)(ss_get(last + sequence, 0, 32) + train->size));
}

bool ss_train_join(struct ss_train *train, const struct ss_train *one) {
    struct ss_layers at = train->layers;
    if (!train->open || !one->open || one->layers.payload != at.payload ||
        one->size > train->size || at.payload + train->payload_bytes + one->size > TRAIN_BYTES ||
        !follows(train, one->first))
        return false;
    u8 ours[SS_MAX_HEADERS], theirs[SS_MAX_HEADERS];
    shared_headers(ours, train->first, at);
    shared_headers(theirs, one->first, at);
    if (memcmp(ours, theirs, at.payload)) return false;
    train->last = one->first;
    train->payload_bytes += one->size;
    train->open = ++train->count < TRAIN_FRAMES && one->size == train->size;
    return true;
}

struct virtio_net_hdr ss_train_headers(const struct ss_train *train, u8 *headers) {
    struct ss_layers at = train->layers;
    memcpy(headers, train->first, at.payload);
    if (at.tcp) headers[at.transport + TCP_FLAGS] = train->last[at.transport + TCP_FLAGS];
    resize(headers, at.payload + train->payload_bytes, at);
    u8 tcp_type = at.ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
    return (struct virtio_net_hdr){
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM, .gso_type = at.tcp ? tcp_type : GSO_UDP,
        .hdr_len = (u16)at.payload, .gso_size = (u16)train->size,
        .csum_start = (u16)at.transport, .csum_offset = (u16)checksum_offset(at)};
}
