/* Limbs and keys. Both work on a block of elements at a time, widened to 64 bits. */
#include "exact.h"

#include "fixed.h"

#define EACH(count) for (size_t i = 0; i < (count); i++)

INLINE void widen(uint32_t bytes, bool is_signed, const void *in, size_t count, uint64_t *restrict x)
{
    switch (is_signed ? -(int)bytes : (int)bytes) {
    case -1: EACH(count) x[i] = (uint64_t)((const int8_t *)in)[i]; break;
    case -2: EACH(count) x[i] = (uint64_t)((const int16_t *)in)[i]; break;
    case -4: EACH(count) x[i] = (uint64_t)((const int32_t *)in)[i]; break;
    case 1: EACH(count) x[i] = ((const uint8_t *)in)[i]; break;
    case 2: EACH(count) x[i] = ((const uint16_t *)in)[i]; break;
    case 4: EACH(count) x[i] = ((const uint32_t *)in)[i]; break;
    default: memcpy(x, in, 8 * count);
    }
}

INLINE void narrow(uint32_t bytes, const uint64_t *restrict x, size_t count, void *out)
{
    switch (bytes) {
    case 1: EACH(count) ((uint8_t *)out)[i] = (uint8_t)x[i]; break;
    case 2: EACH(count) ((uint16_t *)out)[i] = (uint16_t)x[i]; break;
    case 4: EACH(count) ((uint32_t *)out)[i] = (uint32_t)x[i]; break;
    default: memcpy(out, x, 8 * count);
    }
}

/* ---- Limbs ---- */

static int limb_bits(uint32_t ranks)
{
    return 31 - headroom((int)ranks);
}

/* uint64 is read as int64. */
VECTOR static void load_integers(ns_type type, const char *values, uint64_t at, size_t count,
                                 uint64_t *x)
{
    widen(type.bytes, type.kind == NS_SIGNED, values + at * type.bytes, count, x);
    if (type.kind == NS_BOOL)
        EACH(count) x[i] = x[i] != 0;
}

VECTOR static void store_sums(ns_type type, int divisor, uint64_t *x, size_t count, char *out)
{
    if (type.kind == NS_BOOL)
        EACH(count) x[i] = x[i] != 0;
    else if (divisor > 1 && type.kind == NS_UNSIGNED)
        EACH(count) x[i] /= (uint64_t)divisor;
    else if (divisor > 1)
        EACH(count) x[i] = (uint64_t)((int64_t)x[i] / divisor);
    narrow(type.bytes, x, count, out);
}

uint8_t limbs_needed(ns_type type, uint32_t ranks, const void *values, uint64_t count)
{
    uint64_t x[NS_BLOCK], magnitudes = 1;
    for (uint64_t at = 0; at < count && !limbs_always_one(type); at += NS_BLOCK) {
        size_t length = MIN(NS_BLOCK, count - at);
        load_integers(type, values, at, length, x);
        EACH(length) magnitudes |= x[i] ^ (0 - (x[i] >> 63));
    }
    return (uint8_t)((63 - __builtin_clzll(magnitudes)) / limb_bits(ranks) + 1);
}

/* An element's limbs lie together, the lowest first. Only the highest has a sign. */
void limbs_encode(ns_type type, uint32_t ranks, uint32_t limbs, const void *values, uint64_t count,
                  uint32_t *words)
{
    uint64_t x[NS_BLOCK];
    int bits = limb_bits(ranks);
    for (uint64_t at = 0; at < count; at += NS_BLOCK, words += NS_BLOCK * limbs) {
        size_t length = MIN(NS_BLOCK, count - at);
        load_integers(type, values, at, length, x);
        if (limbs == 1)
            narrow(4, x, length, words);
        for (uint32_t limb = 0; limbs > 1 && limb < limbs; limb++) {
            uint32_t mask = limb + 1 < limbs ? (1u << bits) - 1 : UINT32_MAX;
            EACH(length) words[i * limbs + limb] = (uint32_t)((int64_t)x[i] >> limb * bits) & mask;
        }
    }
}

void limbs_decode(ns_type type, uint32_t ranks, uint32_t limbs, int divisor, const uint32_t *words,
                  uint64_t count, void *out)
{
    uint64_t x[NS_BLOCK];
    int bits = limb_bits(ranks);
    for (uint64_t at = 0; at < count; at += NS_BLOCK, words += NS_BLOCK * limbs) {
        size_t length = MIN(NS_BLOCK, count - at);
        EACH(length) x[i] = (uint64_t)(int32_t)words[i * limbs];
        for (uint32_t limb = 1; limb < limbs; limb++)
            EACH(length) x[i] += (uint64_t)(int32_t)words[i * limbs + limb] << limb * bits;
        store_sums(type, divisor, x, length, (char *)out + at * type.bytes);
    }
}

