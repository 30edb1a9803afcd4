/* Conversions between the float dtypes, for at most one block at a time. */
#ifndef FLOATS_H
#define FLOATS_H

#include "../ieee.h"
#include "../netsum.h"

static inline size_t dtype_bytes(int dtype)
{
    return dtype == NS_FLOAT64 ? 8 : dtype == NS_FLOAT32 ? 4 : 2;
}

/* They return values itself if it has the type already, and otherwise scratch. Widening is exact. */
const float *load_floats(int dtype, const void *values, size_t count, float *scratch);
const double *load_doubles(int dtype, const void *values, size_t count, double *scratch);
/* Rounds once, to nearest even. */
void store_doubles(int dtype, const double *values, size_t count, void *out);
void store_floats(int dtype, const float *values, size_t count, void *out);
/* Adds the terms to the values, in place. The dtype is no wider than they are. */
void add_floats(int dtype, const float *terms, size_t count, void *values);

/* load_floats, with no call for the usual dtype. */
INLINE const float *as_floats(int dtype, const void *values, size_t count, float *scratch)
{
    return dtype == NS_FLOAT32 ? values : load_floats(dtype, values, count, scratch);
}

#endif
