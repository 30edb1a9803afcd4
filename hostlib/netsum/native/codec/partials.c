/* The end of a sum over hosts, whose partial sums are float64. */
#include <math.h>

#include "floats.h"

VECTOR static void round_block(int dtype, const double *sums, const double *shrunk, size_t count,
                               int divisor, void *out)
{
    double x[NS_BLOCK], scale = 1.0 / divisor;
    if (divisor & (divisor - 1))
        for (size_t i = 0; i < count; i++)
            x[i] = sums[i] / divisor;
    else
        for (size_t i = 0; i < count; i++)
            x[i] = sums[i] * scale;
    for (size_t i = 0; shrunk && i < count; i++)
        x[i] = isfinite(x[i]) ? x[i] : shrunk[i] / divisor * (1 << NS_SHRINK_BITS);
    /* Processors differ in the NaN they make, and every host must get the same bytes. */
    for (size_t i = 0; i < count; i++)
        x[i] = x[i] != x[i] ? (double)NAN : x[i];
    store_doubles(dtype, x, count, out);
}

void ns_round_sums(int dtype, const double *sums, const double *shrunk, uint64_t count, int divisor,
                   void *out)
{
    uint64_t modes = enter_ieee();
    for (uint64_t at = 0; at < count; at += NS_BLOCK)
        round_block(dtype, sums + at, shrunk ? shrunk + at : NULL, MIN(NS_BLOCK, count - at),
                    divisor, (char *)out + at * dtype_bytes(dtype));
    leave_ieee(modes);
}
