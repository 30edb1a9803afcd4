// Which of a port's queues a frame joins, and which frames a filling queue sheds. With both tables
// empty there is one queue, and it drops only when full.
//
// A netsum packet's DSCP tells other switches the same: queue << 3.

control Queues(inout headers_t hdr, in bit<8> layer, inout queue_t chosen) {
    // Higher goes first. Ordinary frames are not parsed as far as IPv4, so theirs is untouched.
    @name(".queue") action queue(bit<3> priority) {
        chosen = (queue_t)priority;
        hdr.ipv4.tos[7:5] = priority;
    }

    @name(".queues") table queues {
        key = { layer: exact @name("layer"); }
        actions = { queue; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 256;
    }

    apply { queues.apply(); }
}

// In egress, where the depth is known, and where a packet is what the slots made of it.
control Shedding(in headers_t hdr, in bit<19> depth, inout bool discard) {
    @name(".shed_frames") COUNTER(3) shed_frames;
    bit<3> traffic_class;

    action classify(bit<3> found) { traffic_class = found; }

    @hidden table classes {
        key = { hdr.netsum.kind: ternary; }
        actions = { classify; }
        const default_action = classify(CLASS_CONTROL);
        const entries = {
            KIND_CONTRIBUTION: classify(CLASS_RELIABLE);
            KIND_MAXIMUM: classify(CLASS_RELIABLE);
            KIND_PARTIAL: classify(CLASS_RELIABLE);
            KIND_RESULT: classify(CLASS_RELIABLE);
        }
    }

    @name(".shed") action shed() {
        shed_frames.count(traffic_class);
        discard = true;
    }

    @name(".shedding") table shedding {
        key = {
            traffic_class: exact @name("class");
            depth: range @name("depth");
        }
        actions = { shed; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    apply {
        if (hdr.netsum.isValid()) { classes.apply(); } else { traffic_class = CLASS_ORDINARY; }
        if (!discard) { shedding.apply(); }
    }
}
