/* The collectives that combine the ranks' elements. */
#include "../../native/ieee.h"
#include "collectives.h"
#include "feedback.h"
#include "kernels.h"

/* Up to this many bytes from the other ranks together, reading them all beats a second step. */
enum { READ_ALL_BYTES = 16 << 10 };

typedef struct {
    const group *group;
    kernel *kernel;
    row source, target;
    size_t growth; /* the bytes of the target for each of the source */
    row feedback;
} reduction;

static void read_source(const reduction *r, size_t offset, size_t bytes, void *into)
{
    read_with_feedback(r->source, r->feedback, offset, bytes, into);
}

/* A range of the source, and where it lies in the other ranks' slots. */
typedef struct {
    size_t start, bytes, in_slot, slot_bytes;
} slice;

/* Combines a slice into the target from place on, if there is a target, and over the other ranks'
 * parts if it is handed back. This rank's own part comes straight from the source. */
static void combine(const reduction *r, slice s, size_t place, bool hand_back)
{
    const group *g = r->group;
    alignas(LINE) char own[KERNEL_BYTES], result[4 * KERNEL_BYTES];
    const void *in[MOST_RANKS];
    uint64_t modes = enter_ieee();
    for (size_t at = 0; at < s.bytes; at += KERNEL_BYTES) {
        size_t some = MIN(KERNEL_BYTES, s.bytes - at);
        for (int rank = 0; rank < g->ranks; rank++)
            in[rank] = incoming(g, rank, s.slot_bytes) + s.in_slot + at;
        if (r->feedback.count)
            read_source(r, s.start + at, some, own);
        in[g->rank] = r->feedback.count ? own : row_peek(r->source, s.start + at, some, own);
        r->kernel(result, in, g->ranks, some);
        for (int rank = 0; hand_back && rank < g->ranks; rank++)
            if (rank != g->rank)
                memcpy(slot_at(g, g->step, rank, s.slot_bytes) + s.in_slot + at, result, some);
        if (r->target.count)
            row_write(r->target, (place + at) * r->growth, some * r->growth, result);
    }
    leave_ieee(modes);
}

static status reduce_whole(call *c, const reduction *r, size_t bytes)
{
    read_source(r, 0, bytes, outgoing(c->group, bytes));
    status result = step(c);
    if (!result && r->target.count)
        combine(r, (slice){0, bytes, 0, bytes}, 0, false);
    return result;
}

static size_t cell_bytes(const group *g) { return g->slot_bytes / (size_t)g->ranks / LINE * LINE; }

/* A piece of the tensor has a slice for each rank. The last piece is shared evenly too, and any
 * past it is empty. */
static slice slice_of(const group *g, size_t bytes, size_t piece, int rank)
{
    size_t ranks = (size_t)g->ranks, cell = cell_bytes(g), first = MIN(bytes, piece * ranks * cell);
    size_t share = MIN(cell, (bytes - first + ranks * LINE - 1) / (ranks * LINE) * LINE);
    size_t start = MIN(bytes, first + (size_t)rank * share);
    return (slice){start, MIN(share, bytes - start), (size_t)rank * cell, g->slot_bytes};
}

/* Takes a result out of a cell of this rank's slot, and puts the next input in its place. */
static void refill(const reduction *r, slice done, slice next)
{
    char *cell = outgoing(r->group, next.slot_bytes) + next.in_slot;
    for (size_t at = 0; at < MAX(done.bytes, next.bytes); at += KERNEL_BYTES) {
        if (at < done.bytes)
            row_write(r->target, done.start + at, MIN(KERNEL_BYTES, done.bytes - at), cell + at);
        if (at < next.bytes)
            read_source(r, next.start + at, MIN(KERNEL_BYTES, next.bytes - at), cell + at);
    }
}

/* A rank puts its part of each other rank's slice in a cell of its slot. After that step the other
 * replaces it with the result, and after the next this rank takes that out. So a core writes only
 * lines that it has just read, which is twice as fast between cores that share no cache. */
static status reduce_sliced(call *c, const reduction *r, size_t bytes)
{
    group *g = c->group;
    size_t piece_bytes = cell_bytes(g) * (size_t)g->ranks;
    size_t pieces = (bytes + piece_bytes - 1) / piece_bytes;
    for (size_t piece = 0; piece < pieces + 2; piece++) {
        for (int i = 1; i < g->ranks; i++) {
            int rank = (g->rank + i) % g->ranks;
            slice done = piece > 1 && r->target.count ? slice_of(g, bytes, piece - 2, rank)
                                                      : (slice){0};
            refill(r, done, slice_of(g, bytes, piece, rank));
        }
        status result = piece <= pieces ? step(c) : DONE;
        if (result)
            return result;
        slice mine = slice_of(g, bytes, piece, g->rank);
        combine(r, mine, mine.start, true);
    }
    return DONE;
}

status reduce(call *c, row source, row target)
{
    const group *g = c->group;
    status result = DONE;
    for (size_t first = 0, end = 0; !result && first < source.count; first = end) {
        number_type type = source.views[first].type;
        while (end < source.count && source.views[end].type == type)
            end++;
        reduction r = {g, find_kernel(type, c->descriptor.op), {source.views + first, end - first},
                       target.count ? (row){target.views + first, end - first} : target, 1,
                       c->feedback};
        size_t bytes = row_bytes(r.source);
        bool small = bytes <= POST_BYTES || bytes * (size_t)MAX(1, g->ranks - 1) <= READ_ALL_BYTES;
        result = small ? reduce_whole(c, &r, bytes) : reduce_sliced(c, &r, bytes);
    }
    return result || c->agreed ? result : step(c);
}

status reduce_scatter(call *c, row source, row target)
{
    group *g = c->group;
    number_type type = source.views->type;
    size_t growth = target.views->item / source.views->item;
    kernel *sum = growth > 1 ? find_wide_sum(type) : find_kernel(type, c->descriptor.op);
    reduction r = {g, sum, source, target, growth, c->feedback};
    size_t bytes = row_bytes(target) / growth, cell = MIN(bytes, cell_bytes(g));
    size_t slot_bytes = cell * (size_t)g->ranks, me = (size_t)g->rank;
    for (size_t at = 0; at < bytes || !c->agreed; at += cell) {
        size_t some = MIN(cell, bytes - at);
        for (size_t rank = 0; rank < (size_t)g->ranks; rank++)
            if (rank != me)
                read_source(&r, rank * bytes + at, some, outgoing(g, slot_bytes) + rank * cell);
        status result = step(c);
        if (result)
            return result;
        combine(&r, (slice){me * bytes + at, some, me * cell, slot_bytes}, at, false);
    }
    return DONE;
}
