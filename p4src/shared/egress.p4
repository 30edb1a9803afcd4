// Gives each netsum packet, or each replica of one, its receiver's address.

// For a packet that waited in a long queue. Each architecture says how long.
#define MARK_CONGESTED(hdr) hdr.netsum.flags = hdr.netsum.flags | FLAG_CONGESTED

control Addresses(inout headers_t hdr, in port_t port, in bit<16> instance, out bool unknown) {
    @name(".address") action address(bit<48> mac, bit<32> ip, bit<16> udp_port) {
        hdr.ethernet.dst = mac;
        hdr.ipv4.src = hdr.ipv4.dst;
        hdr.ipv4.dst = ip;
        hdr.udp.dst = udp_port;
    }
#ifndef TNA
    // At a plane's spine. The level is as on a trunk.
    @name(".leaf_address") action leaf_address(bit<48> mac, bit<32> ip, bit<16> udp_port) {
        address(mac, ip, udp_port);
        hdr.netsum.level = 1;
    }
#endif
    @name(".no_address") action no_address() { unknown = true; }

    keys_t keys;
    action copy_keys() {
        COPY_KEY(keys, group);
        COPY_KEY(keys, target);
    }

    @name(".addresses") table addresses {
        key = {
            KEY(keys, group): exact @name("group");
            KEY(keys, target): exact @name("rank");
        }
        actions = { address; IN_PLANES(leaf_address) @defaultonly no_address; }
        const default_action = no_address;
        size = MEMBERS;
    }

    // The level is for the sum that a sweep, which knows of none, takes from a spine.
    @name(".trunk") action trunk(bit<48> mac) {
        hdr.ethernet.src = mac;
        hdr.netsum.level = 1;
    }

    // The ports that lead to other switches.
    @name(".trunks") table trunks {
        key = { port: exact @name("port"); }
        actions = { trunk; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    bit<32> echo_ip;

    action from_switch() {
        hdr.ethernet.src = SWITCH_MAC;
        hdr.ipv4.length = hdr.udp.length + 20;
        hdr.ipv4.id = 0;
        hdr.ipv4.fragment = 0x4000;     // do not fragment
        hdr.ipv4.ttl = 64;
        hdr.udp.src = UDP_PORT;
        hdr.udp.checksum = 0;           // the netsum check covers the words end to end
    }

    action spare_words() {
        hdr.payload.setInvalid();
        hdr.udp.length = UDP_EMPTY;
    }

    // Only a result's owner needs its words, and its source has them already.
    #define FOR_ROOT (TARGET(hdr.netsum.owner) == hdr.netsum.rack_aux)
    #define SPARED (FOR_ROOT && hdr.netsum.flags & FLAG_SOURCED != 0 || \
                    !FOR_ROOT && hdr.netsum.flags & FLAG_OWNED != 0)

    apply {
        unknown = false;
        if (hdr.netsum.kind == KIND_ECHO) {
            echo_ip = hdr.ipv4.src;
            address(hdr.ethernet.src, echo_ip, hdr.udp.src);
        } else if (SWITCH_NUMBER(hdr.ethernet.dst) != SWITCH_NUMBER(SWITCH_MAC)) {
            // It climbs, and all switches that cables join have the same IP address.
            hdr.ipv4.src = hdr.ipv4.dst;
        } else {
            if (instance != 0) { TARGET(hdr.netsum.owner) = instance[7:0]; }
            if (COPIED_KEYS) { copy_keys(); }
            addresses.apply();
            if (ROOTS && hdr.netsum.kind == KIND_RESULT && SPARED) { spare_words(); }
        }
        from_switch();
        trunks.apply();
    }
}
