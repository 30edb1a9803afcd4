// netsum for the Tofino Native Architecture. p4src/README.md says what has been checked.

#include <core.p4>
#if __TARGET_TOFINO__ == 1
#include <tna.p4>
#else
#include <t2na.p4>
#endif

// Registers belong to a pipe, so the controller's sweeps must enter the one that the ranks are on.
// This is pipe 0's Ethernet port to the CPU.
#ifndef CPU_PORT
#define CPU_PORT (__TARGET_TOFINO__ == 1 ? 9w64 : 9w2)
#endif

// A queue is congested from 2^11 cells: 164 kB on Tofino 1, 13 microseconds at 100 Gbit/s.
#define CONGESTED_BITS 11

#define TNA
#define LESSER(a, b) min(a, b)
#define COUNTER(bits) Counter<bit<64>, bit<(bits)>>(1 << (bits), CounterType_t.PACKETS)
typedef QueueId_t queue_t;
#include "shared/all.p4"

// The stages count on metadata that starts at zero.
@pa_auto_init_metadata
parser NetsumIngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                           out ingress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        meta.ingress_port = intrinsic.ingress_port;
        transition select(intrinsic.ingress_port) {
            CPU_PORT: from_controller;
            default: parse_ethernet;
        }
    }
    state from_controller {
        meta.from_controller = 1;
        transition parse_ethernet;
    }
    #define EXTRACT_PAYLOAD packet.extract(hdr.payload);
    #include "shared/parser.p4"
    #undef EXTRACT_PAYLOAD
}

control NetsumIngress(inout headers_t hdr, inout metadata_t meta,
                      in ingress_intrinsic_metadata_t intrinsic,
                      in ingress_intrinsic_metadata_from_parser_t from_parser,
                      inout ingress_intrinsic_metadata_for_deparser_t for_deparser,
                      inout ingress_intrinsic_metadata_for_tm_t for_manager) {
    Stages() stages;

    apply {
        stages.apply(hdr, meta);

        if (meta.drop != DROP_NONE) {
            for_deparser.drop_ctl = 1;
        } else if (meta.multicast_group == 0) {
            for_manager.ucast_egress_port = meta.egress_port;
        } else {
            for_manager.mcast_grp_a = meta.multicast_group;
            // A flooded frame does not return to its sender. A result does.
            if (meta.for_switch == 0) { for_manager.level2_exclusion_id = meta.ingress_port; }
        }
    }
}

control NetsumIngressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                              in ingress_intrinsic_metadata_for_deparser_t for_deparser) {
    apply { packet.emit(hdr); }
}

parser NetsumEgressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                          out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        transition parse_ethernet;
    }
    // Egress leaves the words alone, and ingress needs the containers.
    #define EXTRACT_PAYLOAD
    #include "shared/parser.p4"
}

control NetsumEgress(inout headers_t hdr, inout metadata_t meta,
                     in egress_intrinsic_metadata_t intrinsic,
                     in egress_intrinsic_metadata_from_parser_t from_parser,
                     inout egress_intrinsic_metadata_for_deparser_t for_deparser,
                     inout egress_intrinsic_metadata_for_output_port_t for_port) {
    Addresses() addresses;

    apply {
        if (hdr.netsum.isValid()) {
            bool discard;
            addresses.apply(hdr, intrinsic.egress_port, intrinsic.egress_rid, discard);
            if (intrinsic.deq_qdepth[18:CONGESTED_BITS] != 0) { MARK_CONGESTED(hdr); }
            if (discard) { for_deparser.drop_ctl = 1; }
        }
    }
}

control NetsumEgressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                             in egress_intrinsic_metadata_for_deparser_t for_deparser) {
    Checksum() checksum;

    apply {
        hdr.ipv4.checksum = checksum.update(IPV4_FIELDS(hdr.ipv4));
        packet.emit(hdr);
    }
}

Pipeline(NetsumIngressParser(), NetsumIngress(), NetsumIngressDeparser(), NetsumEgressParser(),
         NetsumEgress(), NetsumEgressDeparser()) pipe;

@pkginfo(name = "netsum")
Switch(pipe) main;
