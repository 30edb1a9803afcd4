/* The Walsh-Hadamard transform of one block. */
#ifndef ROTATION_H
#define ROTATION_H

#include "../netsum.h"

enum { VECTOR_FLOATS = 8, BLOCK_VECTORS = NS_BLOCK / VECTOR_FLOATS };

typedef float floats __attribute__((vector_size(4 * VECTOR_FLOATS)));

typedef union {
    float at[NS_BLOCK];
    floats vectors[BLOCK_VECTORS];
} block;

/* The three stages that pair elements of one vector. */
INLINE void butterflies_within(floats *vector)
{
    floats v = *vector;
    v = (floats){v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]} +
        v * (floats){1, -1, 1, -1, 1, -1, 1, -1};
    v = (floats){v[2], v[3], v[0], v[1], v[6], v[7], v[4], v[5]} +
        v * (floats){1, 1, -1, -1, 1, 1, -1, -1};
    *vector = (floats){v[4], v[5], v[6], v[7], v[0], v[1], v[2], v[3]} +
              v * (floats){1, 1, 1, 1, -1, -1, -1, -1};
}

INLINE void butterfly(floats *a, floats *b)
{
    floats sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

/* Two stages, of four vectors that are step apart. */
INLINE void butterflies_among(floats *v, int step)
{
    butterfly(v, v + step);
    butterfly(v + 2 * step, v + 3 * step);
    butterfly(v, v + 2 * step);
    butterfly(v + step, v + 3 * step);
}

/* It is not normalised: done twice, it multiplies by NS_BLOCK. */
INLINE void hadamard(block *b)
{
    for (floats *v = b->vectors; v < b->vectors + BLOCK_VECTORS; v += 4) {
        for (int i = 0; i < 4; i++)
            butterflies_within(v + i);
        butterflies_among(v, 1);
    }
    for (floats *v = b->vectors; v < b->vectors + 4; v++) {
        butterflies_among(v, 4);
        butterflies_among(v + 16, 4);
        for (int i = 0; i < 16; i += 4)
            butterfly(v + i, v + 16 + i);
    }
}

#endif
