/* Refinement: a block's step suits its largest element, so a much smaller one comes out coarse.
 * Every rank sees the same sums, and so picks the same elements to sum again from what rounding
 * left of them. docs/numbers.md derives the thresholds. */
#ifndef REFINE_H
#define REFINE_H

#include "fixed.h"

/* An element whose sum came out too near its block's step to be accurate. */
typedef struct {
    uint32_t position;          /* in the run's input */
    int16_t shift;              /* the step is 2^-shift */
    int16_t bits;               /* of fraction that make the sum accurate; 0 if the sum is 0 */
    double sum;                 /* in steps, if this rank has seen it */
    double remainder;           /* what rounding left of this rank's input */
} coarse_sum;

/* Decoding lists every such element whose sum is not 0, and those whose sum is 0 and of which this
 * rank has a remainder. In a run with owners, it looks only at the positions that it keeps. */
struct ns_refinement {
    coarse_sum *elements;
    uint32_t count, capacity;
    uint32_t nonzero;           /* listed elements whose sum is not 0: alike on every rank */
    int32_t any_zero;           /* whether any sum was 0: alike too */
    int32_t vanished;           /* whether this rank has a remainder of one that was */
    int32_t out_of_memory;
    uint32_t *zeros;            /* an owner's bitmap of the positions whose sum is 0 */
};

/* Once a run is done: writes the words that refine its nonzero sums, at most REFINE_WORDS for each,
 * and returns their number. Decoding takes those words' sums. */
enum { REFINE_WORDS = 4 };
uint32_t refine_encode(const ns_run *run, uint32_t *words);
void refine_decode(const ns_run *run, const uint32_t *words);
/* Puts this rank's remainders of the sums that were 0 into zeroed values, shaped as the input. */
void refine_vanished(const ns_run *run, void *values);

/* An owner writes the first words of its bitmap of zeros, and an entry for each nonzero sum listed. */
void refine_announce(const ns_run *run, uint32_t *zeros, size_t words, uint32_t *entries);
/* Lists what the other owners have announced. codes has one for each block of the input. */
void refine_learn(const ns_run *run, const uint16_t *codes, const uint32_t *zeros, size_t words,
                  const uint32_t *entries, size_t count);

INLINE bool is_kept(const ns_run *run, uint64_t position)
{
    return run->output && (!run->keep_to || (run->keep_from <= position && position < run->keep_to));
}

void refine_note_zeros(const ns_run *run, size_t position, size_t count, const uint32_t *words);
/* Lists the marked elements of a piece, whose sums are in words and whose inputs are intact. */
void refine_list(const ns_run *run, int shift, size_t position, size_t count, const uint8_t *marks,
                 const uint32_t *words);

/* A sum of at least this many steps is accurate, though each rank was half a step out. */
INLINE int64_t accurate_steps(const ns_run *run)
{
    if (run->format == NS_SINGLE)
        return run->ranks * INT64_C(33100);
    return run->dtype == NS_FLOAT64 ? INT64_C(1) << 52 : run->ranks * ((INT64_C(1) << 31) + 1);
}

/* Most blocks have no coarse sum, and this shows it without reading their inputs. */
INLINE bool any_coarse_single(const uint32_t *sums, size_t count, uint32_t least)
{
    uint32_t nearest = UINT32_MAX;
    for (size_t i = 0; i < count; i++)
        nearest = MIN(nearest, sums[i] + (least - 1));
    return nearest < 2 * least - 1;
}

/* Both return bit 0 if they marked an element, and bit 1 if a sum is 0. */
INLINE uint32_t mark_singles(const uint32_t *restrict sums, const float *restrict x, size_t count,
                             uint32_t least, uint8_t *restrict marks)
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t coarse = sums[i] + (least - 1) < 2 * least - 1;
        uint32_t mark = coarse & ((sums[i] | float_bits(x[i]) << 1) != 0);
        marks[i] = (uint8_t)mark;
        found |= mark | (uint32_t)(sums[i] == 0) << 1;
    }
    return found;
}

INLINE uint32_t mark_doubles(const ns_run *run, const uint32_t *restrict words,
                             const double *restrict x, size_t count, uint8_t *restrict marks)
{
    uint32_t found = 0;
    int64_t least = accurate_steps(run);
    for (size_t i = 0; i < count; i++) {
        int64_t sum = join_words(run, words + 2 * i);
        uint32_t mark = (sum < least) & (sum > -least) & ((sum != 0) | (x[i] != 0));
        marks[i] = (uint8_t)mark;
        found |= mark | (uint32_t)(sum == 0) << 1;
    }
    return found;
}

/* Comes before a piece is decoded, which may overwrite its input. run is the codec's own copy of
 * original, and stays in registers only if no call sees it. */
INLINE void refine_scan(const ns_run *run, const ns_run *original, uint16_t code, size_t position,
                        size_t count, const uint32_t *words)
{
    if (run->format == NS_SINGLE && !any_coarse_single(words, count, (uint32_t)accurate_steps(run)))
        return;
    int shift = fixed_shift(run, code);
    if (shift == finest_shift(run->dtype))
        return;
    const void *values = (const char *)run->input + position * dtype_bytes(run->dtype);
    prefetch_after(values, count * dtype_bytes(run->dtype));
    uint8_t marks[NS_BLOCK];
    uint32_t found;
    if (run->format == NS_SINGLE) {
        float scratch[NS_BLOCK];
        found = mark_singles(words, as_floats(run->dtype, values, count, scratch), count,
                             (uint32_t)accurate_steps(run), marks);
    } else {
        double scratch[NS_BLOCK];
        found = mark_doubles(run, words, load_doubles(run->dtype, values, count, scratch), count,
                             marks);
    }
    run->refinement->any_zero |= (int32_t)(found >> 1);
    if (found & 2 && run->refinement->zeros)
        refine_note_zeros(original, position, count, words);
    if (found & 1)
        refine_list(original, shift, position, count, marks, words);
}

#endif
