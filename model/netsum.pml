/* One group sums a run of chunks through one switch or two, under faults. `python -m model` checks it.
 *
 * Faults are finite, and a timer that is not itself a fault waits until no packet is in flight. So
 * progress means that no run is endless: the main loop is an acceptance state, and any cycle through
 * it is a hang. verifier.py defines each FAULT_ and REMEDY_ bit. */

#include "pool.pml"
#include "network.pml"

byte furthest;          /* the highest next of any rank */

#include "switch.pml"
#include "engine.pml"

byte spent;             /* faults so far */
byte turn;              /* whose timer is next, as rank * RING + ring position */
byte pick;              /* a step's choices. Between steps they are 0 */
int fault;

#define MAY(kind) (FAULTS & FAULT_##kind && spent < BUDGET)
#define CHOOSE(kind) MAY(kind) -> fault = FAULT_##kind
#define QUIET (!len(net) && !LEAVERS)
#define IS(kind) (fault == FAULT_##kind)

/* No packet lives while half of the seqs go by. */
#define EXPIRED(chunk) (HAS(LIFETIME) && furthest > (chunk) + SEQS / 2 + 1)

inline choose(count) {
    do
    :: pick + 1 < count -> pick++
    :: break
    od;
    skip    /* Spin lets no break lead into a d_step */
}

inline end_step() {
    spent = spent + (fault != 0);
    pick = 0;
    fault = 0
}

inline deliver() {
    take(pick);
    printm(p.kind);
    printf(" to %d: chunk %d, bitmap %d, fault %d\n", p.to, p.chunk, p.bitmap, fault);
    way = p.flags / BY_SECOND; muted = false;
    p.flags = p.flags % BY_SECOND;
    if
    :: IS(DUPLICATE) -> send(p.to, p.kind, p.source, p.chunk, p.bitmap, p.words, p.flags)
    :: IS(FLIP) && p.words -> p.words = JUNK
    :: IS(RENUMBER) && p.kind == CONTRIBUTION && p.chunk + 1 < CHUNKS -> p.chunk++; p.flags = BAD_HEADER
    :: IS(FLIP_OP) && p.kind == CONTRIBUTION -> p.flags = OTHER_OP
    :: else
    fi;
    if
    :: IS(LOSS) || EXPIRED(p.chunk) || p.to != SWITCH && IS_CUT(p.to)
    :: else ->
        if
        :: p.to == SWITCH -> switch_receive()
        :: else -> engine_receive()
        fi
    fi
}

/* Finds the chunk that a timer stands for. */
inline whose(timer) {
    r = timer / RING;
    act_as(r);
    c = me.base + (timer + RING - me.base % RING) % RING
}

/* A first probe asks the tracker. Later ones are urgent once every rank has sent the chunk. */
inline fire_timer() {
    if
    :: fault -> whose(pick / 2)
    :: else ->
        require(no_timer, FAULTS & ~(FAULT_RIVAL | FAULT_SWEEP));
        whose(turn);
        turn = (turn + 1) % (RANKS * RING)
    fi;
    if
    :: AWAITS ->
        urgent = (fault -> pick % 2 : me.probed & BIT(c % RING) && ALL_REACH(next, c + 1));
        printf("timer at %d: chunk %d, fault %d\n", r, c, fault);
        overdue()
    :: else
    fi
}

/* Another group's contribution, from its rank 0. */
inline intrude(Chunk, Priority) {
    p.chunk = Chunk; p.bitmap = BIT(0); p.words = JUNK; p.flags = 0;
    offer(THEIRS, Priority)
}

