#include "mail.h"

#include <stdlib.h>

#include "wait.h"

enum { CELLS = 4 };
/* In a grant: the message does not fit, so one empty cell stands for it. */
#define REFUSED (UINT64_C(1) << 63)

struct offer {
    offer *next;
    int sender;
    int64_t tag;
    uint64_t number, bytes;
};

static channel *channel_of(const group *g, int sender, int receiver)
{
    return g->channels + receiver * g->ranks + sender;
}

static char *cell_at(const group *g, int rank, uint64_t position)
{
    return g->inboxes + (size_t)rank * g->slot_bytes + position % CELLS * (g->slot_bytes / CELLS);
}

static size_t next_bytes(const group *g, const transfer *t)
{
    return t->status ? 0 : MIN(g->slot_bytes / CELLS, t->bytes - t->moved);
}

static void append(transfer **list, transfer *t)
{
    while (*list)
        list = &(*list)->next;
    *list = t;
    t->next = NULL;
}

static void finish(mailbox *m, transfer *t, status how)
{
    transfer **link = &m->pending;
    while (*link != t)
        link = &(*link)->next;
    *link = t->next;
    t->status = how;
    m->inbound = m->inbound == t ? NULL : m->inbound;
    append(&m->finished, t);
}

/* Each function down to advance says whether it did anything. */
static bool note_offers(mailbox *m)
{
    const group *g = m->group;
    bool any = false;
    for (int sender = 0; sender < g->ranks; sender++) {
        channel *ch = channel_of(g, sender, g->rank);
        uint64_t number = atomic_load(&ch->offered);
        offer *new, **end = &m->offers;
        if (number == atomic_load(&ch->noted) || !(new = malloc(sizeof *new)))
            continue;
        while (*end)
            end = &(*end)->next;
        *new = (offer){NULL, sender, ch->tag, number, ch->bytes};
        *end = new;
        atomic_store(&ch->noted, number);
        ring(&g->members[sender].mail);
        any = true;
    }
    return any;
}

static offer **matching_offer(mailbox *m, const transfer *t)
{
    offer **link = &m->offers;
    while (*link && ((*link)->tag != t->tag || (t->peer != ANY_RANK && t->peer != (*link)->sender)))
        link = &(*link)->next;
    return link;
}

static bool grant(mailbox *m, transfer *t)
{
    const group *g = m->group;
    offer **link = matching_offer(m, t), *o = *link;
    if (!o)
        return false;
    t->peer = o->sender, t->number = o->number, t->bytes = o->bytes;
    t->status = o->bytes > row_bytes(t->row) ? MISMATCH : DONE;
    *link = o->next;
    free(o);
    m->inbound = t;
    atomic_store(&channel_of(g, t->peer, g->rank)->granted, t->number | (t->status ? REFUSED : 0));
    ring(&g->members[t->peer].mail);
    return true;
}

static bool drain(mailbox *m, transfer *t)
{
    const group *g = m->group;
    member *me = &g->members[g->rank];
    uint64_t position = atomic_load(&me->drained);
    if (position == atomic_load(&me->filled))
        return false;
    size_t some = next_bytes(g, t);
    row_write(t->row, t->moved, some, cell_at(g, g->rank, position));
    atomic_store(&me->drained, position + 1);
    if ((t->moved += some) == t->bytes || t->status)
        finish(m, t, t->status);
    else
        ring(&g->members[t->peer].mail);
    return true;
}

static bool make_offer(mailbox *m, transfer *t)
{
    const group *g = m->group;
    channel *ch = channel_of(g, g->rank, t->peer);
    uint64_t last = atomic_load(&ch->offered);
    if (last != atomic_load(&ch->noted))
        return false;
    ch->tag = t->tag, ch->bytes = t->bytes;
    atomic_store(&ch->offered, t->number = last + 1);
    ring(&g->members[t->peer].mail);
    return true;
}

static bool is_granted(const group *g, const transfer *t)
{
    uint64_t granted = atomic_load(&channel_of(g, g->rank, t->peer)->granted);
    return t->number && (granted & ~REFUSED) == t->number;
}

