// A slot's words: one register each, and one more for the check, which is summed like the rest.
// A Tofino gets no maxima, and ignores the op.

#ifdef TNA

// Each register has an ALU and a table of its own, so the compiler can put four in a stage.
#define WORD_UNIT(cells, value) \
    Register<bit<32>, slot_t>(1 << SLOT_BITS) cells; \
    RegisterAction<bit<32>, slot_t, void>(cells) add_alu_##cells = { \
        void apply(inout bit<32> held) { held = held + value; } \
    }; \
    RegisterAction<bit<32>, slot_t, bit<32>>(cells) swap_alu_##cells = { \
        void apply(inout bit<32> held, out bit<32> result) { result = held; held = value; } \
    }; \
    RegisterAction<bit<32>, slot_t, bit<32>>(cells) drain_alu_##cells = { \
        void apply(inout bit<32> held, out bit<32> result) { result = value + held; held = 0; } \
    }; \
    @hidden action add_##cells() { add_alu_##cells.execute(slot); } \
    @hidden action swap_##cells() { value = swap_alu_##cells.execute(slot); } \
    @hidden action drain_##cells() { value = drain_alu_##cells.execute(slot); } \
    @hidden table step_##cells { \
        key = { step: ternary; } \
        actions = { add_##cells; swap_##cells; drain_##cells; NoAction; } \
        const default_action = NoAction; \
        const entries = { \
            HAS(STEP_SWAP): swap_##cells(); \
            HAS(STEP_DRAIN): drain_##cells(); \
            0 &&& STEP_ADD: NoAction(); \
            _: add_##cells(); \
        } \
    }
#define PAYLOAD_UNIT(word) WORD_UNIT(word, payload.word)
#define STEP_WORD(word) step_##word.apply();

control SlotWords(in slot_t slot, in step_t step, in bit<8> op, inout bit<32> check,
                  inout payload_t payload) {
    WORD_UNIT(slot_check, check)
    EACH_WORD(PAYLOAD_UNIT)

    apply {
        STEP_WORD(slot_check)
        EACH_WORD(STEP_WORD)
    }
}

#else

#include "../shared/check.p4"

#define WORD_REGISTER(word) register<bit<32>, slot_t>(1 << SLOT_BITS) word;
#define ADD(cell, value) cell.read(held, slot); cell.write(slot, held + value);
#define SWAP(cell, value) cell.read(held, slot); cell.write(slot, value); value = held;
#define DRAIN(cell, value) cell.read(held, slot); cell.write(slot, 0); value = value + held;
#define CLEAR(cell) cell.write(slot, 0);
#define ADD_WORD(word) ADD(word, payload.word)
#define SWAP_WORD(word) SWAP(word, payload.word)
#define DRAIN_WORD(word) DRAIN(word, payload.word)

control SlotWords(in slot_t slot, in step_t step, in bit<8> op, inout bit<32> check,
                  inout payload_t payload) {
    WORD_REGISTER(slot_check)
    EACH_WORD(WORD_REGISTER)
    bit<32> held;
    #include "slot_maxima.p4"

    apply {
        if (op != OP_SUM && IS(step, (STEP_ADD | STEP_DRAIN))) {
            correction = 0;
            if (op == OP_MAX64) { cut_to_excess64(); } else { cut_to_excess32(); }
            correct_check();
        }
        if (IS(step, STEP_ADD)) {
            ADD(slot_check, check)
            EACH_WORD(ADD_WORD)
        } else if (IS(step, STEP_SWAP)) {
            SWAP(slot_check, check)
            EACH_WORD(SWAP_WORD)
        } else if (IS(step, STEP_DRAIN)) {
            DRAIN(slot_check, check)
            EACH_WORD(DRAIN_WORD)
        } else if (IS(step, STEP_CLEAR)) {
            CLEAR(slot_check)
            EACH_WORD(CLEAR)
        }
    }
}

#endif
