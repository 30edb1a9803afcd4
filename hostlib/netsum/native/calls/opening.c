/* Each rank lists the calls that it has ready, and all begin as many as the shortest list holds.
 *
 * A list is a summary and then entries: a call's descriptor, and either its whole tensor or the scales
 * of its first segment. It is cut into rows, and a page holds one row of each rank. So whatever the
 * lengths of the lists, no two ranks write the same byte. */
#include "opening.h"

#include <stdlib.h>

#include "feedback.h"
#include "methods.h"
#include "rounds.h"
#include "segment.h"
#include "tensor.h"

typedef struct {
    uint16_t calls;             /* in this list */
    uint8_t pages;
    uint8_t more;               /* the rank may post another call before these end */
    uint16_t ready;             /* the size of a list of all its ready calls, in ENTRY_UNITs */
    uint16_t pool;              /* the version of its latest */
} summary;

_Static_assert(sizeof(summary) + NS_DESCRIPTOR_BYTES + NS_INLINE_BYTES == NS_ROW_BYTES &&
               2 * NS_FIRST_BLOCKS <= NS_INLINE_BYTES, "a row holds any one entry");

enum { MOST_CALLS = 256, MOST_ROWS = 256, ENTRY_UNIT = 8 };
/* In a descriptor's first byte: this rank wants nothing left out. Ranks need not agree on it. */
enum { COMPLETE = 0x80 };
/* A list's descriptor ends with a digest of its members, which are compared so many at a time. */
enum { DIGEST_BYTES = 8, MEMBER_BYTES = sizeof(ns_member), MEMBERS_COMPARED = 1024 };

/* ---- Which calls are ready ---- */

static bool overlap(ns_extent a, ns_extent b)
{
    return a.first < b.stop && b.first < a.stop;
}

static bool changes(const ns_call *call, ns_extent memory)
{
    return overlap(call->writes, memory) || overlap(call->feeds, memory);
}

/* Finds the last earlier call that must end first. The parts of one list never overlap. */
static void find_conflict(const ns_queue *q, ns_call *call)
{
    const ns_plan *p = call->plan;
    ns_extent kept = kept_elements(q, p);
    uint64_t outputs = p->method == NS_COPY ? p->roots * p->length : kept.stop - kept.first;
    call->reads = tensor_extent(&call->input, input_bytes(p));
    call->writes = tensor_extent(&call->output, outputs * p->type.bytes);
    call->feeds = tensor_extent(&call->feedback, p->length * sizeof(float));
    for (const ns_call *c = q->first; c != call && c->number < call->number - call->part; c = c->next)
        if (changes(c, call->reads) || changes(c, call->writes) || changes(c, call->feeds) ||
            changes(call, c->reads))
            call->after = c->number + 1;
    call->examined = true;
}

static bool is_ready(const ns_queue *q, ns_call *call)
{
    if (!call || call->fences > q->released || call->number >= q->ended + MOST_CALLS)
        return false;
    if (!call->examined)
        find_conflict(q, call);
    return call->after <= q->ended;
}

/* ---- Entries ---- */

/* Only an opening that is alone may be as long as its first call likes. */
static bool goes_whole(const ns_queue *q, const ns_call *call, bool first)
{
    const ns_plan *p = call->plan;
    if (!method_of(call)->finish)
        return false;
    if (input_bytes(p) <= NS_INLINE_BYTES)
        return true;
    bool seldom_refined = p->format == NS_DOUBLE && p->type.dtype != NS_FLOAT64 && !p->loss_bound;
    return first && q->opening.alone && q->config.ranks > 1 && q->config.ranks <= NS_MAX_RANKS &&
           input_bytes(p) * q->config.ranks <= q->config.gathered_bytes &&
           (p->method != NS_BLOCKS || seldom_refined);
}

