// Other systems' ways with a slot, to measure netsum against: SwitchML's, ATP's and DSA's. They
// touch a register more than once a packet, so a Tofino has none of them.

#ifdef TNA

#define BASELINE(field) 1w0
control Baselines(in headers_t hdr, inout metadata_t meta) { apply { } }
control Holds(inout metadata_t meta) { apply { } }

#else

#define BASELINE(field) meta.baseline.field

// These belong to slot_tag.p4 and slot_name.p4. They stand here so that a baseline can see them.
@name(".tag_seq") register<bit<32>, slot_t>(1 << SLOT_BITS) tag_seq;
@name(".tag_priority") register<bit<8>, slot_t>(1 << SLOT_BITS) tag_priority;
@name(".slot_bitmap") register<bit<32>, slot_t>(1 << SLOT_BITS) slot_bitmap;
@name(".slot_owner") register<bit<32>, slot_t>(1 << SLOT_BITS) slot_owner;

// Ahead of the tracker.
control Baselines(in headers_t hdr, inout metadata_t meta) {
    // untracked: the slot's own bitmap says who has arrived, so a chunk that is split between the
    // slot and the reducer waits for a flush.
    // through_reducer: a complete sum goes to the reducer, and holds its slot for the result.
    @name(".baseline") action baseline(bit<1> untracked, bit<1> through_reducer, bit<2> contest) {
        meta.baseline.untracked = untracked;
        meta.baseline.through_reducer = through_reducer;
        meta.baseline.contest = contest;
    }

    @name(".baselines") table baselines {
        key = { GROUP(hdr.netsum.owner): exact @name("group"); }
        actions = { baseline; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 1 << GROUP_BITS;
    }

    // Not a CRC: that is linear, so a chunk's ranks would win or lose in one fixed pattern.
    action toss() {
        bit<32> x = (hdr.netsum.seq * 0x9e3779b1 + (bit<32>)hdr.netsum.source) ^ hdr.netsum.owner;
        x = (x ^ (x >> 16)) * 0x85ebca6b;
        x = (x ^ (x >> 13)) * 0xc2b2ae35;
        meta.baseline.lucky = x[31:31];
    }

    bit<32> arrived;    // the slot's bitmap, if it holds this seq
    bit<32> owner;

    action peek() {
        bit<32> resident;
        meta.slot = meta.slot + meta.offset;
        meta.offset = 0;
        tag_seq.read(resident, meta.slot);
        slot_bitmap.read(arrived, meta.slot);
        slot_owner.read(owner, meta.slot);
        arrived = resident == hdr.netsum.seq ? arrived : 0;
    }

    action skip_slot() {
        meta.baseline.untracked = 1;
        meta.stale = 1;
    }

    action release() {
        tag_priority.write(meta.slot, 0);
        slot_bitmap.write(meta.slot, 0);
        meta.step = STEP_CLEAR;
        meta.change = SLOT_FREED;
    }

    apply {
        if (baselines.apply().hit) {
            toss();
            arrived = 0;
            owner = 0;
            if (meta.mode[1:1] == 1) { peek(); }

            if (hdr.netsum.kind == KIND_CONTRIBUTION) {
                // A duplicate must not disturb a slot, least of all one that awaits its result.
                if (arrived & meta.rank_bit != 0) { skip_slot(); } else { meta.seen = arrived; }
            } else if (hdr.netsum.kind == KIND_PROBE) {
                meta.stale = meta.baseline.untracked;
            } else if (hdr.netsum.kind == KIND_RESULT && arrived != 0) {
                if (owner == 0 || owner[31:8] == hdr.netsum.owner[31:8]) { release(); }
            }
        }
    }
}

// After the slots. A held slot has every rank's bit and no owner, so it yields no sum.
control Holds(inout metadata_t meta) {
    action hold() {
        tag_priority.write(meta.slot, meta.priority);
        slot_bitmap.write(meta.slot, meta.full);
        slot_owner.write(meta.slot, 0);
        meta.change = SLOT_UNCHANGED;
    }

    apply {
        if (BASELINE(through_reducer) == 1 && meta.event == EVENT_WHOLE &&
            meta.change == SLOT_FREED) {
            hold();
        }
    }
}

#endif
