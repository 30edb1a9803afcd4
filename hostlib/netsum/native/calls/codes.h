/* The blocks of a sum of floats, and the codes that give their scales. */
#ifndef CODES_H
#define CODES_H

#include "state.h"

/* All of a code but its flag. */
enum { MAGNITUDE = NS_NON_FINITE - 1 };
/* The elements whose codes are in the opening. */
enum { FIRST_SEGMENT = NS_FIRST_BLOCKS * NS_BLOCK };

static inline uint64_t blocks_in(uint64_t elements)
{
    return (elements + NS_BLOCK - 1) / NS_BLOCK;
}

static inline uint64_t block_length(const segment *s, uint64_t block)
{
    return MIN(NS_BLOCK, s->count - block * NS_BLOCK);
}

/* rows has each rank's codes, stride apart. */
static inline uint16_t code_at(const char *rows, size_t stride, uint32_t rank, uint64_t block)
{
    return ((const uint16_t *)(rows + rank * stride))[block];
}

/* It has the flag if any rank's has. */
static inline uint16_t largest_code(const ns_queue *q, const char *rows, size_t stride,
                                    uint64_t block)
{
    int largest = 0, flag = 0;
    for (uint32_t rank = 0; rank < q->config.ranks; rank++) {
        largest = MAX(largest, code_at(rows, stride, rank, block) & MAGNITUDE);
        flag |= code_at(rows, stride, rank, block) & NS_NON_FINITE;
    }
    return (uint16_t)(largest | flag);
}

#endif