static size_t entry_bytes(ns_queue *q, ns_call *call, bool first)
{
    const method *m = method_of(call);
    size_t size = goes_whole(q, call, first) ? input_bytes(call->plan)
                : m->write_scales ? m->write_scales(q, call, NULL) : 0;
    return NS_DESCRIPTOR_BYTES + (size + ENTRY_UNIT - 1) / ENTRY_UNIT * ENTRY_UNIT;
}

static void write_entry(ns_queue *q, ns_call *call, bool first, char *entry)
{
    const ns_plan *p = call->plan;
    const method *m = method_of(call);
    memcpy(entry, p->descriptor, NS_DESCRIPTOR_BYTES);
    if (!goes_whole(q, call, first)) {
        if (m->write_scales)
            m->write_scales(q, call, entry + NS_DESCRIPTOR_BYTES);
    } else if (p->method != NS_COPY || q->config.rank - p->root < p->roots) {
        feedback_read_input(call, 0, p->length, entry + NS_DESCRIPTOR_BYTES);
    }
}

/* Whether the ranks' descriptors agree in their first size bytes. */
static bool alike(const ns_queue *q, const char *entries, size_t stride, size_t size)
{
    for (uint32_t rank = 1; rank < q->config.ranks; rank++) {
        const char *theirs = entries + rank * stride;
        if ((*theirs ^ *entries) & (COMPLETE - 1) || memcmp(theirs + 1, entries + 1, size - 1))
            return false;
    }
    return true;
}

static void accept(ns_queue *q, ns_call *call, bool first, const char *entries, size_t stride)
{
    const method *m = method_of(call);
    for (uint32_t rank = 0; rank < q->config.ranks; rank++)
        call->complete |= !!(entries[rank * stride] & COMPLETE);
    if (!goes_whole(q, call, first)) {
        if (m->read_scales)
            m->read_scales(q, call, entries + NS_DESCRIPTOR_BYTES, stride);
    } else if (!call->plan->length || m->finish(q, call, entries + NS_DESCRIPTOR_BYTES, stride)) {
        call->begun = call->plan->length;
    }
    q->unopened = call->next;
}

/* ---- Mismatches ---- */

static void compare_members(ns_queue *q, segment *s);

static void on_members(ns_queue *q, segment *s, void *result)
{
    const char *rows = result;
    ns_call *call = s->call;
    size_t stride = s->count * MEMBER_BYTES;
    for (uint64_t i = 0; i < s->count; i++, rows += MEMBER_BYTES) {
        bool differs = false;
        for (uint32_t rank = 0; rank < q->config.ranks; rank++) {
            differs |= memcmp(rows, rows + rank * stride, MEMBER_BYTES) != 0;
            memcpy(&call->evidence[rank].member, rows + rank * stride, MEMBER_BYTES);
        }
        if (differs) {
            call->odd_member = s->first + i + 1;
            segment_free(q, s);
            return;
        }
    }
    s->first += s->count;
    compare_members(q, s);
}

static void compare_members(ns_queue *q, segment *s)
{
    s->count = MIN(MEMBERS_COMPARED, s->call->member_count - s->first);
    size_t size = s->count * MEMBER_BYTES;
    if (!size) {
        segment_free(q, s);
        return;
    }
    char *rows = rounds_exchange(q, s, q->config.ranks * size, on_members);
    memcpy(rows + q->config.rank * size, s->call->members + s->first, size);
}

/* The call ends with nothing changed, and so do the other parts of its list. */
static void refuse(ns_queue *q, ns_call *call, const char *entries, size_t stride)
{
    call->evidence = reallocate(q, NULL, q->config.ranks * sizeof *call->evidence);
    for (uint32_t rank = 0; rank < q->config.ranks; rank++)
        memcpy(call->evidence[rank].descriptor, entries + rank * stride, NS_DESCRIPTOR_BYTES);
    if (call->members && alike(q, entries, stride, NS_DESCRIPTOR_BYTES - DIGEST_BYTES))
        compare_members(q, segment_new(q, call, 0, 0));
    do {
        call->refused = true;
        call->begun = call->plan->length;
        call = q->unopened = call->next;
    } while (call && call->part);
}

