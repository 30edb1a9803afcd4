/* Block fixed point. Each function handles count elements of one block, whose agreed code is given;
 * docs/numbers.md derives the scales. Inf and NaN encode as zero. */
#ifndef FIXED_H
#define FIXED_H

#include "netsum.h"

/* at is the first element's place among the listed blocks, and seeds NS_HALF's rounding. For
 * NS_HALF, a piece starts on a word, and only a run's last may end in the middle of one. */
void fixed_encode(const ns_run *run, uint16_t code, uint64_t at, const void *values,
                  size_t count, uint32_t *words);
void fixed_decode(const ns_run *run, uint16_t code, const uint32_t *words, size_t count,
                  void *values);

#endif