void limbs_reduce(ns_type type, int divisor, const char *rows, size_t stride, uint32_t ranks,
                  uint64_t count, void *out)
{
    uint64_t x[NS_BLOCK], sums[NS_BLOCK];
    for (uint64_t at = 0; at < count; at += NS_BLOCK) {
        size_t length = MIN(NS_BLOCK, count - at);
        load_integers(type, rows, at, length, sums);
        for (uint32_t rank = 1; rank < ranks; rank++) {
            load_integers(type, rows + rank * stride, at, length, x);
            EACH(length) sums[i] += x[i];
        }
        store_sums(type, divisor, sums, length, (char *)out + at * type.bytes);
    }
}

/* ---- Keys ---- */

typedef struct {
    uint64_t ones, sign, flip;  /* all of a value's bits; its sign, if any; and ones for the least */
    uint64_t infinity;
} order;

INLINE order order_of(ns_type type, bool least)
{
    uint64_t ones = UINT64_MAX >> (64 - 8 * type.bytes);
    int fraction = type.dtype == NS_FLOAT64 ? 52 : type.dtype == NS_FLOAT32 ? 23
                 : type.dtype == NS_FLOAT16 ? 10 : 7;
    bool has_sign = type.kind == NS_SIGNED || type.kind == NS_FLOAT;
    return (order){ones, has_sign ? ones / 2 + 1 : 0, least ? ones : 0,
                   ones / 2 >> fraction << fraction};
}

static uint32_t key_bytes(ns_type type)
{
    return MAX(4, type.bytes);
}

VECTOR static void load_keys(ns_type type, bool least, const char *values, size_t count, uint64_t *x)
{
    order o = order_of(type, least);
    widen(type.bytes, false, values, count, x);
    if (type.kind != NS_FLOAT)
        EACH(count) x[i] ^= o.sign ^ o.flip;
    else
        EACH(count) {
            uint64_t key = x[i] ^ (x[i] & o.sign ? o.ones : o.sign) ^ o.flip;
            x[i] = (int64_t)(x[i] & ~o.sign) > (int64_t)o.infinity ? o.ones : key;
        }
}

VECTOR static void store_keys(ns_type type, bool least, uint64_t *x, size_t count, char *out)
{
    order o = order_of(type, least);
    uint64_t nan = o.infinity | o.infinity >> 1;
    if (type.kind != NS_FLOAT)
        EACH(count) x[i] ^= o.sign ^ o.flip;
    else
        EACH(count) {
            uint64_t key = x[i] ^ o.flip, value = key ^ (key & o.sign ? o.sign : o.ones);
            x[i] = x[i] == o.ones ? nan : value;
        }
    narrow(type.bytes, x, count, out);
}

void keys_encode(ns_type type, bool least, const void *values, uint64_t count, void *keys)
{
    uint64_t x[NS_BLOCK];
    for (uint64_t at = 0; at < count; at += NS_BLOCK) {
        size_t length = MIN(NS_BLOCK, count - at);
        load_keys(type, least, (const char *)values + at * type.bytes, length, x);
        narrow(key_bytes(type), x, length, (char *)keys + at * key_bytes(type));
    }
}

void keys_decode(ns_type type, bool least, const void *keys, uint64_t count, void *out)
{
    uint64_t x[NS_BLOCK];
    for (uint64_t at = 0; at < count; at += NS_BLOCK) {
        size_t length = MIN(NS_BLOCK, count - at);
        widen(key_bytes(type), false, (const char *)keys + at * key_bytes(type), length, x);
        store_keys(type, least, x, length, (char *)out + at * type.bytes);
    }
}

void keys_reduce(ns_type type, bool least, const char *rows, size_t stride, uint32_t ranks,
                 uint64_t count, void *out)
{
    uint64_t x[NS_BLOCK], largest[NS_BLOCK];
    for (uint64_t at = 0; at < count; at += NS_BLOCK) {
        size_t length = MIN(NS_BLOCK, count - at);
        load_keys(type, least, rows + at * type.bytes, length, largest);
        for (uint32_t rank = 1; rank < ranks; rank++) {
            load_keys(type, least, rows + rank * stride + at * type.bytes, length, x);
            EACH(length) largest[i] = MAX(largest[i], x[i]);
        }
        store_keys(type, least, largest, length, (char *)out + at * type.bytes);
    }
}
