// Whose sum a slot holds: the ranks in it, its seq, and its group, epoch and reducer.

@name(".slot_bitmap") register<bit<32>, slot_t>(1 << SLOT_BITS) slot_bitmap;
@name(".slot_seq") register<bit<32>, slot_t>(1 << SLOT_BITS) slot_seq;
@name(".slot_owner") register<bit<32>, slot_t>(1 << SLOT_BITS) slot_owner;

@hidden action bitmap_add(in slot_t slot, in bit<32> rank_bit, out bit<32> held) {
    slot_bitmap.read(held, slot);
    slot_bitmap.write(slot, held | rank_bit);
}

@hidden action bitmap_swap(in slot_t slot, in bit<32> rank_bit, out bit<32> held) {
    slot_bitmap.read(held, slot);
    slot_bitmap.write(slot, rank_bit);
}

@hidden action bitmap_drain(in slot_t slot, out bit<32> held) {
    slot_bitmap.read(held, slot);
    slot_bitmap.write(slot, 0);
}

@hidden action seq_swap(in slot_t slot, in bit<32> seq, out bit<32> held_seq) {
    slot_seq.read(held_seq, slot);
    slot_seq.write(slot, seq);
}

@hidden action owner_swap(in slot_t slot, in bit<32> owner, out bit<32> held_owner) {
    slot_owner.read(held_owner, slot);
    slot_owner.write(slot, owner);
}

// Gives the owner back if the slot is its own, and otherwise spoils the slot and gives 0.
@hidden action owner_confirm(in slot_t slot, in bit<32> owner, out bit<32> held_owner) {
    slot_owner.read(held_owner, slot);
    held_owner = held_owner == owner ? owner : 0;
    slot_owner.write(slot, held_owner);
}

@hidden action owner_spoil(in slot_t slot) {
    slot_owner.write(slot, 0);
}
