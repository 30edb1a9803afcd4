/* Macros and helpers that the shared-memory library has too. */
#ifndef COMMON_H
#define COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "netsum needs a little-endian host"
#endif

/* A loop that is compiled for each vector unit, and chosen when the library loads. The variants
 * give the same bytes: nothing is reassociated or fused. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
#define VECTOR __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTOR __attribute__((target_clones("avx2", "default")))
#else
#define VECTOR
#endif

/* Part of such a loop: it is compiled again inside each variant. */
#define INLINE static inline __attribute__((always_inline))

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MS UINT64_C(1000000)
#define NEVER UINT64_MAX

/* Asks for the bytes that a pass over a tensor will soon reach. The processor's own prefetcher
 * stops at each page, and loses track among the packets. The addresses need not be valid. */
static inline void prefetch_after(const void *at, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += 64)
        __builtin_prefetch((const void *)((uintptr_t)at + 4096 + offset), 0, 2);
}

#endif
