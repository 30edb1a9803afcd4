/* The instance, the packets, and a network that delivers them in any order. */

/* An instance is read from the environment, so one compiled verifier serves them all. */
hidden int RANKS, CHUNKS, RING, SLOTS, SEQS;
hidden int REDUCERS;    /* fewer than RANKS stands for a group with more ranks than ring positions */
hidden int OWNED;       /* the last rank owns every chunk. There are then at most 4 */
hidden int SPARED;      /* the ranks that get receipts */
hidden int DIVIDED;     /* the ranks that begin on a second switch */
hidden int FAULTS;      /* the kinds of fault that may happen */
hidden int BUDGET;      /* how many may happen in one run */
hidden int REMOVED;     /* the remedies that are taken out */

#define MOST_RANKS 3
#define MOST_RING 4
#define MOST_CHUNKS 8
#define MOST_SLOTS 2
#define MOST_PACKETS 16

#define HAS(remedy) (!(REMOVED & REMEDY_##remedy))
#define BIT(rank) (1 << (rank))
#define FULL (BIT(RANKS) - 1)
#define SEQ(chunk) (((chunk) + 8 * SEQS) % SEQS)
#define REDUCER(chunk) (SEQ(chunk) % REDUCERS)
#define OWNER (RANKS - 1)
#define EACH(i, count) for (i : 0 .. count - 1)

/* A violation is reported by its property's name. */
hidden byte exactly_once, no_timer, no_detour, slots_return, slot_consistent, room;
#define require(property, condition) property = (condition) != 0; assert(property)

/* Words are what they are a sum of: a chunk and some ranks, each once. Any other sum is JUNK. */
#define JUNK 255
#define WORDS(chunk, ranks) ((chunk) << MOST_RANKS | (ranks))
#define CHUNK_IN(words) ((words) >> MOST_RANKS)
#define RANKS_IN(words) ((words) & (BIT(MOST_RANKS) - 1))
#define ADDS_UP(a, b) (a != JUNK && b != JUNK && CHUNK_IN(a) == CHUNK_IN(b) && !RANKS_IN(a & b))
#define PLUS(a, b) (!a || !b || ADDS_UP(a, b) -> a | b : JUNK)

mtype = { CONTRIBUTION, PARTIAL, RESULT, PROBE, RESEND, ASK, FLUSH };

#define URGENT 2
#define OLD_EPOCH 4
#define RECEIPT 8
#define BAD_HEADER 16   /* its header check fails */
#define OTHER_OP 32     /* its op was damaged, and so its check fails */
#define MIXED_OPS 64    /* its words were combined under two ops, and its check holds */

/* Only SEQ(chunk) is on the wire. A probe's bitmap stands for its aux. */
typedef Packet { byte to; mtype kind; byte source, chunk, bitmap, words, flags };
#define SWITCH MOST_RANKS

/* The packets in flight, sorted, so that a set of them is one state. A packet that the switch only
 * routes goes straight to its rank. */
chan net = [MOST_PACKETS] of { Packet };
hidden Packet p, out;   /* the one being handled, and the one being sent */
hidden int each, turns;

inline send(To, Kind, Source, Chunk, Bitmap, Words, Flags) {
    out.to = To; out.kind = Kind; out.source = Source; out.chunk = Chunk;
    out.bitmap = Bitmap; out.words = Words; out.flags = (Flags) | way * BY_SECOND;
    require(room, len(net) < MOST_PACKETS);
    if
    :: !muted -> net !! out
    :: else
    fi
}

inline send_each(Ranks, Kind, Source, Chunk, Bitmap, Words, Flags) {
    EACH(each, RANKS) {
        if
        :: (Ranks) & BIT(each) -> send(each, Kind, Source, Chunk, Bitmap, Words, Flags)
        :: else
        fi
    }
}

/* Moves the packet at this place into p. */
inline take(place) {
    turns = len(net);
    EACH(each, turns) {
        if
        :: each == place -> net ? p
        :: else -> net ? out; net ! out
        fi
    }
}
