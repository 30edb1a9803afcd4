/* Block fixed point. Each function handles count elements of one block, whose agreed code is given;
 * docs/numbers.md derives the scales. Inf and NaN encode as zero. All of it is inline, because a
 * block is only a few vectors long. */
#ifndef FIXED_H
#define FIXED_H

#include <math.h>

#include "floats.h"

/* A block's magnitudes are below 2^(code - CODE_BIAS). */
enum { CODE_BIAS = 1075 };

/* ---- Scales ---- */

static inline double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, 8);
    return power;
}

/* The bits that a sum over all ranks needs beyond one rank's. */
INLINE int headroom(int ranks)
{
    return ranks > 1 ? 32 - __builtin_clz((unsigned)ranks - 1) : 0;
}

/* A step finer than the dtype's smallest gains nothing, and would round the result twice. */
INLINE int single_shift(const ns_run *run, uint16_t code)
{
    return MIN(31 - headroom(run->ranks) - (code - CODE_BIAS), 149);
}

INLINE int double_shift(const ns_run *run, uint16_t code)
{
    return MIN(63 - 2 * headroom(run->ranks) - (code - CODE_BIAS), 1074);
}

/* The largest lane that one rank may send. */
INLINE int half_limit(const ns_run *run)
{
    return INT16_MAX / MAX(run->ranks, 2);
}

/* ---- Encoding. A shift may exceed a float's range, so it is applied as two factors. ---- */

static inline float finite_or_zero(float x)
{
    uint32_t bits = float_bits(x);
    return bits_float(bits & -(uint32_t)((bits & 0x7f800000) != 0x7f800000));
}

INLINE void quantise(const float *restrict x, size_t count, int shift, float factor,
                     uint32_t *restrict out)
{
    float first = (float)power_of_two(shift / 2);
    float second = (float)power_of_two(shift - shift / 2) * factor;
    for (size_t i = 0; i < count; i++)
        out[i] = (uint32_t)(int32_t)rintf(finite_or_zero(x[i]) * first * second);
}

/* Each lane has 16 bits of fraction, which are its chance of rounding up. The word is
 * low + 65536 * high, so a negative low lane borrows, and the borrows cancel in the sum. */
INLINE void pack_lanes(const uint32_t *restrict lanes, size_t words, uint32_t seed,
                       uint32_t *restrict out)
{
    for (size_t i = 0; i < words; i++) {
        uint32_t noise = mix(seed + (uint32_t)i);
        int32_t low = (int32_t)(lanes[2 * i] + (noise & 0xffff)) >> 16;
        out[i] = (uint32_t)low + ((lanes[2 * i + 1] + (noise >> 16)) & 0xffff0000);
    }
}

INLINE void split_doubles(const double *x, size_t count, int shift, int low_bits, uint32_t *out)
{
    double first = power_of_two(shift / 2), second = power_of_two(shift - shift / 2);
    for (size_t i = 0; i < count; i++) {
        int64_t q = isfinite(x[i]) ? llrint(x[i] * first * second) : 0;
        out[2 * i] = (uint32_t)(q & ((INT64_C(1) << low_bits) - 1));
        out[2 * i + 1] = (uint32_t)(q >> low_bits);
    }
}

/* at is the first element's place among the listed blocks, and seeds NS_HALF's rounding. For
 * NS_HALF, a piece starts on a word, and only a run's last may end in the middle of one. */
INLINE void fixed_encode(const ns_run *run, uint16_t code, uint64_t at, const void *values,
                         size_t count, uint32_t *words)
{
    prefetch_after(values, count * dtype_bytes(run->dtype));
    if (run->format == NS_DOUBLE) {
        double scratch[NS_BLOCK];
        split_doubles(load_doubles(run->dtype, values, count, scratch), count,
                      double_shift(run, code), 32 - headroom(run->ranks), words);
        return;
    }
    float scratch[NS_BLOCK];
    const float *x = as_floats(run->dtype, values, count, scratch);
    if (run->format == NS_SINGLE) {
        quantise(x, count, single_shift(run, code), 1, words);
        return;
    }
    uint32_t lanes[NS_BLOCK + 1];
    quantise(x, count, 16 - (code - CODE_BIAS), (float)half_limit(run), lanes);
    lanes[count] = 0;
    uint32_t seed = mix(run->seeds[at / NS_BLOCK]) + (uint32_t)(at % NS_BLOCK / 2);
    pack_lanes(lanes, (count + 1) / 2, seed, words);
}

/* ---- Decoding ---- */

INLINE void unpack_lanes(const uint32_t *restrict words, size_t count,
                         uint32_t *restrict lanes)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t low = (uint32_t)((int32_t)(words[i] << 16) >> 16);
        lanes[2 * i] = low;
        lanes[2 * i + 1] = (uint32_t)((int32_t)(words[i] - low) >> 16);
    }
}

INLINE void scale_sums(const uint32_t *restrict sums, size_t count, double step, int dtype,
                       void *restrict out)
{
    if (dtype == NS_FLOAT32) {
        float *floats = out, narrow = (float)step;
        /* A normal power of two scales exactly, so rounding first gives the same bytes. */
        if (narrow == step && isnormal(narrow) && !(float_bits(narrow) & 0x7fffff))
            for (size_t i = 0; i < count; i++)
                floats[i] = (float)(int32_t)sums[i] * narrow;
        else
            for (size_t i = 0; i < count; i++)
                floats[i] = (float)((int32_t)sums[i] * step);
        return;
    }
    double x[NS_BLOCK];
    for (size_t i = 0; i < count; i++)
        x[i] = (int32_t)sums[i] * step;
    store_doubles(dtype, x, count, out);
}

INLINE void join_doubles(const ns_run *run, int shift, const uint32_t *words, size_t count,
                         void *out)
{
    double x[NS_BLOCK];
    double first = power_of_two(-shift / 2), second = power_of_two(shift / 2 - shift);
    int64_t high = INT64_C(1) << (32 - headroom(run->ranks));
    for (size_t i = 0; i < count; i++) {
        int64_t sum = (int32_t)words[2 * i + 1] * high + words[2 * i];
        x[i] = (double)sum / run->divisor * first * second;
    }
    store_doubles(run->dtype, x, count, out);
}

INLINE void fixed_decode(const ns_run *run, uint16_t code, const uint32_t *words, size_t count,
                         void *values)
{
    prefetch_after(values, count * dtype_bytes(run->dtype));
    if (run->format == NS_DOUBLE) {
        join_doubles(run, double_shift(run, code), words, count, values);
    } else if (run->format == NS_SINGLE) {
        double step = power_of_two(-single_shift(run, code)) / run->divisor;
        scale_sums(words, count, step, run->dtype, values);
    } else {
        uint32_t lanes[NS_BLOCK];
        unpack_lanes(words, (count + 1) / 2, lanes);
        double step = power_of_two(code - CODE_BIAS) / (half_limit(run) * run->divisor);
        scale_sums(lanes, count, step, run->dtype, values);
    }
}

#endif
