#include "kernels.h"

#include <math.h>

#include "halves.h"

#define EACH for (size_t i = 0; i < count; i++)
#define KERNEL(name) \
    VECTOR static void name(void *restrict to, const void *const *in, int ranks, size_t bytes)

/* Widens each input to type Wide, folds them with combine, and narrows the result. */
#define FOLD(name, T, Wide, widen, combine, narrow)                                   \
    KERNEL(name)                                                                      \
    {                                                                                 \
        size_t count = bytes / sizeof(T);                                             \
        Wide total[KERNEL_BYTES / sizeof(T)];                                         \
        T *out = to;                                                                  \
        const T *x = in[0];                                                           \
        EACH total[i] = widen(x[i]);                                                  \
        for (int rank = 1; rank < ranks; rank++) {                                    \
            x = in[rank];                                                             \
            EACH {                                                                    \
                Wide a = total[i], b = widen(x[i]);                                   \
                total[i] = (Wide)combine(a, b);                                       \
            }                                                                         \
        }                                                                             \
        EACH out[i] = (T)narrow(total[i]);                                            \
    }

#define SAME(x) (x)
#define TRUTH(x) ((x) != 0)
#define MEAN(x) ((x) / (__typeof__(x))ranks)
#define ADD(a, b) ((a) + (b))
#define TIMES(a, b) (1u * (a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define WRAPPING_ADD(a, b) ((uint64_t)(a) + (uint64_t)(b))

FOLD(any, uint8_t, uint8_t, SAME, OR, TRUTH)
FOLD(all, uint8_t, uint8_t, SAME, MIN, TRUTH)
FOLD(odd, uint8_t, uint8_t, TRUTH, XOR, SAME)
FOLD(bits_and, uint8_t, uint8_t, SAME, AND, SAME)
FOLD(bits_or, uint8_t, uint8_t, SAME, OR, SAME)
FOLD(bits_xor, uint8_t, uint8_t, SAME, XOR, SAME)

