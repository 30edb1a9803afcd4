/* The queue of calls, above the protocol that netsum.pml states. The nth run of each rank makes one
 * sum, which may reach a rank at any time once all have sent theirs.
 *
 * Each search tries every series of CALLS calls, and every moment at which a rank can post one.
 * Rank 0 may leave before the last call, and rank 1 may die at any time. A round holds one call's
 * data, and a list two calls. */

#define MOST_RANKS 3
#define MOST_CALLS 4
#define MOST_RUNS 12
#define LIST 2

#define has(remedy) (!(removed & REMEDY_##remedy))
#define check(property, condition) property = (condition); assert(property)
#define me ranks[r]

mtype = { OPENING, PARCEL, DATA };
mtype = { INLINE, PLAIN, REFINED, MISMATCHED };
mtype = { RUNNING, LEFT, FAILED };

typedef Run {
    mtype kind;
    byte calls;         /* a bitmap of those it serves; for an opening, the first that it may list */
    byte ready;         /* an opening's summary */
    bit more;
    bit taken
}

typedef Rank {
    mtype state = RUNNING;
    byte makes, posted, opened, begun, ended;
    byte unfinished, parcel;    /* bitmaps of calls */
    bit blocking;               /* it posts nothing until its calls have ended */
    bit more, backlog;          /* what the last opening agreed */
    byte sent, oldest;
    Run runs[MOST_RUNS]
}

Rank ranks[MOST_RANKS];
mtype kinds[MOST_CALLS];
bit overlaps[MOST_CALLS];       /* with the call before it */
bit died;

byte size, calls, deaths;
int removed;
hidden byte r, peer, at, other, count, fewest, data;
hidden byte in_step, apart, nothing_open, shared_calls_end, progress;

#define is_empty(i) (me.runs[i].kind == PARCEL && !me.runs[i].calls)
#define has_sent(p, i) (p >= size || ranks[p].sent > i)
#define is_done(i) (i < me.sent && !me.runs[i].taken && \
                    (is_empty(i) || has_sent(0, i) && has_sent(1, i) && has_sent(2, i)))
#define is_ready(c) (c < me.posted && (!overlaps[c] || me.ended >= c || !has(CONFLICTS)))
#define has_ended_early(p) (p < size && (ranks[p].state == FAILED || \
                                         ranks[p].state == LEFT && ranks[p].sent < me.sent))

inline send(what, which) {
    me.runs[me.sent].kind = what;
    me.runs[me.sent].calls = which;
    for (peer : 0 .. size - 1) {
        check(in_step, ranks[peer].sent <= me.sent ||
              ranks[peer].runs[me.sent].kind == what && ranks[peer].runs[me.sent].calls == which)
    }
    me.sent++
}

/* Listing a call reads its input. */
inline send_opening() {
    count = me.opened;
    do
    :: is_ready(count) -> check(apart, !overlaps[count] || me.ended >= count); count++
    :: else -> break
    od;
    me.runs[me.sent].ready = count - me.opened;
    me.runs[me.sent].more = count < me.posted || !me.blocking;
    send(OPENING, me.opened)
}

inline skip_finished() {
    do
    :: me.begun < me.opened && !(me.unfinished & 1 << me.begun) -> me.begun++
    :: else -> break
    od
}

inline send_round() {
    skip_finished();
    data = (me.begun < me.opened -> 1 << me.begun : 0);
    me.begun = me.begun + (data != 0);
    skip_finished();
    if
    :: me.begun == me.opened && (me.backlog || me.more && (data || me.parcel || !has(ESCORT))) ->
        send_opening();
        send(PARCEL, me.parcel)
    :: else -> if :: data || me.parcel -> send(PARCEL, me.parcel) :: else fi
    fi;
    me.parcel = 0;
    if :: data -> send(DATA, data) :: else fi
}

inline on_opened() {
    fewest = me.runs[at].ready;
    me.more = me.runs[at].more;
    for (other : 0 .. size - 1) {
        if
        :: has(SHORTEST_LIST) && ranks[other].runs[at].ready < fewest ->
            fewest = ranks[other].runs[at].ready
        :: else
        fi;
        me.more = me.more && (ranks[other].runs[at].more || !has(AGREED_MORE))
    }
    me.backlog = fewest > LIST;
    count = me.opened + (me.backlog -> LIST : fewest);
    do
    :: me.opened < count ->
        if
        :: kinds[me.opened] == MISMATCHED -> count = 0; me.backlog = 0
        :: kinds[me.opened] == INLINE
        :: else -> me.unfinished = me.unfinished | 1 << me.opened
        fi;
        me.opened++
    :: else -> break
    od
}

