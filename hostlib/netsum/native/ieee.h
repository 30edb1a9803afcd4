/* The bits of floats, and the processor's modes for them. */
#ifndef IEEE_H
#define IEEE_H

#include "common.h"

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
