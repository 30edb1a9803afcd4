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

/* A power of two may be out of a double's range, so it is applied as two factors. */
static inline double scale(double x, int shift)
{
    return x * power_of_two(shift / 2) * power_of_two(shift - shift / 2);
}

/* The ranks' integers average below 2^bits, so no sum of words wraps: the check needs that. Among
 * many ranks a float64 can round up to 2^bits, and a clamp would break its bound, so it leaves room. */
INLINE int fixed_bits(const ns_run *run)
{
    if (run->format != NS_DOUBLE)
        return 31 - headroom(run->ranks);
    return 63 - 2 * headroom(run->ranks) - (run->dtype == NS_FLOAT64 && run->ranks > NS_MAX_RANKS);
}

/* At this shift every value of the dtype is an integer. A finer one would round the result twice. */
INLINE int finest_shift(int dtype)
{
    return dtype == NS_FLOAT64 ? 1074 : dtype == NS_FLOAT32 ? 149 : dtype == NS_FLOAT16 ? 24 : 133;
}

INLINE int fixed_shift(const ns_run *run, uint16_t code)
{
    return MIN(fixed_bits(run) - (code - CODE_BIAS), finest_shift(run->dtype));
}

/* The largest lane that one rank may send. */
INLINE int half_limit(const ns_run *run)
{
    return INT16_MAX / MAX(run->ranks, 2);
}

/* ---- Encoding ---- */

static inline float finite_or_zero(float x)
{
    uint32_t bits = float_bits(x);
    return bits_float(bits & -(uint32_t)((bits & 0x7f800000) != 0x7f800000));
}

/* The largest integer that a rank sends. With many ranks a single word can round up to 2^bits itself.
 * With few it cannot, and the agreed code may let one rank use the room that others leave. */
INLINE int64_t fixed_limit(const ns_run *run)
{
    if (run->format == NS_DOUBLE)
        return INT64_MAX;
    return run->ranks <= NS_MAX_RANKS ? INT32_MAX : INT64_MAX >> (63 - fixed_bits(run));
}

INLINE int64_t round_within(double x, int64_t limit)
{
    int64_t rounded = llrint(x);
    return MIN(rounded, limit);
}

INLINE void quantise(const float *restrict x, size_t count, int shift, float factor, int32_t limit,
                     uint32_t *restrict out)
{
    float first = (float)power_of_two(shift / 2);
    float second = (float)power_of_two(shift - shift / 2) * factor;
    for (size_t i = 0; i < count; i++) {
        int32_t rounded = (int32_t)rintf(finite_or_zero(x[i]) * first * second);
        out[i] = (uint32_t)MIN(rounded, limit);
    }
}

/* For a host's partial sums of narrower floats, which no scale takes out of a double's range. */
INLINE void quantise_doubles(const double *restrict x, size_t count, double factor, int32_t limit,
                             uint32_t *restrict out)
{
    for (size_t i = 0; i < count; i++) {
        double rounded = rint(fabs(x[i]) < INFINITY ? x[i] * factor : 0);
        out[i] = (uint32_t)(int32_t)(rounded < limit ? rounded : limit);
    }
}

INLINE void quantise_any(int dtype, const void *values, size_t count, int shift, float factor,
                         int32_t limit, uint32_t *restrict out)
{
    float scratch[NS_BLOCK];
    if (dtype == NS_FLOAT64)
        quantise_doubles(values, count, power_of_two(shift) * factor, limit, out);
    else
        quantise(as_floats(dtype, values, count, scratch), count, shift, factor, limit, out);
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

/* NS_DOUBLE's two words: the low bits, less half their range so that they sum as signed, and then
 * the rest. */
INLINE void split_words(const ns_run *run, int64_t value, uint32_t *words)
{
    int low_bits = 32 - headroom(run->ranks);
    int64_t range = INT64_C(1) << low_bits;
    words[0] = (uint32_t)((value & (range - 1)) - range / 2);
    words[1] = (uint32_t)(value >> low_bits);
}

INLINE int64_t join_words(const ns_run *run, const uint32_t *words)
{
    int64_t range = INT64_C(1) << (32 - headroom(run->ranks));
    return (int32_t)words[1] * range + ((int32_t)words[0] + (run->ranks - run->absent) * (range / 2));
}

INLINE void split_doubles(const ns_run *run, int shift, const double *x, size_t count,
                          uint32_t *out)
{
    for (size_t i = 0; i < count; i++) {
        double finite = fabs(x[i]) < INFINITY ? x[i] : 0;
        split_words(run, llrint(scale(finite, shift)), out + 2 * i);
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
        split_doubles(run, fixed_shift(run, code), load_doubles(run->dtype, values, count, scratch),
                      count, words);
        return;
    }
    if (run->format == NS_SINGLE) {
        quantise_any(run->dtype, values, count, fixed_shift(run, code), 1,
                     (int32_t)fixed_limit(run), words);
        return;
    }
    uint32_t lanes[NS_BLOCK + 1];
    quantise_any(run->dtype, values, count, 16 - (code - CODE_BIAS), (float)half_limit(run),
                 INT32_MAX, lanes);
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
    for (size_t i = 0; i < count; i++)
        x[i] = scale((double)join_words(run, words + 2 * i) / run->divisor, -shift);
    store_doubles(run->dtype, x, count, out);
}

INLINE void fixed_decode(const ns_run *run, uint16_t code, const uint32_t *words, size_t count,
                         void *values)
{
    prefetch_after(values, count * dtype_bytes(run->dtype));
    if (run->format == NS_DOUBLE) {
        join_doubles(run, fixed_shift(run, code), words, count, values);
    } else if (run->format == NS_SINGLE) {
        double step = power_of_two(-fixed_shift(run, code)) / run->divisor;
        scale_sums(words, count, step, run->dtype, values);
    } else {
        uint32_t lanes[NS_BLOCK];
        unpack_lanes(words, (count + 1) / 2, lanes);
        double step = power_of_two(code - CODE_BIAS) / (half_limit(run) * run->divisor);
        scale_sums(lanes, count, step, run->dtype, values);
    }
}

#endif
