// Where a netsum packet goes: to one rank of its group, to all of them, or up to a spine.
//
// Only a packet that climbs is addressed here. The others reach egress with SWITCH_MAC.

control Routes(inout headers_t hdr, inout metadata_t meta) {
    @name(".to_rank") action to_rank(port_t port) {
        meta.egress_port = port;
        SWITCH_NUMBER(hdr.ethernet.dst) = SWITCH_NUMBER(SWITCH_MAC);
    }
    // The group's replica for rank r has instance 256 + r.
    @name(".to_group") action to_group(bit<16> multicast_group) {
        meta.multicast_group = multicast_group;
        SWITCH_NUMBER(hdr.ethernet.dst) = SWITCH_NUMBER(SWITCH_MAC);
    }
    @name(".no_route") action no_route() { meta.drop = DROP_NO_ROUTE; }

    action copy_keys() {
        COPY_KEY(meta.keys, group);
        COPY_KEY(meta.keys, epoch);
        COPY_KEY(meta.keys, target);
    }

    @name(".routes") table routes {
        key = {
            KEY(meta.keys, group): exact @name("group");
            KEY(meta.keys, epoch): exact @name("epoch");
            KEY(meta.keys, target): exact @name("target");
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
        // Ahead of the branch, which would otherwise keep a Tofino's words out of a stage.
        if (COPIED_KEYS) { copy_keys(); }
        if (meta.drop == DROP_NONE) {
            if (GROUP(hdr.netsum.owner) == 0) {
                meta.drop = DROP_SPOILED;
            } else if (meta.climbs == 1) {
                to_spine();
            } else {
                routes.apply();
            }
        }
    }
}
