// Maxima, included in v1model's SlotWords. Each of the packet's words is cut to its excess over the
// slot's, so the addition that follows leaves the greater of the two.
//
// The check is linear, and greater = packet + slot - lesser. So the packet's check loses the weighted
// sum of the lesser words. Nothing is computed afresh: whatever error the packet or the slot came
// with is still in the result's check, exactly as after a sum.

// The lesser words, negated and weighted. An exclusive or turns a signed x into BIAS - x.
bit<64> correction;
#define BIAS 0x7fffffff
#define TERM(word, weight) (bit<64>)((word) ^ BIAS) * (bit<64>)((weight) % CHECK_PRIME)
// This keeps its residue, and makes room for 256 more terms.
#define REDUCE correction = (correction & 0xffffff) + (correction >> 24) * ((1 << 24) - CHECK_PRIME);

#define EXCESS(cell, weight) \
    cell.read(held, slot); \
    correction = correction + TERM(payload.cell - (payload.cell |-| held), weight); \
    payload.cell = payload.cell |-| held;
#define EXCESS32(unused, first, second, weight) \
    EXCESS(first, weight) EXCESS(second, weight * CHECK_BASE)
#define EXCESS32_PAUSE REDUCE
#define ODD_EXCESS(cell) EXCESS(cell, WEIGHT_AT1)

// The low word comes first. Each word is cut on its own, since the addition has no carries.
bit<32> held_high;
bit<64> lesser;
#define EXCESS64(unused, low, high, weight) \
    low.read(held, slot); \
    high.read(held_high, slot); \
    lesser = payload.high ++ payload.low; \
    lesser = lesser - (lesser |-| (held_high ++ held)); \
    correction = correction + TERM(lesser[31:0], weight) + TERM(lesser[63:32], weight * CHECK_BASE); \
    payload.low = payload.low - lesser[31:0]; \
    payload.high = payload.high - lesser[63:32];
#define EXCESS64_PAUSE REDUCE

action cut_to_excess32() {
    EACH_PAIR(EXCESS32, )
    ODD_WORD(ODD_EXCESS)
}
action cut_to_excess64() {
    EACH_PAIR(EXCESS64, )
    ODD_WORD(ODD_EXCESS)
}

// The two checks are reduced with the correction, so that no number of ranks can make theirs wrap.
#define UNSIGNED(check) (bit<64>)(check ^ 0x80000000)
const int ALL_BIASES = BIAS * ALL_WEIGHTS + 2 * 0x80000000;
action correct_check() {
    slot_check.read(held, slot);
    REDUCE
    correction = correction + UNSIGNED(check) + UNSIGNED(held) +
                 (CHECK_PRIME - ALL_BIASES % CHECK_PRIME);
    REDUCE
    REDUCE
    check = correction[31:0] - held;
}
