// The arrival tracker sorts each packet, and the slot's tag then says what it does to the slot.
// The tracker only saves time: a sum is right even if every entry here is wrong (see slots.p4).

control Tracker(inout headers_t hdr, inout metadata_t meta) {
    #include "../stateful/tracker_entry.p4"
    #include "../stateful/slot_tag.p4"

    action behind() { hdr.netsum.aux = 0xffffffff; }
    action repeated() { meta.event = EVENT_REPEATED; }
    action overdue() { meta.event = EVENT_REPEATED; }
    action reported() { APART { hdr.netsum.aux = meta.seen; } }
    action missing() {
        hdr.netsum.kind = KIND_RESEND;
        TARGET(hdr.netsum.owner) = hdr.netsum.source;
    }
    action offer() { }
    action close() { }
    action flush() { meta.rank_bit = 0; }
    action sweep() { }

    // Bitmaps are compared a bit a row: one ternary match, where arithmetic would cost a stage.
    #define SEEN_CONTRIBUTION(b) (KIND_CONTRIBUTION, _, _, b &&& b, b &&& b, _): repeated();
    #define OTHERS_TO_COME(b) (KIND_CONTRIBUTION, _, _, 0 &&& b, 0 &&& b, b &&& b): offer();
    #define SEEN_PROBE(b) (KIND_PROBE, _, _, b &&& b, b &&& b, _): reported();

    @hidden table arrival {
        key = {
            hdr.netsum.kind: ternary;
            hdr.netsum.flags: ternary;
            meta.stale: ternary;
            meta.seen: ternary;
            meta.rank_bit: ternary;
            meta.full: ternary;
        }
        actions = {
            behind; overdue; repeated; reported; missing; offer; close; flush; sweep; NoAction;
        }
        const default_action = NoAction;
        const entries = {
            // A late contribution, or one whose rank was seen, goes to the reducer.
            (KIND_CONTRIBUTION, _, 1, _, _, _): overdue();
            EACH_BIT(SEEN_CONTRIBUTION)
            // A new one is offered to the slot, unless it is its chunk's last.
            EACH_BIT(OTHERS_TO_COME)
            (KIND_CONTRIBUTION, _, _, _, _, _): close();
            // A probe tells the reducer who has arrived. If the tracker cannot say: everyone.
            (KIND_PROBE, FLAG_URGENT &&& FLAG_URGENT, _, _, _, _): behind();
            (KIND_PROBE, _, 1, _, _, _): behind();
            EACH_BIT(SEEN_PROBE)
            // The prober's own contribution never arrived: ask for it.
            (KIND_PROBE, _, _, _, _, _): missing();
            (KIND_FLUSH, _, _, _, _, _): flush();
            (KIND_SWEEP, _, _, _, _, _): sweep();
        }
    }

    action locate_sweep() { APART { meta.slot = hdr.netsum.aux[SLOT_BITS - 1:0]; } }
    action locate() {
        meta.slot = meta.slot + meta.offset;
        meta.priority = meta.priority + meta.layer_term;
    }

    apply {
        if (hdr.netsum.kind == KIND_SWEEP) {
            locate_sweep();
        } else {
            locate();
        }

        if (meta.mode == MODE_UNMAPPED) {
            meta.stale = 1;
        } else if (BASELINE(untracked) == 0 &&
                   (hdr.netsum.kind == KIND_CONTRIBUTION || hdr.netsum.kind == KIND_PROBE)) {
            tracker_date();
            if (hdr.netsum.kind == KIND_PROBE) { tracker_look(); } else { tracker_mark(); }
        }

        switch (arrival.apply().action_run) {
            offer: {
                if (meta.mode == MODE_PREEMPT) {
                    tag_offer_or_decay();
                } else if (meta.mode == MODE_HOLD) {
                    tag_offer();
                }
            }
            close:
            flush: {
                if (meta.mode[1:1] == 1) { tag_close(); }
            }
            // If a late contribution set the last bit, the rank's real one must close the slot.
            repeated: {
                if (meta.mode[1:1] == 1) {
                    if (meta.seen == meta.full) { tag_close(); }
                }
            }
            sweep: { tag_clear(); }
        }
    }
}
