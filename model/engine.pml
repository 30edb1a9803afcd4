/* The worker, the reducer and the prober of hostlib/netsum/native/engine/, on a star. Rank r acts
 * on its chunk c. */

typedef Result { byte after, bitmap, flags };       /* after is its chunk + 1, or 0 */
typedef Rank {
    byte base, next;            /* it has every result before base, and has sent all before next */
    byte probed;                /* by ring position */
    Result results[MOST_RING]
};
typedef Sum { byte bitmap, words, waiting };

Rank ranks[MOST_RANKS];
Sum sums[MOST_CHUNKS];          /* each at its chunk's reducer, and from 4 on, at its owner */

hidden int r, c, m, is_open, sum_at, missing, urgent;

#define me ranks[r]
#define kept me.results[c % RING]
#define OWNS (OWNED && r == OWNER)
#define sum sums[sum_at]
#define HOLDS(chunk) (me.results[(chunk) % RING].after == (chunk) + 1)
#define AWAITS (c >= me.base && c < me.next && !HOLDS(c))
#define ALL_REACH(field, chunk) (ranks[0].field >= (chunk) && ranks[1].field >= (chunk) && \
                                 (RANKS < 3 || ranks[2].field >= (chunk)))
#define FINISHED ALL_REACH(base, CHUNKS)
/* A rank exits as early as it may. Heartbeats can only make that later. */
#define GONE (me.base == CHUNKS && (FINISHED || !HAS(BARRIER)))

/* The check is ideal, but for what it cannot know: it covers the seq, not the chunk. */
#define INTACT (p.words != JUNK && !(p.flags & OTHER_OP) && RANKS_IN(p.words) == p.bitmap && \
                SEQ(CHUNK_IN(p.words)) == SEQ(p.chunk))

#define send_own(To, Kind, Chunk) send(To, Kind, 0, Chunk, BIT(r), WORDS(Chunk, BIT(r)), 0)
#define KEPT_WORDS (kept.flags & RECEIPT -> 0 : WORDS(c, kept.bitmap))
#define send_kept(Ranks) send_each(Ranks, RESULT, 0, c, kept.bitmap, KEPT_WORDS, kept.flags)
#define send_flush() send(SWITCH, FLUSH, 0, c, 0, 0, 0)

/* Sending at once loses no behaviour, since the network may hold a packet for any time. */
inline advance() {
    do
    :: me.base < me.next && HOLDS(me.base) -> me.base++
    :: else ->
        if
        :: me.next < CHUNKS && me.next - me.base < RING -> send_own(SWITCH, CONTRIBUTION, me.next); me.next++
        :: else -> break
        fi
    od;
    furthest = (me.next > furthest -> me.next : furthest)
}

/* Receipts go to the Spared among the Receivers. */
inline accept_result(Bitmap, Words, Flags, Receivers, Spared) {
    require(exactly_once, (Flags & RECEIPT -> !OWNS : Words == WORDS(c, Bitmap) && !(Flags & MIXED_OPS)) &&
                          Bitmap == FULL);
    kept.after = c + 1; kept.bitmap = Bitmap; kept.flags = Flags & RECEIPT;
    me.probed = me.probed & ~BIT(c % RING);
    if
    :: REDUCER(c) == r || OWNS ->
        send_kept((Receivers) & ~Spared & ~BIT(r));
        send_each(Spared & ~BIT(r), RESULT, 0, c, FULL, 0, RECEIPT);
        sum.bitmap = 0; sum.words = 0; sum.waiting = 0
    :: else
    fi;
    advance()
}

inline sum_open() {
    is_open = c >= me.base && c < me.base + 2 * RING && c < CHUNKS && !HOLDS(c) &&
              (REDUCER(c) == r || OWNS && AWAITS);
    if
    :: is_open && !HAS(KEPT_APART) && kept.after <= me.base -> kept.after = 0
    :: else
    fi
}