static bool fill(mailbox *m, transfer *t)
{
    const group *g = m->group;
    member *peer = &g->members[t->peer];
    if (!is_granted(g, t))
        return false;
    uint64_t position = atomic_load(&peer->filled);
    if (position - atomic_load(&peer->drained) == CELLS)
        return false;
    t->status = atomic_load(&channel_of(g, g->rank, t->peer)->granted) & REFUSED ? MISMATCH : DONE;
    size_t some = next_bytes(g, t);
    row_read(t->row, t->moved, some, cell_at(g, t->peer, position));
    atomic_store(&peer->filled, position + 1);
    ring(&peer->mail);
    if ((t->moved += some) == t->bytes || t->status)
        finish(m, t, t->status);
    return true;
}

/* Offers are made in the order of their sends, and matched in the order of the receives. */
static bool advance(mailbox *m)
{
    bool any = note_offers(m), may_grant = !m->inbound;
    rank_set tried = {0};
    for (transfer *t = m->pending, *next; t; t = next) {
        next = t->next;
        if (t == m->inbound) {
            any |= drain(m, t);
        } else if (!t->sending) {
            any |= may_grant && !m->inbound && grant(m, t);
        } else if (t->number) {
            any |= fill(m, t);
        } else if (!has_rank(&tried, t->peer)) {
            add_rank(&tried, t->peer);
            any |= make_offer(m, t);
        }
    }
    return any;
}

/* The ranks that could end a transfer. */
static rank_set peers_of(const group *g, const transfer *t)
{
    rank_set peers = {0};
    for (int rank = 0; rank < g->ranks; rank++)
        if (t->peer == ANY_RANK ? rank != g->rank : rank == t->peer)
            add_rank(&peers, rank);
    return peers;
}

static bool is_abandoned(const group *g, const transfer *t)
{
    if (t->peer != ANY_RANK)
        return has_left(g, t->peer);
    for (int rank = 0; rank < g->ranks; rank++)
        if (rank != g->rank && !has_left(g, rank))
            return false;
    return g->ranks > 1;
}

/* Ends the transfers that can no longer end well. What a peer did before it left or failed counts,
 * so each verdict waits for one more look at the channels. */
static bool give_up(mailbox *m)
{
    group *g = m->group;
    for (transfer *t = m->pending; t; t = t->next) {
        if (!m->closing && !has_failed(g) && !is_abandoned(g, t))
            continue;
        if (advance(m))
            return true;
        rank_set peers = peers_of(g, t);
        status failure = group_failure(g);
        finish(m, t, failure ? failure : m->closing ? DROPPED : group_fail(g, GONE, &peers));
        return true;
    }
    return false;
}

static readiness did_something(void *context)
{
    mailbox *m = context;
    return atomic_load(&m->interrupted) || advance(m) || give_up(m) ? READY : ELSEWHERE;
}

/* Looks for deaths and deadlines, once a SLICE. */
static void look_around(mailbox *m, uint64_t time)
{
    group *g = m->group;
    rank_set asked = {0};
    m->look_at = time + SLICE;
    for (const transfer *t = m->pending; t; t = t->next) {
        rank_set peers = peers_of(g, t);
        for (int rank = 0; rank < g->ranks; rank++) {
            if (!has_rank(&peers, rank) || has_rank(&asked, rank))
                continue;
            add_rank(&asked, rank);
            if (group_died(g, rank))
                group_blame(g, DIED, rank);
        }
        if (time >= t->deadline)
            group_fail(g, LATE, &peers);
    }
}

transfer *mail_progress(mailbox *m)
{
    group *g = m->group;
    while (m->pending && !m->finished && !atomic_exchange(&m->interrupted, false)) {
        if (!wait_awake(&m->patience, g->crowded, did_something, m))
            wait_asleep(&g->members[g->rank].mail, m->look_at, did_something, m);
        uint64_t time = now();
        if (time >= m->look_at)
            look_around(m, time);
    }
    transfer *finished = m->finished;
    m->finished = NULL;
    return finished;
}

void mail_post(mailbox *m, transfer *t)
{
    t->bytes = row_bytes(t->row);
    append(&m->pending, t);
    if (has_failed(m->group))
        finish(m, t, group_failure(m->group));
}

void mail_interrupt(mailbox *m)
{
    atomic_store(&m->interrupted, true);
    ring(&m->group->members[m->group->rank].mail);
}

void mail_free(mailbox *m)
{
    while (m->offers) {
        offer *first = m->offers;
        m->offers = first->next;
        free(first);
    }
}
