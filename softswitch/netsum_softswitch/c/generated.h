/* What generated code calls. Offsets and widths are mostly constants, so these fold away. */
#ifndef SS_GENERATED_H
#define SS_GENERATED_H

#include "pipeline.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "only little-endian machines are served");

typedef unsigned __int128 u128;
typedef int32_t i32;
typedef int64_t i64;
typedef __int128 i128;

#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
#define SS_CLONES __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define SS_CLONES __attribute__((target_clones("avx2", "default")))
#else
#define SS_CLONES
#endif

enum { SS_REPLICATION = 5 }; /* standard_metadata.instance_type of a multicast replica */

/* Shifts by any amount, which C's own are not. */
#define SS_SHIFTS(n)                                                                            \
    SS_INLINE u##n ss_left##n(u##n value, u128 by) { return by < n ? value << (u32)by : 0; }    \
    SS_INLINE u##n ss_right##n(u##n value, u128 by) { return by < n ? value >> (u32)by : 0; }   \
    SS_INLINE i##n ss_signed_right##n(i##n value, u128 by) {                                    \
        return value >> (by < n ? (u32)by : n - 1);                                             \
    }
SS_SHIFTS(32)
SS_SHIFTS(64)
SS_SHIFTS(128)

/* Reads up to 64 bits, touching only the bytes that hold them. */
SS_INLINE u64 ss_get(const u8 *base, size_t bit, u32 width) {
    const u8 *at = base + bit / 8;
    u32 end = bit % 8 + width, left = (end + 7) / 8;
    u128 value = 0;
    for (; left >= 4; left -= 4, at += 4) {
        u32 word;
        memcpy(&word, at, 4);
        value = value << 32 | __builtin_bswap32(word);
    }
    if (left & 2) {
        u16 half;
        memcpy(&half, at, 2);
        value = value << 16 | __builtin_bswap16(half);
    }
    if (left & 1) value = value << 8 | at[left - 1];
    return (u64)(value >> -end % 8 & (((u128)1 << width) - 1));
}

/* Appends up to 64 bits: keeps the first byte's earlier bits, and clears the rest of the last. */
SS_INLINE void ss_put(u8 *base, size_t bit, u32 width, u64 field) {
    u8 *at = base + bit / 8;
    u32 used = bit % 8, end = used + width, left = (end + 7) / 8;
    u128 value = field;
    if (used) value |= (u128)(at[0] >> (8 - used)) << width;
    value <<= -end % 8;
    for (; left >= 4; left -= 4, at += 4) {
        u32 word = __builtin_bswap32((u32)(value >> 8 * (left - 4)));
        memcpy(at, &word, 4);
    }
    if (left & 2) {
        u16 half = __builtin_bswap16((u16)(value >> 8 * (left - 2)));
        memcpy(at, &half, 2);
    }
    if (left & 1) at[left - 1] = (u8)value;
}

/* Copies words between network order and the machine's. Inlined in a parser, GCC leaves the loop
 * scalar. */
SS_CLONES __attribute__((noinline, unused)) static void
ss_swap_words(void *restrict to, const void *restrict from, size_t count) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        u32 word;
        memcpy(&word, (const u8 *)from + 4 * i, 4);
        word = __builtin_bswap32(word);
        memcpy((u8 *)to + 4 * i, &word, 4);
    }
}

/* A hash's input: its fields, then perhaps the packet's payload. */
struct ss_input {
    const u8 *fields;
    size_t fields_length;
    const u8 *payload;
    size_t payload_length;
};

SS_INLINE size_t ss_length(struct ss_input in) { return in.fields_length + in.payload_length; }

SS_INLINE u32 ss_byte(struct ss_input in, size_t i) {
    if (i < in.fields_length) return in.fields[i];
    return i < ss_length(in) ? in.payload[i - in.fields_length] : 0;
}

SS_INLINE u64 ss_csum16(struct ss_input in) {
    u64 sum = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < ss_length(in); i += 2) sum += ss_byte(in, i) << 8 | ss_byte(in, i + 1);
    while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
    return sum ^ 0xffff;
}

SS_INLINE u64 ss_xor16(struct ss_input in) {
    u64 sum = 0;
    for (size_t i = 0; i < ss_length(in); i += 2) sum ^= ss_byte(in, i) << 8 | ss_byte(in, i + 1);
    return sum;
}

SS_INLINE u64 ss_identity(struct ss_input in) {
    u64 value = 0;
    for (size_t i = 0; i < ss_length(in) && i < 8; i++) value = value << 8 | ss_byte(in, i);
    return value;
}

/* A reflected CRC whose initial value is also its final mask. */
static inline u32 ss_crc(struct ss_input in, u32 polynomial, u32 initial) {
    u32 crc = initial;
    for (size_t i = 0; i < ss_length(in); i++) {
        crc ^= ss_byte(in, i);
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? polynomial : 0);
    }
    return crc ^ initial;
}

SS_INLINE u64 ss_crc16(struct ss_input in) { return ss_crc(in, 0xa001, 0); }
SS_INLINE u64 ss_crc32(struct ss_input in) { return ss_crc(in, 0xedb88320, 0xffffffff); }

#endif
