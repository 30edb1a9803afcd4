/* The tracker and the slots of p4src/shared/tracker.p4 and slots.p4. One packet is one step. */

#define SPOILED 0
#define OURS 1
#define THEIRS 2
#define PRIORITY 3          /* ours. Another job's is one less or one more */
#define LATE_SEQS (HAS(LATE_LIMIT) -> SEQS / 4 : SEQS / 2 - 1)
#define UNMAPPED MOST_SLOTS

typedef Entry { byte seq, seen };
typedef Slot { byte chunk, strength, bitmap, owner, words, flags };

Entry tracker[2 * MOST_RING];   /* the first switch's, and then the second's */
Slot slots[2 * MOST_SLOTS];
byte page;                  /* the group's first slot, or UNMAPPED */

#define entry tracker[way * MOST_RING + p.chunk % RING]
#define slot slots[way * MOST_SLOTS + at]
#define SLOT_OF(chunk) ((page + (chunk) % SLOTS) % MOST_SLOTS)
#define SAME_SEQ (slot.strength && SEQ(slot.chunk) == SEQ(p.chunk))

hidden int at, lead, late, seen, absorbed;

inline clear_slot() {
    slot.chunk = 0; slot.strength = 0; slot.bitmap = 0; slot.owner = 0; slot.words = 0; slot.flags = 0
}

/* An eviction or a sweep. Another group's sum goes to its own reducer, and a spoiled one nowhere. */
inline evict() {
    if
    :: slot.owner == OURS ->
        send(REDUCER(slot.chunk), PARTIAL, 0, slot.chunk, slot.bitmap, slot.words, slot.flags)
    :: else
    fi;
    clear_slot()
}

#define OP_DIFFERS (p.bitmap && (slot.flags ^ p.flags) & OTHER_OP)

/* The words are added whatever the bitmap, the owner and the op say. Those can only spoil the slot. */
inline add(Owner) {
    if
    :: HAS(SPOIL_DUPLICATE) && slot.bitmap & p.bitmap -> slot.owner = SPOILED
    :: HAS(SPOIL_FOREIGN) && slot.owner != Owner -> slot.owner = SPOILED
    :: HAS(SPOIL_OP) && OP_DIFFERS -> slot.owner = SPOILED
    :: else -> slot.owner = (slot.owner == SPOILED -> SPOILED : Owner)
    fi;
    slot.flags = (OP_DIFFERS -> (slot.flags ^ OTHER_OP) | MIXED_OPS : slot.flags) | p.flags & BAD_HEADER;
    slot.bitmap = slot.bitmap | p.bitmap;
    slot.words = PLUS(slot.words, p.words)
}

inline offer(Owner, Priority) {
    if
    :: SAME_SEQ -> add(Owner); slot.strength = Priority; absorbed = true
    :: !SAME_SEQ && slot.strength < Priority ->
        evict();
        slot.chunk = p.chunk; slot.strength = Priority; slot.owner = Owner;
        slot.bitmap = p.bitmap; slot.words = p.words; slot.flags = p.flags;
        absorbed = true
    :: else -> slot.strength = slot.strength - HAS(DECAY)
    fi
}

/* A close or a flush. Only a contribution can complete a sum. */
inline drain() {
    if
    :: SAME_SEQ && (HAS(CLOSE) || p.kind == FLUSH || (slot.bitmap | p.bitmap) == FULL) ->
        add(OURS);
        if
        :: slot.owner == OURS && slot.bitmap == FULL && p.kind == CONTRIBUTION ->
            send_each(FULL & ~SPARED, RESULT, 0, p.chunk, FULL, slot.words, slot.flags);
            send_each(SPARED, RESULT, 0, p.chunk, FULL, 0, RECEIPT | slot.flags);
            clear_slot()
        :: else -> slot.chunk = p.chunk; evict()
        fi;
        absorbed = true
    :: else
    fi
}

inline track() {
    lead = SEQ(entry.seq - p.chunk);
    late = lead > 0 && lead <= LATE_SEQS;
    entry.seq = (late -> entry.seq : SEQ(p.chunk));
    seen = (lead <= LATE_SEQS -> entry.seen : 0);
    entry.seen = seen | p.bitmap    /* a late contribution sets its bit too */
}

inline switch_receive() {
    late = page == UNMAPPED; seen = 0; absorbed = false;
    if
    :: page != UNMAPPED && p.kind != FLUSH ->
        track();
        /* Unless seqs wrap or are damaged, a chunk is late only once the next at its ring position
         * is sent. */
        require(no_detour,
                !late || CHUNKS > SEQS || FAULTS & FAULT_RENUMBER || furthest > p.chunk + RING)
    :: else
    fi;

    if
    :: p.kind == PROBE ->
        seen = (late || p.flags & URGENT -> FULL : seen);
        if
        :: seen & BIT(p.source) -> send(REDUCER(p.chunk), PROBE, p.source, p.chunk, seen, 0, p.flags)
        :: else -> send(p.source, RESEND, 0, p.chunk, 0, 0, 0)
        fi
    :: p.kind != PROBE && SLOTS && !late ->
        at = SLOT_OF(p.chunk);
        if
        :: p.kind == FLUSH || (seen | p.bitmap) == FULL -> drain()
        :: p.kind != FLUSH && (seen | p.bitmap) != FULL && !(seen & p.bitmap) -> offer(OURS, PRIORITY)
        :: else
        fi;
        require(slot_consistent, !slot.strength == !slot.bitmap && !slot.bitmap == !slot.words)
    :: else
    fi;

    if
    :: p.kind == CONTRIBUTION && !absorbed ->
        send(REDUCER(p.chunk), PARTIAL, 0, p.chunk, p.bitmap, p.words, p.flags)
    :: else
    fi
}
