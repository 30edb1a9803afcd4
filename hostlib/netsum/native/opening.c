/* The rows of an opening: each rank's descriptor, then its cargo. */
#include "floats.h"
#include "wire.h"

/* Deadlines and signals wait this long at most. A nearer timer is dearer for the kernel to set. */
#define PATIENCE (10 * MS)

void ns_opening_fill(ns_opening *o, const char *descriptor, const void *cargo, size_t size)
{
    memcpy(o->mine->descriptor, descriptor, NS_DESCRIPTOR_BYTES);
    memset(o->mine->cargo, 0, NS_CARGO_BYTES);
    if (size)
        memcpy(o->mine->cargo, cargo, MIN(size, NS_CARGO_BYTES));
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
    ns_sum_small(sum->dtype, o->rows->cargo, sizeof *o->rows, o->ranks, sum->count, sum->divisor,
                 out);
}

int ns_driver_sum(ns_driver *driver, const ns_small_sum *sum, void *values)
{
    ns_opening *o = sum->opening;
    ns_opening_fill(o, sum->descriptor, values, sum->count * dtype_bytes(sum->dtype));
    ns_driver_submit(driver, o->run);
    if (ns_driver_wait(driver, o->run, PATIENCE) != 1 || !ns_opening_agreed(o))
        return 0;
    ns_opening_sum(sum, values);
    return 1 + o->run->last_rank;
}
