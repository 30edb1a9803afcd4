// A slot's tag: the resident's seq and its priority, 0 when the slot is free. One operation on this
// pair decides preemption.

@name(".tag_seq") register<bit<32>, slot_t>(1 << SLOT_BITS) tag_seq;
@name(".tag_priority") register<bit<8>, slot_t>(1 << SLOT_BITS) tag_priority;

// A resident only decays when it beats a priority of 2 or more, so it never reaches 0.
@hidden action tag_offer(in slot_t slot, in bit<32> seq, in bit<8> priority, in bit<8> decay,
                         out bit<2> step) {
    bit<32> resident;
    bit<8> strength;
    tag_seq.read(resident, slot);
    tag_priority.read(strength, slot);
    step = resident == seq ? STEP_ADD : (strength < priority ? STEP_SWAP : STEP_NONE);
    tag_seq.write(slot, step == STEP_NONE ? resident : seq);
    tag_priority.write(slot, step == STEP_NONE ? strength - decay : priority);
}

@hidden action tag_close(in slot_t slot, in bit<32> seq, out bit<2> step) {
    bit<32> resident;
    bit<8> strength;
    tag_seq.read(resident, slot);
    tag_priority.read(strength, slot);
    step = resident == seq ? STEP_DRAIN : STEP_NONE;
    tag_priority.write(slot, resident == seq ? 0 : strength);
}

// A sweep swaps zeros into the slot.
@hidden action tag_clear(in slot_t slot, out bit<2> step) {
    tag_priority.write(slot, 0);
    step = STEP_SWAP;
}
