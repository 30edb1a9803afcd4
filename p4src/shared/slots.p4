// Carries out the step that the tag chose, and turns the packet into whatever leaves the slot.
//
// The tag is the seq alone and the words are added before the bitmap is known, because a Tofino has
// no stages left for a veto. Instead a slot that takes in a duplicate, or a chunk of another group
// with the same seq, is spoiled: its owner becomes 0, and its sum is dropped when it leaves. The
// workers then recover the chunk as if it had been lost. A free slot has no bits and zero words.

control Slots(inout headers_t hdr, inout metadata_t meta) {
    #include "../stateful/slot_name.p4"
    SlotWords() words;

    action find_overlap() { meta.overlap = meta.held & meta.rank_bit; }

    @hidden table ownership {
        key = {
            meta.step: ternary;
            meta.held: ternary;
            meta.overlap: ternary;
        }
        actions = { owner_swap; owner_confirm; owner_spoil; NoAction; }
        const default_action = NoAction;
        const entries = {
            (0 &&& STEP_ANY, _, _): NoAction();
            // The packet takes the slot from a weaker chunk, or finds it free.
            (HAS(STEP_SWAP), _, _): owner_swap();
            (_, 0, _): owner_swap();
            // Its rank is new to the sum, or is in it twice.
            (_, _, 0): owner_confirm();
            (_, _, _): owner_spoil();
        }
    }

    action claimed() {
        meta.event = EVENT_CLAIMED;
        meta.change = SLOT_TAKEN;
        meta.drop = DROP_ABSORBED;
    }
    action added() {
        meta.event = EVENT_ADDED;
        meta.drop = DROP_ABSORBED;
    }
    action nothing_held() { meta.drop = DROP_NOTHING_HELD; }
    action diverted() {
        meta.event = EVENT_DIVERTED;
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.bitmap = meta.rank_bit;
    }
    action carry_resident() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.owner = meta.held_owner;
        hdr.netsum.seq = meta.held_seq;
        hdr.netsum.bitmap = meta.held;
        meta.has_words = 1;
    }
    action preempted() {
        hdr.netsum.aux = hdr.netsum.owner;
        carry_resident();
        hdr.netsum.flags = FLAG_EVICTED;
        meta.event = EVENT_PREEMPTING;
        meta.evicted = 1;
    }
    action swept() {
        carry_resident();
        meta.change = SLOT_FREED;
    }
    action drained() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.owner = meta.held_owner;
        hdr.netsum.bitmap = meta.held | meta.rank_bit;
        meta.has_words = 1;
        meta.event = EVENT_SPLIT;
        meta.change = SLOT_FREED;
    }
    action to_reducer() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.bitmap = meta.rank_bit;
    }
    action reduced() { meta.event = EVENT_REDUCED; }

    @hidden table outcome {
        key = {
            hdr.netsum.kind: ternary;
            meta.step: ternary;
            meta.held: ternary;
            meta.event: ternary;
            TARGET(hdr.netsum.owner): ternary;
        }
        actions = {
            claimed; added; nothing_held; diverted; preempted; swept; drained; to_reducer; reduced;
            NoAction;
        }
        const default_action = NoAction;
        const entries = {
            // The contribution leaves as it came.
            (KIND_CONTRIBUTION, _, 0, EVENT_REPEATED, _): to_reducer();
            (KIND_CONTRIBUTION, 0 &&& (STEP_ADD | STEP_SWAP), 0, _, _): diverted();
            // It stays in a slot that was free, held a weaker chunk, or held this one.
            (KIND_CONTRIBUTION, _, 0, _, _): claimed();
            (KIND_CONTRIBUTION, HAS(STEP_SWAP), _, _, _): preempted();
            (KIND_CONTRIBUTION, 0 &&& STEP_DRAIN, _, _, _): added();
            (KIND_FLUSH, _, 0, _, _): nothing_held();
            (KIND_SWEEP, _, 0, _, _): nothing_held();
            // The slot is freed, and its sum leaves.
            (_, HAS(STEP_DRAIN), _, _, _): drained();
            (KIND_SWEEP, _, _, _, _): swept();
            // Not a matter for the slots, but counted.
            (KIND_RESULT, _, _, _, TARGET_ALL): reduced();
        }
    }

    action completed() {
        hdr.netsum.kind = KIND_RESULT;
        TARGET(hdr.netsum.owner) = TARGET_ALL;
        meta.event = EVENT_SUMMED;
    }

    apply {
        if (IS(meta.step, STEP_DRAIN)) {
            bitmap_drain();
        } else if (IS(meta.step, STEP_ADD)) {
            bitmap_add();
        } else if (IS(meta.step, STEP_SWAP)) {
            bitmap_swap();
        }
        if (IS(meta.step, STEP_ANY)) { seq_swap(); }
        find_overlap();
        ownership.apply();
        words.apply(meta.slot, meta.step, hdr.netsum.check, hdr.payload);

        outcome.apply();
        // Not a branch on the outcome's action: on a Tofino, a branch that spans two stages keeps
        // the words out of the first.
        if (meta.event == EVENT_DIVERTED || meta.event == EVENT_SPLIT) {
            if (GROUP(hdr.netsum.owner) != 0) {
                if (hdr.netsum.bitmap == meta.full) { completed(); }
            }
        }
    }
}
