/* The list of coarse elements, and the second sum that refines them. */
#include "refine.h"

#include <stdlib.h>

static bool make_room(ns_refinement *r, size_t more)
{
    if (r->count + more <= r->capacity)
        return true;
    uint32_t capacity = 2 * r->capacity + NS_BLOCK;
    coarse_sum *grown = realloc(r->elements, capacity * sizeof *grown);
    if (grown) {
        r->elements = grown;
        r->capacity = capacity;
    }
    r->out_of_memory |= !grown;
    return grown;
}

static double remainder_of(const ns_run *run, int shift, double x)
{
    double scaled = isfinite(x) ? scale(x, shift) : 0;
    int64_t sent = round_within(scaled, fixed_limit(run));
    /* Scaling may have flushed x to zero. */
    return sent || !isfinite(x) ? scale(scaled - (double)sent, -shift) : x;
}

/* The bits of fraction that make a coarse sum accurate: one at least, and mostly a few.
 *
 * The magnitudes of a sum's inputs add up to no less than least steps. A float's bits grow by
 * 1 << 52 each time that it doubles, so the difference gives the logarithm of the ratio. */
static int fraction_bits(const ns_run *run, double sum)
{
    double least = MAX(fabs(sum) - run->ranks / 2.0, fabs(sum) / 2);
    double enough = (double)accurate_steps(run);
    uint64_t from, to;
    memcpy(&from, &least, 8);
    memcpy(&to, &enough, 8);
    return (int)((to - from + (UINT64_C(1) << 52) - 1) >> 52);
}

/* There must be room for it. */
static void list(const ns_run *run, size_t position, int shift, int bits, double sum)
{
    ns_refinement *r = run->refinement;
    const void *value = (const char *)run->input + position * dtype_bytes(run->dtype);
    double scratch, x = run->dtype == NS_FLOAT32 ? *(const float *)value
                                                 : *load_doubles(run->dtype, value, 1, &scratch);
    coarse_sum e = {(uint32_t)position, (int16_t)shift, (int16_t)bits, sum,
                    remainder_of(run, shift, x)};
    r->nonzero += bits != 0;
    r->vanished |= !bits && e.remainder != 0;
    if (bits || e.remainder != 0)
        r->elements[r->count++] = e;
}

static int64_t sum_at(const ns_run *run, const uint32_t *words, size_t i)
{
    return run->format == NS_SINGLE ? (int32_t)words[i] : join_words(run, words + 2 * i);
}

void refine_list(const ns_run *run, int shift, size_t position, size_t count, const uint8_t *marks,
                 const uint32_t *words)
{
    if (!make_room(run->refinement, count))
        return;
    for (const uint8_t *m = marks; (m = memchr(m, 1, count - (size_t)(m - marks))); m++) {
        size_t i = (size_t)(m - marks);
        double sum = (double)sum_at(run, words, i);
        list(run, position + i, shift, sum != 0 ? fraction_bits(run, sum) : 0, sum);
    }
}

/* ---- Owners. An entry is a position above a count of bits. ---- */

enum { ENTRY_BITS = 64 };

void refine_note_zeros(const ns_run *run, size_t position, size_t count, const uint32_t *words)
{
    uint32_t *zeros = run->refinement->zeros;
    for (size_t i = 0; i < count; i++, position++)
        zeros[position / 32] |= (uint32_t)!sum_at(run, words, i) << position % 32;
}

void refine_announce(const ns_run *run, uint32_t *zeros, size_t words, uint32_t *entries)
{
    const ns_refinement *r = run->refinement;
    memcpy(zeros, r->zeros, 4 * words);
    for (uint32_t i = 0; i < r->count; i++)
        if (r->elements[i].bits)
            *entries++ = r->elements[i].position * ENTRY_BITS + (uint32_t)r->elements[i].bits;
}

static void learn(const ns_run *run, const uint16_t *codes, size_t position, int bits)
{
    uint16_t code = codes[position / NS_BLOCK] & (NS_NON_FINITE - 1);
    if (!is_kept(run, position) && make_room(run->refinement, 1))
        list(run, position, fixed_shift(run, code), bits, 0);
}

