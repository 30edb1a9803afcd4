/* The 16-bit floats, with no branches, so that loops over them vectorise. */
#ifndef HALVES_H
#define HALVES_H

#include "../../native/ieee.h"

INLINE uint64_t double_bits(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, 8);
    return bits;
}

INLINE float from_bfloat16(uint16_t half) { return bits_float((uint32_t)half << 16); }

INLINE float from_float16(uint16_t half)
{
    int32_t moved = (half & 0x7fff) << 13;
    uint32_t normal = (uint32_t)moved + ((127 - 15) << 23);
    uint32_t tiny = float_bits(bits_float(normal + (1 << 23)) - 0x1p-14f);
    uint32_t bits = moved < 0x0400 << 13 ? tiny : normal;
    bits |= moved >= 0x7c00 << 13 ? 0x7f800000 : 0;
    return bits_float(bits | (uint32_t)(half & 0x8000) << 16);
}

/* Both round to nearest even, and have one NaN. */
INLINE uint16_t to_bfloat16(float x)
{
    uint32_t bits = float_bits(x);
    return (uint16_t)((x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

INLINE uint16_t to_float16(float x)
{
    int32_t magnitude = float_bits(x) & 0x7fffffff;
    int32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Beside 0.5 a float's last place is 2^-24, which is float16's smallest step. */
    int32_t tiny = (int32_t)(float_bits(bits_float((uint32_t)magnitude) + 0.5f) - float_bits(0.5f));
    uint32_t half = (uint32_t)(magnitude < 0x38800000 ? tiny : MIN(normal, 0x7c00));
    return (uint16_t)(x != x ? 0x7e00 : half | (float_bits(x) >> 16 & 0x8000));
}

/* Keeps 14 bits, of which the last is set if anything was lost. Rounding that to 16-bit floats
 * gives what rounding x would, and float32 holds it exactly unless it would round to 0 or Inf. */
INLINE float odd_float(double x)
{
    const uint64_t lost = (UINT64_C(1) << 39) - 1;
    uint64_t bits = double_bits(x);
    bits = (bits | ((bits & lost) + lost)) & ~lost;
    memcpy(&x, &bits, 8);
    return (float)x;
}

#endif
