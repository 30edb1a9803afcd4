/* What each collective asks of its arrays, and the steps that it takes. */
#include "collectives.h"

#include <stdlib.h>

#include "feedback.h"
#include "kernels.h"

static const char *const WRONG_SIZE = "the outputs are not of the size that the inputs need";
static const char *const WRONG_PARTS = "there must be a part for each rank";
static const char *const WRONG_TYPE = "the inputs and outputs are not all of one type";
static const char *const WRONG_OP = "the tensor's type has no such op";
static const char *const EXPANDED =
    "the result goes into a tensor whose elements share memory, as after expand: pass a copy";

static uint32_t dtype_of(row r)
{
    uint32_t dtype = 0;
    for (size_t i = 0; i < r.count; i++)
        dtype = dtype * 65599 + r.views[i].dtype;
    return dtype;
}

/* Whether the views have the pattern's types, over and over. */
static bool repeats(row r, row pattern)
{
    for (size_t i = 0; i < r.count; i++)
        if (!pattern.count || r.views[i].dtype != pattern.views[i % pattern.count].dtype)
            return false;
    return true;
}

static uint64_t digest(uint64_t so_far, uint64_t word)
{
    uint64_t x = (so_far ^ word) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static int by_type(const void *first, const void *second)
{
    const view *a = first, *b = second;
    return a->type != b->type ? a->type - b->type : (a->start > b->start) - (a->start < b->start);
}

static const char *describe_list(descriptor *d, view *views, size_t count)
{
    d->dtype = (uint32_t)count, d->length = 0;
    for (size_t i = 0; i < count; i++) {
        if (!find_kernel(views[i].type, d->op))
            return WRONG_OP;
        if (is_expanded(views + i))
            return EXPANDED;
        d->length = digest(digest(d->length, views[i].dtype), views[i].bytes);
    }
    qsort(views, count, sizeof *views, by_type);
    for (size_t i = 0, start = 0; i < count; start += views[i++].bytes)
        views[i].start = start;
    return NULL;
}

static const char *check_reduction(const call *c, row source, row target)
{
    const descriptor *d = &c->descriptor;
    bool takes = d->kind != REDUCE || d->root == c->group->rank;
    bool scatters = d->kind == REDUCE_SCATTER;
    size_t parts = scatters ? (size_t)c->group->ranks : 1;
    if ((source.count != 1 && source.count != parts) || target.count != takes)
        return "a reduction has one input, and one output on each rank that takes its result";
    const view *in = source.views, *out = takes ? target.views : in;
    if (!find_kernel(in->type, d->op))
        return WRONG_OP;
    if (takes && is_expanded(out))
        return EXPANDED;
    bool widens = scatters && d->op == SUM && out->type == FLOAT64 && find_wide_sum(in->type);
    if ((out->type != in->type && !widens) || !repeats(source, (row){in, 1}))
        return WRONG_TYPE;
    for (size_t i = 0; i < source.count; i++)
        if (in[i].bytes * source.count * out->item != out->bytes * in->item * parts)
            return WRONG_SIZE;
    return NULL;
}

/* whole is one array, or has a part like this for each rank. */
static const char *check_parts(int ranks, row whole, row part, bool may_be_one)
{
    size_t bytes = row_bytes(part);
    if (may_be_one && whole.count == 1 && part.count == 1)
        return row_bytes(whole) == (size_t)ranks * bytes ? NULL : WRONG_SIZE;
    if (whole.count != (size_t)ranks * part.count)
        return WRONG_PARTS;
    for (int rank = 0; rank < ranks; rank++)
        if (row_bytes(row_part(whole, ranks, rank)) != bytes)
            return WRONG_SIZE;
    return NULL;
}

static const char *describe_move(call *c, row source, row target)
{
    descriptor *d = &c->descriptor;
    int ranks = c->group->ranks;
    bool root = d->root == c->group->rank, uneven = d->kind == ALL_TO_ALL;
    row part = d->kind == SCATTER ? target : uneven ? row_part(source, ranks, 0) : source;
    d->dtype = dtype_of(part), d->length = uneven ? 0 : row_bytes(part);
    if (uneven && (source.count % (size_t)ranks || target.count != source.count))
        return WRONG_PARTS;
    if (!repeats(source, part) || !repeats(target, part))
        return WRONG_TYPE;
    switch (d->kind) {
    case BROADCAST:
        return root ? NULL : check_parts(1, target, part, false);
    case GATHER:
        if (!root)
            return target.count ? "only the root has outputs" : NULL;
        return check_parts(ranks, target, part, true);
    case ALL_GATHER:
        return check_parts(ranks, target, part, true);
    case SCATTER:
        if (!root)
            return source.count ? "only the root has inputs" : NULL;
        return check_parts(ranks, source, part, false);
    default:
        return NULL;
    }
}

const char *describe(call *c, view *sources, size_t count, row target)
{
    descriptor *d = &c->descriptor;
    row source = {sources, count};
    if (!feedback_fits(c->feedback, source))
        return "feedback has a float32 for each element of one tensor of narrow floats";
    if (d->kind == ALL_REDUCE_LIST)
        return describe_list(d, sources, count);
    if (d->kind < ALL_REDUCE)
        return describe_move(c, source, target);
    d->dtype = count ? sources->dtype : 0, d->length = row_bytes(source);
    return check_reduction(c, source, target);
}

status perform(call *c, row source, row target, dispute *found)
{
    const descriptor *d = &c->descriptor;
    bool root = d->root == c->group->rank;
    switch (d->kind) {
    case BARRIER:
        return step(c);
    case BROADCAST:
        return broadcast(c, root ? source : (row){0}, root ? (row){0} : target, d->length);
    case GATHER:
    case ALL_GATHER:
        return gather(c, source, target, d->length);
    case SCATTER:
        return scatter(c, source, target, d->length);
    case ALL_TO_ALL:
        return all_to_all(c, source, target, found);
    case REDUCE_SCATTER:
        return reduce_scatter(c, source, target);
    default:
        return reduce(c, source, target);
    }
}
