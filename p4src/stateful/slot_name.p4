// Whose sum a slot holds, included in Slots: the ranks in it, its seq, its group, epoch and
// reducer, and in v1model its op and its header check.

// EXCHANGE gives what a register held, and stores a value that may depend on it.
#ifdef TNA

#define SLOT_REGISTER Register<bit<32>, slot_t>(1 << SLOT_BITS)
#define EXCHANGE(name, cells, result, value) \
    RegisterAction<bit<32>, slot_t, bit<32>>(cells) name##_alu = { \
        void apply(inout bit<32> cell, out bit<32> before) { \
            before = cell; \
            cell = value; \
        } \
    }; \
    @hidden action name() { result = name##_alu.execute(meta.slot); }

@name(".slot_bitmap") SLOT_REGISTER slot_bitmap;
@name(".slot_owner") SLOT_REGISTER slot_owner;

#else

// slot_bitmap and slot_owner are declared in baselines.p4.
#define SLOT_REGISTER register<bit<32>, slot_t>(1 << SLOT_BITS)
bit<32> cell;
#define EXCHANGE(name, cells, result, value) \
    @hidden action name() { \
        cells.read(cell, meta.slot); \
        result = cell; \
        cells.write(meta.slot, value); \
    }

#endif

@name(".slot_seq") SLOT_REGISTER slot_seq;

EXCHANGE(bitmap_add, slot_bitmap, meta.held, cell | meta.rank_bit)
EXCHANGE(bitmap_swap, slot_bitmap, meta.held, meta.rank_bit)
EXCHANGE(bitmap_drain, slot_bitmap, meta.held, 0)
EXCHANGE(seq_swap, slot_seq, meta.held_seq, hdr.netsum.seq)
EXCHANGE(owner_swap, slot_owner, meta.held_owner, hdr.netsum.owner)

// owner_confirm gives the owner back if the slot is its own. Otherwise it spoils the slot, as
// owner_spoil does, and gives 0.
#ifdef TNA

RegisterAction<bit<32>, slot_t, bit<32>>(slot_owner) confirm_alu = {
    void apply(inout bit<32> cell, out bit<32> owner) {
        owner = 0;
        if (cell == hdr.netsum.owner) { owner = cell; } else { cell = 0; }
    }
};
@hidden action owner_confirm() { meta.held_owner = confirm_alu.execute(meta.slot); }

RegisterAction<bit<32>, slot_t, void>(slot_owner) spoil_alu = {
    void apply(inout bit<32> cell) { cell = 0; }
};
@hidden action owner_spoil() { spoil_alu.execute(meta.slot); }

// Every slot holds a sum, and every result has its words.
#define SWAP_OP_AND_HEADER_CHECK
#define CARRY_OP

#else

@name(".slot_op") register<bit<8>, slot_t>(1 << SLOT_BITS) slot_op;
bit<8> held_op = OP_SUM;
@hidden action op_swap() {
    slot_op.read(held_op, meta.slot);
    slot_op.write(meta.slot, hdr.netsum.op);
}

// A receipt has no words to hold against its check. This sum proves that every rank sent the chunk.
@name(".slot_header_check") register<bit<16>, slot_t>(1 << SLOT_BITS) slot_header_check;
@hidden action header_check_add() {
    bit<16> held_check;
    slot_header_check.read(held_check, meta.slot);
    held_check = meta.held == 0 || IS(meta.step, STEP_SWAP) ? 0 : held_check;
    hdr.netsum.global_rank = hdr.netsum.global_rank + held_check;
    slot_header_check.write(meta.slot, hdr.netsum.global_rank);
}

#define SWAP_OP_AND_HEADER_CHECK \
    op_swap(); \
    if (hdr.netsum.flags & FLAG_OWNED != 0) { header_check_add(); }
#define CARRY_OP hdr.netsum.op = held_op;

// The check follows whichever op a packet names, so it would not show that one's op was damaged.
// A contribution with another op therefore spoils the slot. A flush has no rank, and only adds zeros.
@hidden action owner_confirm() {
    slot_owner.read(cell, meta.slot);
    bool same_op = held_op == hdr.netsum.op || meta.rank_bit == 0;
    meta.held_owner = cell == hdr.netsum.owner && same_op ? cell : 0;
    slot_owner.write(meta.slot, meta.held_owner);
}

@hidden action owner_spoil() { slot_owner.write(meta.slot, 0); }

#endif
