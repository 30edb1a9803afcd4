// A slot's tag, included in Tracker: the resident's seq and its priority, 0 when the slot is free.
// One operation on this pair decides preemption.
//
// A resident only decays when it beats a priority of 2 or more, so it never reaches 0.

#ifdef TNA

@name(".tag") Register<pair_t, slot_t>(1 << SLOT_BITS) tag;

// Both halves are written, so the ALU can only give its predicate: see STEP_ADD.
#define OFFER_ACTION(name, decay) \
    RegisterAction<pair_t, slot_t, bit<4>>(tag) name##_alu = { \
        void apply(inout pair_t resident, out bit<4> step) { \
            step = this.predicate(resident.seq == hdr.netsum.seq, \
                                  resident.value < (bit<32>)meta.priority); \
            if (resident.seq == hdr.netsum.seq || resident.value < (bit<32>)meta.priority) { \
                resident.seq = hdr.netsum.seq; \
                resident.value = (bit<32>)meta.priority; \
            } else { \
                resident.value = resident.value - decay; \
            } \
        } \
    }; \
    @hidden action name() { meta.step[3:0] = name##_alu.execute(meta.slot); }

RegisterAction<pair_t, slot_t, bit<1>>(tag) close_alu = {
    void apply(inout pair_t resident, out bit<1> drain) {
        drain = 0;
        if (resident.seq == hdr.netsum.seq) {
            resident.value = 0;
            drain = 1;
        }
    }
};
@hidden action tag_close() { meta.step[4:4] = close_alu.execute(meta.slot); }

RegisterAction<pair_t, slot_t, void>(tag) clear_alu = {
    void apply(inout pair_t resident) { resident.value = 0; }
};
@hidden action tag_clear() {
    clear_alu.execute(meta.slot);
    meta.step = STEP_SWAP;
}

#else

// tag_seq and tag_priority are declared in baselines.p4.
bit<32> resident;
bit<8> strength;

// Without a baseline, the stronger chunk wins, and a resident that wins loses the page's decay.
#define CONTEST(name) (BASELINE(contest) == CONTEST_##name)
#define WINS (CONTEST(ALWAYS) || (CONTEST(HALF) ? strength == 0 || BASELINE(lucky) == 1 \
                                                : strength < meta.priority))
#define HALVED (strength > PRIORITY_STEPS_PER_DOUBLING ? strength - PRIORITY_STEPS_PER_DOUBLING : 1)
#define AFTER_A_WIN(decay) \
    (CONTEST(PRIORITY) ? strength - decay : (CONTEST(HALVING) ? HALVED : strength))

#define OFFER_ACTION(name, decay) \
    @hidden action name() { \
        tag_seq.read(resident, meta.slot); \
        tag_priority.read(strength, meta.slot); \
        meta.step = resident == hdr.netsum.seq ? STEP_ADD : (WINS ? STEP_SWAP : 0); \
        tag_seq.write(meta.slot, meta.step == 0 ? resident : hdr.netsum.seq); \
        tag_priority.write(meta.slot, meta.step == 0 ? AFTER_A_WIN(decay) : meta.priority); \
    }

@hidden action tag_close() {
    tag_seq.read(resident, meta.slot);
    tag_priority.read(strength, meta.slot);
    meta.step = resident == hdr.netsum.seq ? STEP_DRAIN : 0;
    tag_priority.write(meta.slot, resident == hdr.netsum.seq ? 0 : strength);
}

// A sweep swaps zeros into the slot.
@hidden action tag_clear() {
    tag_priority.write(meta.slot, 0);
    meta.step = STEP_SWAP;
}

#endif

OFFER_ACTION(tag_offer_or_decay, 1)
OFFER_ACTION(tag_offer, 0)
