/* Lossless mappings of elements to words that the switch can combine, and back. Each reduce function
 * gives what the network would make of a row from each rank, stride bytes apart. */
#ifndef EXACT_H
#define EXACT_H

#include "../netsum.h"

/* Integers are cut into signed words, or limbs, with room for every rank's carries: the check forbids
 * a wrap. Narrowing the sum wraps an integer as NumPy does, and gives a bool its OR. */
enum { MOST_LIMBS = 3 };

static inline bool limbs_always_one(ns_type type)
{
    return type.bytes <= 2;
}

uint8_t limbs_needed(ns_type type, uint32_t ranks, const void *values, uint64_t count);
void limbs_encode(ns_type type, uint32_t ranks, uint32_t limbs, const void *values, uint64_t count,
                  uint32_t *words);
void limbs_decode(ns_type type, uint32_t ranks, uint32_t limbs, int divisor, const uint32_t *words,
                  uint64_t count, void *out);
void limbs_reduce(ns_type type, int divisor, const char *rows, size_t stride, uint32_t ranks,
                  uint64_t count, void *out);

/* Keys are unsigned and in the values' order, or its reverse for the least. NaN is the largest key in
 * both. A key takes 64 bits if its value does, and otherwise 32. */
void keys_encode(ns_type type, bool least, const void *values, uint64_t count, void *keys);
void keys_decode(ns_type type, bool least, const void *keys, uint64_t count, void *out);
void keys_reduce(ns_type type, bool least, const char *rows, size_t stride, uint32_t ranks,
                 uint64_t count, void *out);

#endif
