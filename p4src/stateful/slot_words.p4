// A slot's words: one register each, and one more for the check, which is summed like the rest.

#define WORD_REGISTER(word) register<bit<32>, slot_t>(1 << SLOT_BITS) word;
#define ADD(cell, value) cell.read(held, slot); cell.write(slot, held + value);
#define SWAP(cell, value) cell.read(held, slot); cell.write(slot, value); value = held;
#define DRAIN(cell, value) cell.read(held, slot); cell.write(slot, 0); value = value + held;
#define ADD_WORD(word) ADD(word, payload.word)
#define SWAP_WORD(word) SWAP(word, payload.word)
#define DRAIN_WORD(word) DRAIN(word, payload.word)

control SlotWords(in slot_t slot, in bit<2> step, inout bit<32> check, inout payload_t payload) {
    WORD_REGISTER(slot_check)
    EACH_WORD(WORD_REGISTER)
    bit<32> held;

    apply {
        if (step == STEP_ADD) {
            ADD(slot_check, check)
            EACH_WORD(ADD_WORD)
        } else if (step == STEP_SWAP) {
            SWAP(slot_check, check)
            EACH_WORD(SWAP_WORD)
        } else if (step == STEP_DRAIN) {
            DRAIN(slot_check, check)
            EACH_WORD(DRAIN_WORD)
        }
    }
}
