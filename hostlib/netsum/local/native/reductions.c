/* The collectives that combine the ranks' elements. */
#include "../../native/ieee.h"
#include "collectives.h"
#include "kernels.h"

/* Up to this many bytes from the other ranks together, reading them all beats a second step. */
enum { READ_ALL_BYTES = 16 << 10 };

typedef struct {
    const group *group;
    kernel *kernel;
    row source, target;
    size_t growth; /* the bytes of the target for each of the source */
} reduction;

/* A range of the source, and where it lies in the other ranks' slots. */
typedef struct {
    size_t start, bytes, in_slot, slot_bytes;
} slice;

/* Combines a slice into the target from place on, if there is a target, and into shared, if any.
 * This rank's own part comes straight from the source. */
static void combine(const reduction *r, slice s, size_t place, char *shared)
{
    const group *g = r->group;
    alignas(LINE) char own[KERNEL_BYTES], result[4 * KERNEL_BYTES];
    const void *in[MOST_RANKS];
    uint64_t modes = enter_ieee();
    for (size_t at = 0; at < s.bytes; at += KERNEL_BYTES) {
        size_t some = MIN(KERNEL_BYTES, s.bytes - at);
        for (int rank = 0; rank < g->ranks; rank++)
            in[rank] = incoming(g, rank, s.slot_bytes) + s.in_slot + at;
        in[g->rank] = row_peek(r->source, s.start + at, some, own);
        char *out = shared ? shared + at : result;
        r->kernel(out, in, g->ranks, some);
        if (r->target.count)
            row_write(r->target, (place + at) * r->growth, some * r->growth, out);
    }
    leave_ieee(modes);
}

static status reduce_whole(call *c, const reduction *r, size_t bytes)
{
    row_read(r->source, 0, bytes, outgoing(c->group, bytes));
    status result = step(c);
    if (!result && r->target.count)
        combine(r, (slice){0, bytes, 0, bytes}, 0, NULL);
    return result;
}

static size_t cell_bytes(const group *g) { return g->slot_bytes / (size_t)g->ranks / LINE * LINE; }

/* A piece of the tensor has a slice for each rank. The last piece is shared evenly too. */
static slice slice_of(const group *g, size_t bytes, size_t piece, int rank)
{
    size_t ranks = (size_t)g->ranks, cell = cell_bytes(g), first = piece * ranks * cell;
    size_t share = MIN(cell, (bytes - first + ranks * LINE - 1) / (ranks * LINE) * LINE);
    size_t start = MIN(bytes, first + (size_t)rank * share);
    return (slice){start, MIN(share, bytes - start), (size_t)rank * cell, g->slot_bytes};
}

/* At each step a rank's slot has its part of the others' slices of one piece, and in the cell that
 * this leaves free, the result of its own slice of the piece before. */
static status reduce_sliced(call *c, const reduction *r, size_t bytes)
{
    group *g = c->group;
    size_t piece_bytes = cell_bytes(g) * (size_t)g->ranks;
    size_t pieces = (bytes + piece_bytes - 1) / piece_bytes;
    for (size_t piece = 0; piece <= pieces; piece++) {
        char *slot = outgoing(g, g->slot_bytes);
        if (piece) {
            slice s = slice_of(g, bytes, piece - 1, g->rank);
            combine(r, s, s.start, slot + s.in_slot);
        }
        for (int i = 1; piece < pieces && i < g->ranks; i++) {
            slice s = slice_of(g, bytes, piece, (g->rank + i) % g->ranks);
            row_read(r->source, s.start, s.bytes, slot + s.in_slot);
        }
        status result = step(c);
        if (result)
            return result;
        for (int i = 1; piece && r->target.count && i < g->ranks; i++) {
            int rank = (g->rank + i) % g->ranks;
            slice s = slice_of(g, bytes, piece - 1, rank);
            row_write(r->target, s.start, s.bytes, incoming(g, rank, s.slot_bytes) + s.in_slot);
        }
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
                       target.count ? (row){target.views + first, end - first} : target, 1};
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
    reduction r = {g, sum, source, target, growth};
    size_t bytes = row_bytes(target) / growth, cell = MIN(bytes, cell_bytes(g));
    size_t slot_bytes = cell * (size_t)g->ranks, me = (size_t)g->rank;
    for (size_t at = 0; at < bytes || !c->agreed; at += cell) {
        size_t some = MIN(cell, bytes - at);
        for (size_t rank = 0; rank < (size_t)g->ranks; rank++)
            if (rank != me)
                row_read(source, rank * bytes + at, some, outgoing(g, slot_bytes) + rank * cell);
        status result = step(c);
        if (result)
            return result;
        combine(&r, (slice){me * bytes + at, some, me * cell, slot_bytes}, at, NULL);
    }
    return DONE;
}
