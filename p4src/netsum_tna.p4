// netsum for the Tofino Native Architecture. p4src/README.md says what has been checked.

#include <core.p4>
#if __TARGET_TOFINO__ == 1
#include <tna.p4>
#else
#include <t2na.p4>
#endif

// A queue is congested from 2^11 cells: 164 kB on Tofino 1, 13 microseconds at 100 Gbit/s.
#define CONGESTED_BITS 11

#define TNA
#define LESSER(a, b) min(a, b)
#define COUNTER(bits) Counter<bit<64>, bit<(bits)>>(1 << (bits), CounterType_t.PACKETS)
// Fields that are copied to one another must share a group of 16 containers, unless the copy goes
// through a hash unit.
#define APART @in_hash
typedef QueueId_t queue_t;
#include "shared/all.p4"

// A packing of the header that is known to fit.
@pa_container_size("ingress", "hdr.netsum.owner", 16, 16)
@pa_container_size("ingress", "hdr.netsum.seq", 16, 16)
@pa_container_size("ingress", "hdr.netsum.bitmap", 16, 16)
@pa_container_size("ingress", "hdr.netsum.check", 32)
@pa_container_size("ingress", "hdr.netsum.aux", 16, 16)
@pa_container_size("ingress", "hdr.netsum.source", 16)
@pa_container_size("ingress", "hdr.netsum.rack_aux", 16)
// Tables that write to one container cannot share a stage, and these are all written in the first.
@pa_solitary("ingress", "meta.from_controller")
@pa_solitary("ingress", "meta.from_parent")
@pa_solitary("ingress", "meta.has_lane")
@pa_solitary("ingress", "meta.admitted")
// The stages count on metadata that starts at zero. On Tofino 2 the compiler forgets that for a
// field that nothing writes, and may lay it over a word: no table may read such a field.
@pa_auto_init_metadata
parser NetsumIngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                           out ingress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        meta.ingress_port = intrinsic.ingress_port;
        hdr.bridged.setValid();
        hdr.bridged.ingress_port = intrinsic.ingress_port;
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
    Queues() queues;

    @name(".from_controller") action from_controller() { meta.from_controller = 1; }

    // The ports by which the controller's frames enter.
    @name(".cpu_ports") table cpu_ports {
        key = { meta.ingress_port: exact @name("port"); }
        actions = { from_controller; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 8;
    }

    @name(".to_pipe") action to_pipe(port_t port) {
        for_manager.ucast_egress_port = port;
        for_manager.bypass_egress = 1;
        hdr.bridged.setInvalid();
    }

    // Registers belong to a pipe, so a sweep must enter the one that the ranks are on. A CPU port
    // on another pipe hands it, untouched, to that pipe's recirculation port.
    @name(".detours") table detours {
        key = {
            meta.ingress_port: exact @name("port");
            hdr.netsum.kind: exact @name("kind");
        }
        actions = { to_pipe; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 8;
    }

    apply {
        cpu_ports.apply();
        switch (detours.apply().action_run) {
            to_pipe: { }
            default: {
                stages.apply(hdr, meta);
                queues.apply(hdr, meta.layer, for_manager.qid);

                if (meta.drop != DROP_NONE) {
                    for_deparser.drop_ctl = 1;
                } else if (meta.multicast_group == 0) {
                    for_manager.ucast_egress_port = meta.egress_port;
                } else {
                    for_manager.mcast_grp_a = meta.multicast_group;
                }
            }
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
        packet.extract(hdr.bridged);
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
    Shedding() shedding;

    apply {
        bool discard = false;
        if (hdr.netsum.isValid()) {
            addresses.apply(hdr, intrinsic.egress_port, intrinsic.egress_rid, discard);
            if (intrinsic.deq_qdepth[18:CONGESTED_BITS] != 0) { MARK_CONGESTED(hdr); }
        } else if (intrinsic.egress_port == hdr.bridged.ingress_port) {
            // P4Runtime cannot write the table with which the chip prunes a flood.
            discard = true;
        }
        shedding.apply(hdr, intrinsic.deq_qdepth, discard);
        if (discard) { for_deparser.drop_ctl = 1; }
        hdr.bridged.setInvalid();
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