/* ---- Pages ---- */

static size_t page_bytes(const ns_queue *q)
{
    return (size_t)q->config.ranks * NS_ROW_BYTES;
}

static uint32_t pages_for(size_t entries)
{
    return (uint32_t)((sizeof(summary) + entries + NS_ROW_BYTES - 1) / NS_ROW_BYTES);
}

static summary summary_of(const ns_queue *q, uint32_t rank)
{
    summary s;
    memcpy(&s, q->opening.received + rank * NS_ROW_BYTES, sizeof s);
    return s;
}

static void reserve(ns_queue *q, uint32_t pages)
{
    opening *o = &q->opening;
    size_t size = pages * page_bytes(q);
    o->pages = pages;
    if (pages <= o->capacity)
        return;
    o->sent = memset(reallocate(q, o->sent, size), 0, size);
    o->received = reallocate(q, o->received, size);
    o->rows = reallocate(q, o->rows, size);
    o->capacity = pages;
}

static void write_list(ns_queue *q, uint32_t pages)
{
    opening *o = &q->opening;
    reserve(q, pages);
    summary mine = {.pages = (uint8_t)pages, .pool = q->offered_pool};
    size_t room = pages * NS_ROW_BYTES, ready = 0;
    memset(o->rows, 0, room);
    ns_call *call = q->unopened;
    for (; is_ready(q, call); call = call->next) {
        size_t at = sizeof mine + ready, size = entry_bytes(q, call, !ready);
        if (at + size <= room) {
            write_entry(q, call, !ready, o->rows + at);
            mine.calls++;
        }
        ready += size;
    }
    mine.ready = (uint16_t)MIN(ready / ENTRY_UNIT, UINT16_MAX);
    mine.more = call || !q->last->blocking;
    memcpy(o->rows, &mine, sizeof mine);
    for (uint32_t page = 0; page < pages; page++)
        memcpy(o->sent + page * page_bytes(q) + q->config.rank * NS_ROW_BYTES,
               o->rows + page * NS_ROW_BYTES, NS_ROW_BYTES);
}

/* Each rank's list in one piece. One that has fewer pages than this rank's ends in zeros. */
static const char *read_lists(ns_queue *q)
{
    opening *o = &q->opening;
    if (o->pages == 1)
        return o->received;
    for (uint32_t page = 0; page < o->pages; page++)
        for (uint32_t rank = 0; rank < q->config.ranks; rank++)
            memcpy(o->rows + (rank * o->pages + page) * NS_ROW_BYTES,
                   o->received + page * page_bytes(q) + rank * NS_ROW_BYTES, NS_ROW_BYTES);
    return o->rows;
}

static void on_opened(ns_queue *q, segment *none, void *unused)
{
    opening *o = &q->opening;
    (void)none, (void)unused;
    summary least = summary_of(q, q->config.rank);
    for (uint32_t rank = 0; rank < q->config.ranks; rank++) {
        summary s = summary_of(q, rank);
        least.calls = MIN(least.calls, s.calls);
        least.ready = MIN(least.ready, s.ready);
        least.more &= s.more;
        least.pool = s.pool == least.pool ? s.pool : 0;
    }
    q->agreed_pool = least.pool ? least.pool : q->agreed_pool;
    const char *entries = read_lists(q) + sizeof least;
    size_t stride = o->pages * NS_ROW_BYTES, at = 0;
    o->more = least.more;
    o->next_pages = 0;
    for (uint32_t i = 0; i < least.calls; i++) {
        ns_call *call = q->unopened;
        if (!alike(q, entries + at, stride, NS_DESCRIPTOR_BYTES)) {
            refuse(q, call, entries + at, stride);
            return;
        }
        accept(q, call, !i, entries + at, stride);
        at += entry_bytes(q, call, !i);
    }
    uint32_t most = q->config.ranks <= NS_MAX_RANKS ? MIN(MOST_ROWS / q->config.ranks, UINT8_MAX) : 1;
    size_t ready = (size_t)least.ready * ENTRY_UNIT;
    if (ready > at)
        o->next_pages = MIN(pages_for(ready - at), most);
}

