/* The scan that finds each block's code. */
#include "fixed.h"

enum { INFINITE_BITS = 0x7f800000, LEAST_NORMAL_BITS = 0x00800000 };

INLINE uint32_t largest_bits(const float *x, size_t count, uint32_t below)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = float_bits(x[i]) & 0x7fffffff;
        magnitude &= -(uint32_t)(magnitude < below);
        largest = MAX(largest, magnitude);
    }
    return largest;
}

static uint16_t code_of(double largest)
{
    return largest > 0 ? ilogb(largest) + 1 + CODE_BIAS : 0;
}

static uint16_t any_doubles_code(const double *x, size_t count)
{
    double largest = 0;
    uint16_t flag = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(x[i]))
            largest = MAX(largest, fabs(x[i]));
        else
            flag = NS_NON_FINITE;
    }
    return flag | code_of(largest);
}

/* The exponents alone give the code, if the largest is that of a normal number. */
INLINE uint16_t doubles_code(const double *x, size_t count)
{
    uint32_t exponent = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, x + i, 8);
        exponent = MAX(exponent, (uint32_t)(bits >> 52) & 0x7ff);
    }
    return exponent && exponent < 0x7ff ? exponent - 1023 + 1 + CODE_BIAS
                                        : any_doubles_code(x, count);
}

INLINE uint16_t floats_code(const float *x, size_t count)
{
    uint32_t bits = largest_bits(x, count, UINT32_MAX);
    if (bits >= INFINITE_BITS)
        return NS_NON_FINITE | code_of(bits_float(largest_bits(x, count, INFINITE_BITS)));
    return bits >= LEAST_NORMAL_BITS ? (bits >> 23) - 127 + 1 + CODE_BIAS
                                     : code_of(bits_float(bits));
}

VECTOR static void find_codes(int dtype, const char *values, uint64_t count, uint16_t *codes)
{
    float scratch[NS_BLOCK];
    for (uint64_t at = 0; at < count; at += NS_BLOCK) {
        const void *block = values + at * dtype_bytes(dtype);
        size_t length = MIN(NS_BLOCK, count - at);
        prefetch_after(block, length * dtype_bytes(dtype));
        if (dtype == NS_FLOAT64) {
            *codes++ = doubles_code(block, length);
            continue;
        }
        /* A constant count unrolls the loop. */
        const float *x = as_floats(dtype, block, length, scratch);
        *codes++ = length == NS_BLOCK ? floats_code(x, NS_BLOCK) : floats_code(x, length);
    }
}

void ns_block_codes(int dtype, const void *values, uint64_t count, uint16_t *codes)
{
    uint64_t modes = enter_ieee();
    find_codes(dtype, values, count, codes);
    leave_ieee(modes);
}