#define INTEGERS(n)                                                  \
    FOLD(sum_##n, uint##n##_t, uint##n##_t, SAME, ADD, SAME)         \
    FOLD(product_##n, uint##n##_t, uint##n##_t, SAME, TIMES, SAME)   \
    FOLD(avg_int##n, int##n##_t, int64_t, SAME, WRAPPING_ADD, MEAN)  \
    FOLD(avg_uint##n, uint##n##_t, uint64_t, SAME, ADD, MEAN)        \
    FOLD(max_int##n, int##n##_t, int##n##_t, SAME, MAX, SAME)        \
    FOLD(max_uint##n, uint##n##_t, uint##n##_t, SAME, MAX, SAME)     \
    FOLD(min_int##n, int##n##_t, int##n##_t, SAME, MIN, SAME)        \
    FOLD(min_uint##n, uint##n##_t, uint##n##_t, SAME, MIN, SAME)

INTEGERS(8)
INTEGERS(16)
INTEGERS(32)
INTEGERS(64)

#define OF_FOUR(pick, T, w, x, y, z) \
    __extension__({ T p = pick((T)w, (T)x), q = pick((T)y, (T)z); pick(p, q); })

/* Floats are compared by their bits, so that -0.0 is below 0.0 and every NaN wins. The largest bits
 * as signed numbers are the maximum, and as unsigned ones the minimum, unless all signs are against
 * that. Then it is the smallest bits. Four inputs are taken at a time, with repeats to fill up. */
#define EXTREME(name, n, infinity, nan, is_max)                                                     \
    KERNEL(name)                                                                                    \
    {                                                                                               \
        size_t count = bytes / sizeof(uint##n##_t);                                                 \
        uint##n##_t so_far[2][KERNEL_BYTES * 8 / n], sign = (uint##n##_t)INT##n##_MIN;              \
        const uint##n##_t *a = in[0];                                                               \
        for (int rank = 1, last = ranks - 1; rank == 1 || rank <= last; rank += 3) {                \
            const uint##n##_t *b = in[MIN(rank, last)], *c = in[MIN(rank + 1, last)];               \
            const uint##n##_t *d = in[MIN(rank + 2, last)];                                         \
            uint##n##_t *out = rank + 3 > last ? to : so_far[rank & 1];                             \
            _Pragma("GCC ivdep") EACH {                                                             \
                uint##n##_t w = a[i], x = b[i], y = c[i], z = d[i];                                 \
                int##n##_t high = OF_FOUR(MAX, int##n##_t, w, x, y, z);                             \
                uint##n##_t most = OF_FOUR(MAX, uint##n##_t, w, x, y, z);                           \
                uint##n##_t least = OF_FOUR(MIN, uint##n##_t, w, x, y, z);                          \
                uint##n##_t best = is_max ? (high >= 0 ? (uint##n##_t)high : least)                 \
                                          : (most >= sign ? most : least);                          \
                out[i] = (high > infinity) | (most > (uint##n##_t)(sign | infinity)) ? nan : best;  \
            }                                                                                       \
            a = out;                                                                                \
        }                                                                                           \
    }
#define ORDERED(name, n, infinity, nan) \
    EXTREME(max_##name, n, infinity, nan, true) EXTREME(min_##name, n, infinity, nan, false)

ORDERED(float16, 16, 0x7c00, 0x7e00)
ORDERED(bfloat16, 16, 0x7f80, 0x7fc0)
ORDERED(float32, 32, 0x7f800000, 0x7fc00000)
ORDERED(float64, 64, 0x7ff0000000000000, 0x7ff8000000000000)

/* Processors differ in the NaN that they make. */
INLINE float to_float32(float x) { return x != x ? NAN : x; }
INLINE double to_float64(double x) { return x != x ? (double)NAN : x; }
INLINE float nearest_float(double x) { return (float)x; }

/* Narrower floats are summed in float64, and rounded once. Two ranks' sum in float32 is the same. */
#define NARROW_FLOATS(name, T, load, shorten)                                                    \
    INLINE T name##_of_double(double x) { return to_##name(shorten(x)); }                        \
    INLINE void total_##name(T *restrict out, const void *const *in, int ranks, size_t count,    \
                             int divisor)                                                        \
    {                                                                                            \
        const T *a = in[0], *b, *c, *d;                                                          \
        double total[KERNEL_BYTES / sizeof(T)], scale = 1.0 / divisor;                           \
        bool exact_scale = !(divisor & (divisor - 1));                                           \
        if (ranks == 2 && divisor == 1) {                                                        \
            b = in[1];                                                                           \
            EACH out[i] = to_##name(load(a[i]) + load(b[i]));                                    \
            return;                                                                              \
        }                                                                                        \
        if (ranks == 2) {                                                                        \
            b = in[1];                                                                           \
            EACH out[i] = name##_of_double(((double)load(a[i]) + load(b[i])) * scale);           \
            return;                                                                              \
        }                                                                                        \
        if (ranks == 4) {                                                                        \
            b = in[1], c = in[2], d = in[3];                                                     \
            EACH out[i] = name##_of_double(                                                      \
                ((double)load(a[i]) + load(b[i]) + load(c[i]) + load(d[i])) * scale);            \
            return;                                                                              \
        }                                                                                        \
        int rank = 1;                                                                            \
        EACH total[i] = load(a[i]);                                                              \
        for (; rank + 3 <= ranks; rank += 3) {                                                   \
            b = in[rank], c = in[rank + 1], d = in[rank + 2];                                    \
            EACH total[i] = total[i] + load(b[i]) + load(c[i]) + load(d[i]);                     \
        }                                                                                        \
        for (; rank < ranks; rank++) {                                                           \
            b = in[rank];                                                                        \
            EACH total[i] += load(b[i]);                                                         \
        }                                                                                        \
        if (exact_scale)                                                                         \
            EACH out[i] = name##_of_double(total[i] * scale);                                    \
        else                                                                                     \
            EACH out[i] = name##_of_double(total[i] / divisor);                                  \
    }                                                                                            \
    KERNEL(sum_##name) { total_##name(to, in, ranks, bytes / sizeof(T), 1); }                    \
    KERNEL(avg_##name) { total_##name(to, in, ranks, bytes / sizeof(T), ranks); }                \
    FOLD(product_##name, T, double, load, TIMES, name##_of_double)                               \
    KERNEL(wide_sum_##name)                                                                      \
    {                                                                                            \
        size_t count = bytes / sizeof(T);                                                        \
        double *out = to;                                                                        \
        const T *x = in[0];                                                                      \
        EACH out[i] = load(x[i]);                                                                \
        for (int rank = 1; rank < ranks; rank++) {                                               \
            x = in[rank];                                                                        \
            EACH out[i] += load(x[i]);                                                           \
        }                                                                                        \
    }

NARROW_FLOATS(float16, uint16_t, from_float16, odd_float)
NARROW_FLOATS(bfloat16, uint16_t, from_bfloat16, odd_float)
NARROW_FLOATS(float32, float, SAME, nearest_float)
FOLD(product_float64, double, double, SAME, TIMES, to_float64)

/* For a sum that is not finite. No partial sum of finite values overflows at this scale. */
static double shrunk_total(const void *const *in, int ranks, size_t i, int divisor)
{
    double total = 0;
    for (int rank = 0; rank < ranks; rank++)
        total += ((const double *)in[rank])[i] * 0x1p-11;
    return to_float64(total / divisor * 0x1p11);
}

INLINE void total_float64(double *restrict out, const void *const *in, int ranks, size_t count,
                          int divisor)
{
    double total[KERNEL_BYTES / sizeof(double)], scale = 1.0 / divisor;
    const double *sum = in[0];
    for (int rank = 1; rank < ranks; rank++, sum = total) {
        const double *x = in[rank];
        if (rank == 1)
            EACH total[i] = sum[i] + x[i];
        else
            EACH total[i] += x[i];
    }
    if (divisor & (divisor - 1))
        EACH out[i] = sum[i] / divisor;
    else
        EACH out[i] = sum[i] * scale;
    /* Adding 1 to an exponent of all ones carries into the sign. */
    uint64_t carries = 0;
    EACH carries |= (double_bits(sum[i]) & INT64_MAX) + (UINT64_C(1) << 52);
    if (carries >> 63)
        EACH if (!isfinite(sum[i])) out[i] = shrunk_total(in, ranks, i, divisor);
}

KERNEL(sum_float64) { total_float64(to, in, ranks, bytes / sizeof(double), 1); }
KERNEL(avg_float64) { total_float64(to, in, ranks, bytes / sizeof(double), ranks); }

/* Not vectorised, since some compilers fuse a complex product whatever their flags say. */
#define COMPLEX_PRODUCT(name, T, narrow)                                                         \
    static void name(void *restrict to, const void *const *in, int ranks, size_t bytes)          \
    {                                                                                            \
        T *out = to;                                                                             \
        for (size_t i = 0; i < bytes / sizeof(T); i += 2) {                                      \
            double real = ((const T *)in[0])[i], imaginary = ((const T *)in[0])[i + 1];          \
            for (int rank = 1; rank < ranks; rank++) {                                           \
                const T *x = (const T *)in[rank] + i;                                            \
                volatile double rr = real * x[0], ri = real * x[1];                              \
                real = rr - imaginary * x[1], imaginary = ri + imaginary * x[0];                 \
            }                                                                                    \
            out[i] = narrow(real), out[i + 1] = narrow(imaginary);                               \
        }                                                                                        \
    }

COMPLEX_PRODUCT(product_complex64, float, float32_of_double)
COMPLEX_PRODUCT(product_complex128, double, to_float64)

#define INTEGER_OPS(sign, n)                                                                     \
    {NULL, sum_##n, avg_##sign##n, max_##sign##n, min_##sign##n, product_##n, bits_and, bits_or, \
     bits_xor}
#define FLOAT_OPS(name) {NULL, sum_##name, avg_##name, max_##name, min_##name, product_##name}

kernel *find_kernel(number_type type, reduce_op op)
{
    static kernel *const kernels[NUMBER_TYPES][OPS] = {
        [BOOL] = {NULL, any, NULL, any, all, all, all, any, odd},
        [INT8] = INTEGER_OPS(int, 8),
        [INT16] = INTEGER_OPS(int, 16),
        [INT32] = INTEGER_OPS(int, 32),
        [INT64] = INTEGER_OPS(int, 64),
        [UINT8] = INTEGER_OPS(uint, 8),
        [UINT16] = INTEGER_OPS(uint, 16),
        [UINT32] = INTEGER_OPS(uint, 32),
        [UINT64] = INTEGER_OPS(uint, 64),
        [FLOAT16] = FLOAT_OPS(float16),
        [BFLOAT16] = FLOAT_OPS(bfloat16),
        [FLOAT32] = FLOAT_OPS(float32),
        [FLOAT64] = FLOAT_OPS(float64),
        [COMPLEX64] = {NULL, sum_float32, avg_float32, NULL, NULL, product_complex64},
        [COMPLEX128] = {NULL, sum_float64, avg_float64, NULL, NULL, product_complex128},
    };
    return kernels[type][op];
}

kernel *find_wide_sum(number_type type)
{
    static kernel *const kernels[NUMBER_TYPES] = {
        [FLOAT16] = wide_sum_float16, [BFLOAT16] = wide_sum_bfloat16, [FLOAT32] = wide_sum_float32};
    return kernels[type];
}