/* Packets of one size cross the kernel together, so a few ranks send the others' zeros too. */
static ns_run pages_run(const ns_queue *q, uint32_t first, uint32_t stop)
{
    const opening *o = &q->opening;
    size_t at = first * page_bytes(q), size = (stop - first) * page_bytes(q);
    ns_run run = rounds_raw(q->unopened ? q->unopened : q->last, o->received + at, size);
    if (q->config.ranks > NS_MAX_RANKS) {
        run.start = q->config.rank * NS_ROW_BYTES;
        run.stop = run.start + NS_ROW_BYTES;
    }
    run.input = o->sent + at + run.start;
    return run;
}

static uint64_t later_chunks(const ns_queue *q, uint32_t pages)
{
    ns_run later = {.format = NS_RAW, .length = (pages - 1) * page_bytes(q)};
    return ns_chunks(&later, q->config.words);
}

/* The first opening only starts the pace, since the ranks may have begun far apart. */
static void time_opening(ns_queue *q)
{
    opening *o = &q->opening;
    ns_pace *pace = &q->status.pace;
    uint32_t last = (uint32_t)q->flight.first->run.last_rank;
    uint64_t busy = (uint64_t)q->status.busy + 1 + q->now;
    q->status.waited_for[last] += q->now - o->began;
    if (o->opened_at) {
        pace->time += q->now - o->opened_at;
        pace->busy_time += busy - o->busy;
        pace->opening_time += q->now - o->began;
        pace->came_last += last == q->config.rank;
        pace->openings++;
    }
    o->opened_at = q->now;
    o->busy = busy;
}

/* Ranks whose first calls differ may have sent lists of different lengths. The first page says so, and
 * the shorter are made up with zeros, so that all stay in step. */
static void on_first_page(ns_queue *q, segment *none, void *unused)
{
    (void)none, (void)unused;
    time_opening(q);
    uint32_t pages = q->opening.pages, most = pages;
    for (uint32_t rank = 0; rank < q->config.ranks; rank++)
        most = MAX(most, summary_of(q, rank).pages);
    uint64_t chunks = later_chunks(q, most) - later_chunks(q, pages);
    ns_run zeros = {.format = NS_RAW, .length = 4 * chunks * q->config.words};
    rounds_add(q, &q->ahead, &zeros, NULL, on_opened);
    rounds_send_ahead(q);
}

void opening_send_alone(ns_queue *q)
{
    opening *o = &q->opening;
    if (!is_ready(q, q->unopened))
        return;
    o->alone = true;
    o->began = q->now;
    write_list(q, pages_for(entry_bytes(q, q->unopened, true)));
    ns_run first = pages_run(q, 0, 1), later = pages_run(q, 1, o->pages);
    rounds_add(q, &q->ahead, &first, NULL, on_first_page);
    if (o->pages > 1)
        rounds_add(q, &q->ahead, &later, NULL, NULL);
    rounds_send_ahead(q);
}

/* One that may find no call travels only ahead of other runs: no rank leaves before those end. */
void opening_add_to_round(ns_queue *q)
{
    opening *o = &q->opening;
    if (!o->next_pages && !(o->more && rounds_has_next(q)))
        return;
    o->alone = false;
    write_list(q, MAX(o->next_pages, 1));
    ns_run run = pages_run(q, 0, o->pages);
    rounds_add(q, &q->ahead, &run, NULL, on_opened);
}

void opening_free(ns_queue *q)
{
    free(q->opening.sent);
    free(q->opening.received);
    free(q->opening.rows);
}