#define publish() accept_result(sum.bitmap, sum.words, 0, FULL, SPARED)

inline on_result() {
    if
    :: p.flags & RECEIPT && AWAITS && OWNS -> missing = FULL & ~sum.bitmap; send_each(missing, ASK, r, c, 0, 0, 0)
    :: (p.flags & RECEIPT -> !OWNS && !(HAS(HEADER_CHECK) && p.flags & (BAD_HEADER | OTHER_OP))
                          : INTACT || !HAS(RESULT_CHECK)) &&
       AWAITS && p.bitmap == FULL ->
        accept_result(p.bitmap, p.words, p.flags, sum.waiting, 0)
    :: else
    fi
}

inline on_partial() {
    sum_open();
    if
    :: is_open && p.bitmap & ~sum.bitmap && (INTACT || !HAS(PARTIAL_CHECK)) ->
        require(exactly_once, !(p.flags & MIXED_OPS));
        if
        :: HAS(DISJOINT) && !(sum.bitmap & ~p.bitmap) -> sum.bitmap = p.bitmap; sum.words = p.words
        :: HAS(DISJOINT) && sum.bitmap & ~p.bitmap && sum.bitmap & p.bitmap ->
            missing = (HAS(ASK_AT_ONCE) -> p.bitmap & ~sum.bitmap : 0);
            send_each(missing, ASK, r, c, 0, 0, 0)
        :: else -> sum.bitmap = sum.bitmap | p.bitmap; sum.words = PLUS(sum.words, p.words)
        fi;
        if
        :: sum.bitmap == FULL && AWAITS -> publish()
        :: else
        fi
    :: else
    fi
}

inline on_probe() {
    sum_open();
    if
    :: HOLDS(c) -> send_kept(BIT(p.source))
    :: is_open && p.bitmap == FULL ->
        sum.waiting = sum.waiting | BIT(p.source);
        if
        :: p.flags & URGENT -> send_flush()
        :: else
        fi;
        missing = (HAS(ASK_WHEN_PROBED) -> FULL & ~sum.bitmap : 0);
        send_each(missing, ASK, r, c, 0, 0, 0)
    :: else
    fi
}

/* A receipt is no use to the owner, which needs the words that were kept with it. */
#define OWES (HOLDS(c) && kept.flags & RECEIPT && p.source == OWNER)

inline engine_receive() {
    r = p.to;
    act_as(r);
    c = me.base + SEQ(p.chunk - me.base + SEQS / 2) - SEQS / 2;     /* the nearest with this seq */
    sum_at = (OWNS && r != REDUCER(c) -> c + 4 : c);
    if
    :: c >= 0 && c < MOST_CHUNKS && !GONE && !(p.flags & OLD_EPOCH && HAS(EPOCH)) ->
        if
        :: p.kind == RESULT -> on_result()
        :: p.kind == PARTIAL -> on_partial()
        :: p.kind == PROBE -> on_probe()
        :: p.kind == RESEND && AWAITS -> send_own(SWITCH, CONTRIBUTION, c)
        :: p.kind == ASK && (AWAITS || OWES && HAS(KEEP_WORDS)) -> send_own(p.source, PARTIAL, c)
        :: p.kind == ASK && !OWES && HOLDS(c) -> send_kept(BIT(p.source))
        :: else
        fi
    :: else
    fi
}

/* The rank takes the other switch, and sends its open chunks again. */
inline change_switch() {
    printf("rank %d changes its switch\n", r);
    second = second ^ BIT(r);
    act_as(r);
    me.probed = 0;
    EACH(c, CHUNKS) {
        if
        :: AWAITS -> send_own(SWITCH, CONTRIBUTION, c)
        :: else
        fi
    }
}

/* The timer of a chunk that this rank awaits. */
inline overdue() {
    send(SWITCH, PROBE, r, c, 0, 0, urgent * URGENT);
    me.probed = me.probed | BIT(c % RING)
}
