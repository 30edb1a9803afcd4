/* The rows of an opening: each rank's descriptor, then its inline data. */
#include "floats.h"

void ns_opening_fill(ns_opening *o, const char *descriptor, const void *data, size_t size)
{
    memcpy(o->mine->descriptor, descriptor, NS_DESCRIPTOR_BYTES);
    memset(o->mine->inline_data, 0, NS_INLINE_BYTES);
    if (size)
        memcpy(o->mine->inline_data, data, MIN(size, NS_INLINE_BYTES));
}

int ns_opening_agreed(const ns_opening *o)
{
    for (int rank = 0; rank < o->ranks; rank++)
        if (memcmp(o->rows[rank].descriptor, o->mine->descriptor, NS_DESCRIPTOR_BYTES))
            return 0;
    return 1;
}

void ns_opening_sum(const ns_small_sum *sum, void *out)
{
    const ns_opening *o = sum->opening;
    ns_sum_small(sum->dtype, o->rows->inline_data, sizeof *o->rows, o->ranks, sum->count,
                 sum->divisor, out);
}
