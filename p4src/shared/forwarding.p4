// Ordinary Ethernet forwarding, for every frame that is not addressed to the switch.

control Forwarding(in headers_t hdr, inout metadata_t meta) {
    @name(".forward") action forward(port_t port) { meta.egress_port = port; }
    @name(".flood") action flood(bit<16> multicast_group) { meta.multicast_group = multicast_group; }
    @name(".unknown_host") action unknown_host() { meta.drop = DROP_NO_ROUTE; }

    @name(".hosts") table hosts {
        key = { hdr.ethernet.dst: exact @name("mac"); }
        actions = { forward; flood; @defaultonly unknown_host; }
        const default_action = unknown_host;
        size = 4096;
    }

    apply { hosts.apply(); }
}
