// What makes a switch a leaf. A spine needs none of it: it is a star whose ranks are racks.
//
// Hosts send to SWITCH_MAC and switches to each other's own addresses, so a frame's destination
// says which level its link serves. A packet of that level is for this switch's slots. At a leaf,
// any other is relayed.
//
// In a plane, switches reach each other over UDP as ranks do, and a frame's destination says nothing.
// A leaf then knows its spine by the sender's address, and a spine its leaves (see members.p4).

control Racks(in headers_t hdr, inout metadata_t meta) {
    // Every leaf gives a lane the same spine, so a chunk's pieces meet there. The spine's address
    // has SWITCH_MAC's prefix, which the frame has already.
    @name(".lane") action lane(port_t port, bit<48> mac, bit<8> rack, bit<8> delegate) {
        meta.has_lane = 1;
        meta.spine_port = port;
        meta.spine = SWITCH_NUMBER(mac);
        meta.rack = rack;
        meta.delegate = delegate;
    }

#ifndef TNA
    @name(".udp_lane") action udp_lane(port_t port, bit<32> ip, bit<16> udp_port, bit<8> rack,
                                       bit<8> delegate) {
        lane(port, SWITCH_MAC + 1, rack, delegate);
        meta.spine_ip = ip;
        meta.spine_udp_port = udp_port;
    }
#endif

    // Only a group over several racks has lanes.
    @name(".lanes") table lanes {
        key = {
            KEY(meta.keys, group): exact @name("group");
            KEY(meta.keys, lane): exact @name("lane");
        }
        actions = { lane; IN_PLANES(udp_lane) @defaultonly NoAction; }
        const default_action = NoAction;
        size = LANES;
    }

    @name(".from_parent") action from_parent() { meta.from_parent = 1; }

    @name(".parents") table parents {
        key = { meta.ingress_port: exact @name("port"); }
        actions = { from_parent; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    apply {
        lanes.apply();
        if (PLANES && meta.spine_udp_port != 0) {
            if (hdr.ipv4.src == meta.spine_ip && hdr.udp.src == meta.spine_udp_port) {
                meta.from_parent = 1;
            }
        } else if (meta.link_level == 1) {
            parents.apply();
        }
    }
}

// Passes a packet between a rack's ranks and the spine, clear of the tracker and the slots.
control Relay(inout headers_t hdr, inout metadata_t meta) {
    action climb() {
        meta.relayed = 1;
        meta.climbs = 1;
        meta.event = EVENT_CLIMBED;
    }
    action descend() {
        meta.relayed = 1;
        meta.sender = GROUP_INDEX(hdr.netsum.owner);
        meta.event = EVENT_DESCENDED;
    }
    action to_rack() {
        descend();
        TARGET(hdr.netsum.owner) = TARGET_ALL;
    }
    action to_sender() {
        descend();
        TARGET(hdr.netsum.owner) = hdr.netsum.rack_aux;
    }
    action to_delegate() {
        descend();
        TARGET(hdr.netsum.owner) = meta.delegate;
    }
    action stray() {
        meta.relayed = 1;
        meta.drop = DROP_FOREIGN;
    }

    @hidden table relay {
        key = {
            hdr.netsum.level: ternary;
            meta.has_lane: ternary;
            meta.from_parent: ternary;
            hdr.netsum.kind: ternary;
            hdr.netsum.flags: ternary;
            hdr.netsum.op: ternary;
        }
        actions = { climb; to_rack; to_sender; to_delegate; stray; }
        const default_action = stray;
        const entries = {
            // A rank speaks for its rack.
            (1, 1, 0, _, _, _): climb();
            // A ping times one rank's path.
            (1, 1, 1, KIND_HEARTBEAT, HAS(FLAG_URGENT), STATE_RUNNING): to_sender();
            (1, 1, 1, KIND_HEARTBEAT, _, _): to_rack();
            (1, 1, 1, KIND_RESULT, _, _): to_rack();
            (1, 1, 1, _, _, _): to_delegate();
        }
    }

    apply {
        // A bridge on the way may flood one rack's frame to the others.
        if (meta.from_parent == 1 && TARGET(hdr.netsum.owner) != meta.rack) {
            stray();
        } else {
            relay.apply();
        }
    }
}
