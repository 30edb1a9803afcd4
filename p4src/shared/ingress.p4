// The ingress stages, in the order a packet meets them.

control Stages(inout headers_t hdr, inout metadata_t meta) {
    #include "../stateful/counters.p4"

    Forwarding() forwarding;
    Members() members;
    Pages() pages;
    Racks() racks;
    Baselines() baselines;
    Tracker() tracker;
    Relay() relay;
    Slots() slots;
    Holds() holds;
    Routes() routes;

    // A packet with no payload means zeros.
    #define ZERO_WORD(word) hdr.payload.word = 0;
    action fill_zeros() {
        hdr.payload.setValid();
        EACH_WORD(ZERO_WORD)
    }

    action drop_words() {
        hdr.payload.setInvalid();
        hdr.udp.length = UDP_EMPTY;
    }
    action keep_words() { hdr.udp.length = UDP_FULL; }

    #define FROM_PARENT (meta.from_parent == 1)

    apply {
        if (meta.for_switch == 0) {
            forwarding.apply(hdr, meta);
            // The controller probes trunks with such frames, and a busy one must not look dead.
            if (meta.from_controller == 1) { meta.layer = HEARTBEAT_LAYER; }
        } else if (meta.well_formed == 0) {
            meta.drop = DROP_MALFORMED;
        } else if (hdr.netsum.kind == KIND_ECHO) {
            // Two switches would return it to each other for ever. Over UDP only a mark shows that.
            if (meta.link_level == 1 || TARGET(hdr.netsum.owner) == TARGET_ALL) {
                meta.drop = DROP_FOREIGN;
            }
            TARGET(hdr.netsum.owner) = TARGET_ALL;
            meta.egress_port = meta.ingress_port;
        } else {
            // A switch that takes no maxima leaves this kind alone, and so gives it to the reducer.
            if (MAXIMA && hdr.netsum.kind == KIND_MAXIMUM) { hdr.netsum.kind = KIND_CONTRIBUTION; }
            members.apply(hdr, meta);
            pages.apply(hdr, meta);
            racks.apply(hdr, meta);
            if (meta.has_words == 0) { fill_zeros(); }
            if (hdr.netsum.kind == KIND_HEARTBEAT && hdr.netsum.flags & FLAG_URGENT == 0) {
                meta.layer = HEARTBEAT_LAYER;
            } else {
                meta.layer = hdr.netsum.layer;
            }

            // Members and spines may send anything but a sweep, and the controller nothing else.
            if ((hdr.netsum.kind == KIND_SWEEP && meta.from_controller == 1) ||
                (hdr.netsum.kind != KIND_SWEEP && (meta.admitted == 1 || FROM_PARENT))) {
                baselines.apply(hdr, meta);
                if (meta.from_controller == 1 ||
                    (!FROM_PARENT && hdr.netsum.level == meta.link_level)) {
                    tracker.apply(hdr, meta);
                } else {
                    relay.apply(hdr, meta);
                }
                slots.apply(hdr, meta);
                holds.apply(meta);
                routes.apply(hdr, meta);
                // The next switch may take no maxima, and must not sum this one.
                if (MAXIMA && hdr.netsum.op != OP_SUM && hdr.netsum.kind == KIND_CONTRIBUTION) {
                    hdr.netsum.kind = KIND_MAXIMUM;
                }
                count_event();
                if (meta.evicted == 1) { count_eviction(); }
                if (meta.change != SLOT_UNCHANGED) { count_occupancy(); }
            } else {
                meta.drop = DROP_FOREIGN;
            }
            if (meta.has_words == 0) { drop_words(); } else { keep_words(); }
        }
        if (meta.drop != DROP_NONE) { count_drop(); }
    }
}
