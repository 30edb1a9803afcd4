// netsum for v1model: BMv2 and the embedded switch.

#define V1MODEL_VERSION 20200408
#include <core.p4>
#include <v1model.p4>

#define LESSER(a, b) (a < b ? a : b)
#define COUNTER(bits) counter<bit<(bits)>>(1 << (bits), CounterType.packets)
#define EXTRACT_PAYLOAD packet.extract(hdr.payload);
#define APART
typedef bit<3> queue_t;
#include "shared/all.p4"

const port_t CPU_PORT = 510;
// Microseconds in a queue. Software switches send in bursts, which must not count as congestion.
const bit<32> CONGESTED_WAIT = 4096;

parser NetsumParser(packet_in packet, out headers_t hdr, inout metadata_t meta,
                    inout standard_metadata_t standard) {
    state start { transition parse_ethernet; }
    #include "shared/parser.p4"
}

control NetsumVerifyChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply { }
}

control NetsumIngress(inout headers_t hdr, inout metadata_t meta,
                      inout standard_metadata_t standard) {
    Stages() stages;
    Queues() queues;

    apply {
        meta.ingress_port = standard.ingress_port;
        if (standard.ingress_port == CPU_PORT) { meta.from_controller = 1; }
        // A frame too short for its Ethernet header is counted as malformed.
        if (!hdr.ethernet.isValid()) { meta.for_switch = 1; }

        stages.apply(hdr, meta);

        if (meta.drop != DROP_NONE) {
            mark_to_drop(standard);
        } else {
            queues.apply(hdr, meta.layer, standard.priority);
            standard.egress_spec = meta.egress_port;
            standard.mcast_grp = meta.multicast_group;
        }
    }
}

control NetsumEgress(inout headers_t hdr, inout metadata_t meta,
                     inout standard_metadata_t standard) {
    Addresses() addresses;
    Shedding() shedding;

    apply {
        bool discard;
        if (hdr.netsum.isValid()) {
            addresses.apply(hdr, standard.egress_port, standard.egress_rid, discard);
            if (meta.climbs == 1 && meta.spine_udp_port != 0) {
                hdr.ipv4.dst = meta.spine_ip;
                hdr.udp.dst = meta.spine_udp_port;
            }
            if (standard.deq_timedelta >= CONGESTED_WAIT) { MARK_CONGESTED(hdr); }
        } else {
            discard = standard.egress_port == standard.ingress_port;
        }
        shedding.apply(hdr, standard.deq_qdepth, discard);
        if (discard) { mark_to_drop(standard); }
    }
}

control NetsumComputeChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), IPV4_FIELDS(hdr.ipv4), hdr.ipv4.checksum,
                        HashAlgorithm.csum16);
    }
}

control NetsumDeparser(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

@pkginfo(name = "netsum")
V1Switch(NetsumParser(), NetsumVerifyChecksum(), NetsumIngress(), NetsumEgress(),
         NetsumComputeChecksum(), NetsumDeparser()) main;
