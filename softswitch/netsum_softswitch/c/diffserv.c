/* The program of a wire that has a rate: a DiffServ hop between two ports (RFC 2474).
 * An IPv4 frame's DSCP holds its priority in its first three bits. */
#include "core.h"

enum { ETHER_TYPE = 12, TOS = 15 };

static u32 dscp(const u8 *frame, size_t length) {
    bool ipv4 = length > TOS && frame[ETHER_TYPE] == 8 && frame[ETHER_TYPE + 1] == 0;
    return ipv4 ? frame[TOS] >> 2 : 0;
}

static bool ingress(void *state, void *counters, const struct ss_table *tables,
                    struct ss_packet *packet, void *headers, const u8 *frame) {
    (void)counters, (void)tables, (void)headers;
    const struct ss_diffserv *hop = state;
    packet->port = (u32)hop->ports[packet->ingress_port == hop->ports[0]];
    packet->priority = dscp(frame, packet->length) >> 3;
    packet->rest = frame;
    packet->rest_length = packet->length;
    return true;
}

static ptrdiff_t egress(void *state, void *counters, const struct ss_table *tables,
                        const struct ss_packet *packet, const void *headers,
                        const struct ss_departure *departure, u8 *out) {
    (void)state, (void)counters, (void)tables, (void)headers, (void)departure;
    memcpy(out, packet->rest, packet->length);
    return (ptrdiff_t)packet->length;
}

const struct ss_pipeline *ss_diffserv_pipeline(void) {
    static const struct ss_pipeline pipeline = {
        .state_size = sizeof(struct ss_diffserv), .ingress = ingress, .egress = egress};
    return &pipeline;
}