/* Runs and calls that are behind every rank are dropped, so that more states are alike. */
#define is_past(p) (p >= size || ranks[p].oldest)
#define has_ended(p, c) (p >= size || ranks[p].ended > c)
inline forget() {
    do
    :: is_past(0) && is_past(1) && is_past(2) ->
        for (peer : 0 .. size - 1) {
            for (at : 0 .. ranks[peer].sent - 1) {
                ranks[peer].runs[at].kind = ranks[peer].runs[at + 1].kind;
                ranks[peer].runs[at].calls = ranks[peer].runs[at + 1].calls;
                ranks[peer].runs[at].ready = ranks[peer].runs[at + 1].ready;
                ranks[peer].runs[at].more = ranks[peer].runs[at + 1].more;
                ranks[peer].runs[at].taken = ranks[peer].runs[at + 1].taken
            }
            ranks[peer].sent--;
            ranks[peer].oldest--
        }
    :: else -> break
    od;
    for (at : 0 .. calls - 1) {
        if
        :: has_ended(0, at) && has_ended(1, at) && has_ended(2, at) -> kinds[at] = 0; overlaps[at] = 0
        :: else
        fi
    }
    skip
}

inline take_up() {
    me.runs[at].taken = 1;
    if
    :: me.runs[at].kind == OPENING -> on_opened()
    :: else ->
        for (other : 0 .. calls - 1) {
            if
            :: !(me.runs[at].calls & 1 << other)
            :: else ->
                if
                :: me.runs[at].kind == DATA && kinds[other] == REFINED ->
                    me.parcel = me.parcel | 1 << other
                :: else -> me.unfinished = me.unfinished & ~(1 << other)
                fi
            fi
        }
    fi;
    do
    :: me.oldest < me.sent && me.runs[me.oldest].taken -> me.oldest++
    :: else -> break
    od;
    do
    :: me.ended < me.opened && !(me.unfinished & 1 << me.ended) -> me.ended++
    :: else -> break
    od;
    if :: me.runs[at].kind == PARCEL || me.oldest == me.sent -> send_round() :: else fi;
    forget()
}

#undef me
#define me ranks[_pid]
#define running (_pid < size && me.state == RUNNING)
#define may_post (running && me.posted < me.makes && (!me.blocking || me.ended == me.posted))

active [MOST_RANKS] proctype rank() {
end:
    do
    :: d_step { may_post -> me.posted++; me.blocking = 0 }
    :: d_step { may_post -> me.posted++; me.blocking = 1 }
    :: d_step { running && me.oldest == me.sent && is_ready(me.opened) -> r = _pid; send_opening() }
    :: d_step { running && is_done(me.oldest) -> r = _pid; at = me.oldest; take_up() }
    :: d_step {
        running && !has(IN_ORDER) && is_done(me.oldest + 1) ->
        r = _pid; at = me.oldest + 1; take_up()
    }
    /* A peer that waits for a run which this rank has not finished would fail. */
    :: d_step {
        running && me.ended == me.makes ->
        check(nothing_open, me.oldest == me.sent || me.oldest + 1 == me.sent && is_empty(me.oldest));
        me.state = LEFT
    }
    :: d_step { running && deaths && _pid == 1 -> died = 1; me.state = FAILED }
    /* The engine stops at once, and every pending call fails. */
    :: d_step {
        running && me.oldest < me.sent &&
        (has_ended_early(0) || has_ended_early(1) || has_ended_early(2)) ->
        check(shared_calls_end, died || me.ended >= ranks[0].makes || ranks[1].state == FAILED ||
                                ranks[2].state == FAILED);
        me.state = FAILED
    }
    od
}

init {
    byte i;
    atomic {
        c_code {
            now.calls = atoi(getenv("CALLS"));
            now.deaths = atoi(getenv("DEATHS"));
            now.removed = atoi(getenv("REMOVED"));
        };
        for (i : 0 .. calls - 1) {
            if
            :: kinds[i] = INLINE
            :: kinds[i] = PLAIN
            :: kinds[i] = REFINED
            :: kinds[i] = MISMATCHED
            fi;
            if :: i -> overlaps[i] = 1 :: skip fi
        }
        for (i : 0 .. MOST_RANKS - 1) { ranks[i].makes = calls }
        if :: ranks[0].makes-- :: skip fi;
        c_code { now.size = atoi(getenv("RANKS")); }
    }
    timeout;
    for (i : 0 .. size - 1) { check(progress, ranks[i].state != RUNNING) }
}
