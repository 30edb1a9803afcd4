/* The arithmetic of reductions. A result depends on its element's inputs alone. */
#ifndef KERNELS_H
#define KERNELS_H

#include "../../native/common.h"

/* ../library.py lists both in the same order. */
typedef enum {
    OPAQUE, BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128, NUMBER_TYPES
} number_type;
typedef enum { NO_OP, SUM, AVG, MAXIMUM, MINIMUM, PRODUCT, BAND, BOR, BXOR, OPS } reduce_op;

enum { KERNEL_BYTES = 2048 };

/* Combines up to KERNEL_BYTES from each rank, in rank order. out overlaps no input. */
typedef void kernel(void *restrict out, const void *const *in, int ranks, size_t bytes);

/* NULL if the type has no such op. */
kernel *find_kernel(number_type type, reduce_op op);
/* The sum of floats that are narrower than float64, left in float64. NULL for other types. */
kernel *find_wide_sum(number_type type);

#endif
