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
        meta.may_be_whole = 1;
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.bitmap = meta.rank_bit;
    }
    action carry_resident() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.owner = meta.held_owner;
        hdr.netsum.seq = meta.held_seq;
        hdr.netsum.bitmap = meta.held;
        CARRY_OP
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
    action flushed() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.owner = meta.held_owner;
        hdr.netsum.bitmap = meta.held | meta.rank_bit;
        CARRY_OP
        meta.has_words = 1;
        meta.event = EVENT_SPLIT;
        meta.change = SLOT_FREED;
    }
    // Only a contribution knows which rack reduces its chunk.
    action drained() {
        flushed();
        meta.may_be_whole = 1;
    }
    action to_reducer() {
        hdr.netsum.kind = KIND_PARTIAL;
        hdr.netsum.bitmap = meta.rank_bit;
    }
    action reduced() { meta.event = EVENT_REDUCED; }

    @hidden table outcome {
        key = {
            meta.relayed: ternary;
            hdr.netsum.kind: ternary;
            meta.step: ternary;
            meta.held: ternary;
            meta.event: ternary;
            TARGET(hdr.netsum.owner): ternary;
        }
        actions = {
            claimed; added; nothing_held; diverted; preempted; swept; flushed; drained; to_reducer;
            reduced; NoAction;
        }
        const default_action = NoAction;
        const entries = {
            // The contribution leaves as it came.
            (0, KIND_CONTRIBUTION, _, 0, EVENT_REPEATED, _): to_reducer();
            (0, KIND_CONTRIBUTION, 0 &&& (STEP_ADD | STEP_SWAP), 0, _, _): diverted();
            // It stays in a slot that was free, held a weaker chunk, or held this one.
            (0, KIND_CONTRIBUTION, _, 0, _, _): claimed();
            (0, KIND_CONTRIBUTION, HAS(STEP_SWAP), _, _, _): preempted();
            (0, KIND_CONTRIBUTION, 0 &&& STEP_DRAIN, _, _, _): added();
            (0, KIND_FLUSH, _, 0, _, _): nothing_held();
            (0, KIND_SWEEP, _, 0, _, _): nothing_held();
            // The slot is freed, and its sum leaves.
            (0, KIND_FLUSH, _, _, _, _): flushed();
            (0, KIND_CONTRIBUTION, _, _, _, _): drained();
            (0, KIND_SWEEP, _, _, _, _): swept();
            // Not a matter for the slots, but counted.
            (0, KIND_RESULT, _, _, _, TARGET_ALL): reduced();
        }
    }

    action completed() {
        hdr.netsum.kind = KIND_RESULT;
        TARGET(hdr.netsum.owner) = TARGET_ALL;
        meta.event = EVENT_SUMMED;
    }
    action rack_completed() {
        hdr.netsum.kind = KIND_CONTRIBUTION;
        TARGET(hdr.netsum.owner) = hdr.netsum.rack_aux;
        hdr.netsum.level = 1;
        meta.climbs = 1;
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
        if (IS(meta.step, STEP_ANY)) {
            seq_swap();
            SWAP_OP_AND_HEADER_CHECK
        }
        find_overlap();
        ownership.apply();
        words.apply(meta.slot, meta.step, hdr.netsum.op, hdr.netsum.check, hdr.payload);

        outcome.apply();
        // Not a branch on the outcome's action: on a Tofino, a branch that spans two stages keeps
        // the words out of the first.
        if (meta.may_be_whole == 1 && GROUP(hdr.netsum.owner) != 0) {
            if (hdr.netsum.bitmap == meta.full) {
                if (meta.has_lane == 1) {
                    rack_completed();
                } else if (BASELINE(through_reducer) == 1) {
                    meta.event = EVENT_WHOLE;
                } else {
                    completed();
                }
            }
        }
    }
}
