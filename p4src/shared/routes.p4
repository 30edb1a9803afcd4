// Where a netsum packet goes: to one rank of its group, to all of them, or up to a spine.
//
// Only a packet that climbs is addressed here. The others reach egress with SWITCH_MAC.

control Routes(inout headers_t hdr, inout metadata_t meta) {
    @name(".to_rank") action to_rank(port_t port) {
        meta.egress_port = port;
        if (RACKS) { SWITCH_NUMBER(hdr.ethernet.dst) = SWITCH_NUMBER(SWITCH_MAC); }
    }
    // The group's replica for rank r has instance 256 + r.
    @name(".to_group") action to_group(bit<16> multicast_group) {
        meta.multicast_group = multicast_group;
        if (RACKS) { SWITCH_NUMBER(hdr.ethernet.dst) = SWITCH_NUMBER(SWITCH_MAC); }
    }
    @name(".no_route") action no_route() { meta.drop = DROP_NO_ROUTE; }

    @name(".routes") table routes {
        key = {
            GROUP(hdr.netsum.owner): exact @name("group");
            EPOCH(hdr.netsum.owner): exact @name("epoch");
            TARGET(hdr.netsum.owner): exact @name("target");
        }
        actions = { to_rank; to_group; @defaultonly no_route; }
        const default_action = no_route;
        size = MEMBERS + (1 << GROUP_BITS);
    }

    action to_spine() {
        meta.egress_port = meta.spine_port;
        SWITCH_NUMBER(hdr.ethernet.dst) = meta.spine;
        hdr.netsum.source = meta.rack;
    }

    apply {
        if (GROUP(hdr.netsum.owner) == 0) {
            meta.drop = DROP_SPOILED;
        } else if (RACKS && meta.climbs == 1) {
            to_spine();
        } else {
            routes.apply();
        }
    }
}