inline disturb() {
    printf("fault %d, choice %d\n", fault, pick);
    way = 0; muted = false;
    if
    :: IS(MOVE) -> r = pick; change_switch()
    :: IS(CUT) -> cut = pick + 1
    :: IS(FORGET) || IS(RESTART) ->
        EACH(m, MOST_RING) { tracker[m].seq = 0; tracker[m].seen = 0 }
        EACH(at, (IS(RESTART) -> MOST_SLOTS : 0)) { clear_slot() }
    :: IS(REMAP) -> page = pick
    :: IS(SWEEP) -> at = pick; evict()
    :: IS(RIVAL) -> at = pick / 2; intrude(SEQS - 1, PRIORITY - 1 + 2 * (pick % 2))
    :: IS(TWIN) -> at = (SLOTS -> SLOT_OF(pick) : 0); intrude(pick, PRIORITY)
    :: IS(POISON) -> tracker[pick].seq = SEQS / 2 - 1
    :: IS(GHOST) ->
        send(pick % RANKS, RESULT, 0, pick / RANKS, FULL, WORDS(pick / RANKS + SEQS, FULL), OLD_EPOCH)
    fi
}

/* Whatever the group left in a slot, a job of the lowest priority must soon get it. */
inline reclaim_slots(Way) {
    way = Way;
    EACH(at, MOST_SLOTS) {
        if
        :: HAS(SWEEP) -> evict()
        :: else
        fi;
        absorbed = false;
        EACH(m, PRIORITY + 1) { intrude(SEQS - 1, 2) }
        require(slots_return, absorbed)
    }
}

active proctype netsum() {
    c_code {
        RANKS = atoi(getenv("RANKS")); CHUNKS = atoi(getenv("CHUNKS"));
        RING = atoi(getenv("RING")); SLOTS = atoi(getenv("SLOTS")); SEQS = atoi(getenv("SEQS"));
        REDUCERS = atoi(getenv("REDUCERS"));
        FAULTS = atoi(getenv("FAULTS")); BUDGET = atoi(getenv("BUDGET"));
        OWNED = atoi(getenv("OWNED")); REMOVED = atoi(getenv("REMOVED"));
        DIVIDED = atoi(getenv("DIVIDED"));
        SPARED = OWNED ? (1 << (RANKS - 1)) - 1 : 0;
    };
    d_step { second = DIVIDED; EACH(r, RANKS) { act_as(r); advance() }; skip }
accept_endless:
    do
    :: atomic {
        len(net) -> choose(len(net));
        if
        :: skip
        :: CHOOSE(LOSS)
        :: CHOOSE(DUPLICATE)
        :: CHOOSE(FLIP)
        :: CHOOSE(RENUMBER)
        :: CHOOSE(FLIP_OP)
        fi;
        d_step { deliver(); end_step() }
    }
    :: atomic {
        !FINISHED && (QUIET || MAY(EARLY)) ->
        if
        :: QUIET
        :: CHOOSE(EARLY); choose(2 * RANKS * RING)
        fi;
        d_step { fire_timer(); end_step() }
    }
    :: atomic {
        LEAVERS ->
        if
        :: LEAVERS & BIT(0)
        :: LEAVERS & BIT(1) -> pick = 1
        :: LEAVERS & BIT(2) -> pick = 2
        fi;
        d_step { r = pick; change_switch(); end_step() }
    }
    :: atomic {
        if
        :: CHOOSE(MOVE); choose(RANKS)
        :: CHOOSE(CUT); choose(FULL)
        :: CHOOSE(FORGET)
        :: CHOOSE(RESTART)
        :: CHOOSE(REMAP); choose(UNMAPPED + 1)
        :: CHOOSE(SWEEP); choose(MOST_SLOTS)
        :: CHOOSE(RIVAL); choose(2 * SLOTS)
        :: CHOOSE(TWIN); choose(CHUNKS)
        :: CHOOSE(POISON); choose(RING)
        :: CHOOSE(GHOST); choose(RANKS * CHUNKS)
        fi;
        d_step { disturb(); end_step() }
    }
    :: d_step { FINISHED && !len(net) -> reclaim_slots(0); reclaim_slots(1); skip }; break
    od
}
