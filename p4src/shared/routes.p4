// Where a netsum packet goes: to one rank of its group, or to all of them.

control Routes(in headers_t hdr, inout metadata_t meta) {
    @name(".to_rank") action to_rank(port_t port) { meta.egress_port = port; }
    // The group's replica for rank r has instance 256 + r.
    @name(".to_group") action to_group(bit<16> multicast_group) {
        meta.multicast_group = multicast_group;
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

    apply {
        if (GROUP(hdr.netsum.owner) == 0) {
            meta.drop = DROP_SPOILED;
        } else {
            routes.apply();
        }
    }
}
