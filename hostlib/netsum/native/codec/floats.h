/* Conversions between the float dtypes, for at most one block at a time. */
#ifndef FLOATS_H
#define FLOATS_H

#include "../netsum.h"

static inline size_t dtype_bytes(int dtype)
{
    return dtype == NS_FLOAT64 ? 8 : dtype == NS_FLOAT32 ? 4 : 2;
}

static inline uint32_t float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return bits;
}

static inline float bits_float(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

/* Exact. They return values itself if it has the type already, and otherwise scratch. */
const float *load_floats(int dtype, const void *values, size_t count, float *scratch);
const double *load_doubles(int dtype, const void *values, size_t count, double *scratch);
/* Rounds once, to nearest even. */
void store_doubles(int dtype, const double *values, size_t count, void *out);

/* load_floats, with no call for the usual dtype. */
INLINE const float *as_floats(int dtype, const void *values, size_t count, float *scratch)
{
    return dtype == NS_FLOAT32 ? values : load_floats(dtype, values, count, scratch);
}

/* A caller's thread may flush tiny floats to zero, or round another way, and every rank must get
 * the same bytes. Returns what leave_ieee restores. */
#if defined(__x86_64__)
enum { FLOAT_MODES = 0xe040 };
static inline uint64_t float_control(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr((unsigned)bits); }
#elif defined(__aarch64__)
enum { FLOAT_MODES = 0x1c00000 };
static inline uint64_t float_control(void)
{
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static inline void set_float_control(uint64_t bits)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory");
}
#else
#error "netsum runs on x86-64 and arm64"
#endif

static inline uint64_t enter_ieee(void)
{
    uint64_t before = float_control();
    if (before & FLOAT_MODES)
        set_float_control(before & ~(uint64_t)FLOAT_MODES);
    return before;
}

static inline void leave_ieee(uint64_t before)
{
    if (before & FLOAT_MODES)
        set_float_control(before);
}

#endif
