/* Conversions between the float dtypes. */
#include "floats.h"

#include <math.h>

static inline float from_float16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffu;
    uint32_t bits = magnitude >= 0x7c00 ? magnitude << 13 | 0x7f800000
                  : magnitude >= 0x0400 ? (magnitude << 13) + ((127 - 15) << 23)
                                        : float_bits((float)(int32_t)magnitude * 0x1p-24f);
    return bits_float(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t to_float16(uint32_t bits)
{
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Beside 0.5 a float's last place is 2^-24, which is float16's smallest step. */
    uint32_t tiny = float_bits(bits_float(magnitude) + 0.5f) - float_bits(0.5f);
    uint32_t half = magnitude > 0x7f800000 ? 0x7e00
                  : magnitude < 0x38800000 ? tiny : MIN(normal, 0x7c00);
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

static inline uint16_t to_bfloat16(uint32_t bits)
{
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded);
}

/* Truncates, and sets the last bit if anything was lost. Rounding that to a narrower type gives
 * what rounding x itself would. */
static inline uint32_t round_to_odd(double x)
{
    float near = (float)x;
    uint32_t bits = float_bits(near) - (fabs((double)near) > fabs(x));
    return bits | ((double)near != x);
}

VECTOR const float *load_floats(int dtype, const void *values, size_t count, float *scratch)
{
    const uint16_t *halves = values;
    if (dtype == NS_FLOAT32)
        return values;
    if (dtype == NS_FLOAT16)
        for (size_t i = 0; i < count; i++)
            scratch[i] = from_float16(halves[i]);
    else if (dtype == NS_FLOAT64)
        for (size_t i = 0; i < count; i++)
            scratch[i] = (float)((const double *)values)[i];
    else
        for (size_t i = 0; i < count; i++)
            scratch[i] = bits_float((uint32_t)halves[i] << 16);
    return scratch;
}

VECTOR const double *load_doubles(int dtype, const void *values, size_t count, double *scratch)
{
    if (dtype == NS_FLOAT64)
        return values;
    float widened[NS_BLOCK];
    const float *floats = load_floats(dtype, values, count, widened);
    for (size_t i = 0; i < count; i++)
        scratch[i] = floats[i];
    return scratch;
}

VECTOR void store_doubles(int dtype, const double *values, size_t count, void *out)
{
    uint16_t *halves = out;
    float *floats = out;
    if (dtype == NS_FLOAT64)
        memcpy(out, values, 8 * count);
    else if (dtype == NS_FLOAT32)
        for (size_t i = 0; i < count; i++)
            floats[i] = (float)values[i];
    else if (dtype == NS_FLOAT16)
        for (size_t i = 0; i < count; i++)
            halves[i] = to_float16(round_to_odd(values[i]));
    else
        for (size_t i = 0; i < count; i++)
            halves[i] = to_bfloat16(round_to_odd(values[i]));
}

VECTOR void store_floats(int dtype, const float *values, size_t count, void *out)
{
    uint16_t *halves = out;
    if (dtype == NS_FLOAT32)
        memcpy(out, values, 4 * count);
    else if (dtype == NS_FLOAT16)
        for (size_t i = 0; i < count; i++)
            halves[i] = to_float16(float_bits(values[i]));
    else
        for (size_t i = 0; i < count; i++)
            halves[i] = to_bfloat16(float_bits(values[i]));
}

void add_floats(int dtype, const float *terms, size_t count, void *values)
{
    uint64_t modes = enter_ieee();
    float sums[NS_BLOCK];
    const float *x = load_floats(dtype, values, count, sums);
    for (size_t i = 0; i < count; i++)
        sums[i] = x[i] + terms[i];
    store_floats(dtype, sums, count, values);
    leave_ieee(modes);
}

/* Large enough that the finite values of any number of ranks cannot overflow once divided by it. */
#define SHRINK 0x1p11

void ns_sum_small(int dtype, const void *values, uint64_t stride, int ranks, uint32_t count,
                  int divisor, void *out)
{
    uint64_t modes = enter_ieee();
    double sum[NS_BLOCK], shrunk[NS_BLOCK], scratch[NS_BLOCK];
    for (int rank = 0; rank < ranks; rank++) {
        const double *x = load_doubles(dtype, (const char *)values + rank * stride, count, scratch);
        for (size_t i = 0; i < count; i++) {
            sum[i] = rank ? sum[i] + x[i] : x[i];
            shrunk[i] = (rank ? shrunk[i] : 0) + x[i] / SHRINK;
        }
    }
    for (size_t i = 0; i < count; i++) {
        sum[i] = isfinite(sum[i]) ? sum[i] / divisor : shrunk[i] / divisor * SHRINK;
        /* Processors differ in the NaN they make, and every rank must get the same bytes. */
        sum[i] = isnan(sum[i]) ? NAN : sum[i];
    }
    store_doubles(dtype, sum, count, out);
    leave_ieee(modes);
}