void refine_learn(const ns_run *run, const uint16_t *codes, const uint32_t *zeros, size_t words,
                  const uint32_t *entries, size_t count)
{
    uint64_t modes = enter_ieee();
    for (size_t i = 0; i < count; i++)
        learn(run, codes, entries[i] / ENTRY_BITS, entries[i] % ENTRY_BITS);
    for (size_t i = 0; i < words; i++)
        for (uint32_t left = zeros[i]; left; left &= left - 1)
            learn(run, codes, 32 * i + (size_t)__builtin_ctz(left), 0);
    leave_ieee(modes);
}

/* ---- The second sum ---- */

static int by_position(const void *a, const void *b)
{
    uint32_t first = ((const coarse_sum *)a)->position, second = ((const coarse_sum *)b)->position;
    return (first > second) - (first < second);
}

/* Results come to each rank in an order of its own. */
static void sort(ns_refinement *r)
{
    for (uint32_t i = 1; i < r->count; i++) {
        if (r->elements[i].position < r->elements[i - 1].position) {
            qsort(r->elements, r->count, sizeof *r->elements, by_position);
            return;
        }
    }
}

/* Packs unsigned values into the low 31 bits of words. A value is cut into as many lanes as it
 * takes, and each lane has spare bits above it for the carries of all ranks. */
typedef struct {
    uint32_t words;             /* begun so far */
    int used, spare;            /* bits of the last word, and of each lane */
} lanes;

/* Takes the next lane, for at most this many bits. Returns its width and gives its lowest bit. */
static int next_lane(lanes *l, int bits, int *offset)
{
    if (!l->words || l->used + l->spare >= 31) {
        l->words++;
        l->used = 0;
    }
    int width = MIN(bits, 31 - l->used - l->spare);
    *offset = l->used;
    l->used += width + l->spare;
    return width;
}

/* A remainder plus half a step is from 0 to 1, so it takes one bit more than its fraction. */
uint32_t refine_encode(const ns_run *run, uint32_t *words)
{
    uint64_t modes = enter_ieee();
    ns_refinement *r = run->refinement;
    lanes l = {.spare = headroom(run->ranks)};
    sort(r);
    for (uint32_t i = 0; i < r->count; i++) {
        const coarse_sum *e = &r->elements[i];
        if (!e->bits)
            continue;
        int bits = e->bits, offset;
        double steps = MIN(scale(e->remainder, e->shift), 0.5);
        uint64_t value = (uint64_t)(llrint(steps * power_of_two(bits)) + (INT64_C(1) << bits) / 2);
        for (int done = 0, width; done <= bits; done += width) {
            width = next_lane(&l, bits + 1 - done, &offset);
            uint32_t lane = (uint32_t)(value >> done) & ((UINT32_C(1) << width) - 1);
            words[l.words - 1] = (offset ? words[l.words - 1] : 0) | lane << offset;
        }
    }
    leave_ieee(modes);
    return l.words;
}

static void store(const ns_run *run, void *values, uint32_t position, double x)
{
    if (run->dtype == NS_FLOAT32)
        ((float *)values)[position] = (float)x;
    else
        store_doubles(run->dtype, &x, 1, (char *)values + position * dtype_bytes(run->dtype));
}

void refine_decode(const ns_run *run, const uint32_t *words)
{
    uint64_t modes = enter_ieee();
    const ns_refinement *r = run->refinement;
    lanes l = {.spare = headroom(run->ranks)};
    for (uint32_t i = 0; run->output && i < r->count; i++) {
        const coarse_sum *e = &r->elements[i];
        if (!e->bits)
            continue;
        int bits = e->bits, offset;
        int64_t fine = -run->ranks * ((INT64_C(1) << bits) / 2);
        for (int done = 0, width; done <= bits; done += width) {
            width = next_lane(&l, bits + 1 - done, &offset);
            uint32_t mask = (UINT32_C(1) << (width + l.spare)) - 1;
            fine += (int64_t)(words[l.words - 1] >> offset & mask) << done;
        }
        double steps = (e->sum + (double)fine * power_of_two(-bits)) / run->divisor;
        if (is_kept(run, e->position))
            store(run, run->output, e->position - (uint32_t)run->keep_from, scale(steps, -e->shift));
    }
    leave_ieee(modes);
}

void refine_vanished(const ns_run *run, void *values)
{
    uint64_t modes = enter_ieee();
    const ns_refinement *r = run->refinement;
    for (uint32_t i = 0; i < r->count; i++)
        if (!r->elements[i].bits)
            store(run, values, r->elements[i].position, r->elements[i].remainder);
    leave_ieee(modes);
}
