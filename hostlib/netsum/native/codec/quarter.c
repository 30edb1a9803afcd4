/* The quarter format: rotated blocks, rounded into lanes that the switch adds four at a time.
 * docs/numbers.md gives the scheme and its error. */
#include <float.h>
#include <math.h>

#include "floats.h"
#include "rotation.h"

enum { INFINITE_BITS = 0x7f800000, SCALE = NS_NON_FINITE - 1 };

/* ---- Lanes ---- */

INLINE int lane_bits(int ranks)
{
    return ranks <= NS_QUARTER_RANKS ? 8 : 16;
}

/* The most that one rank may put in a lane. */
INLINE int lane_limit(int ranks)
{
    return ((1 << (lane_bits(ranks) - 1)) - 1) / ranks;
}

INLINE uint32_t block_words(int ranks)
{
    return NS_BLOCK * (uint32_t)lane_bits(ranks) / 32;
}

uint32_t ns_quarter_block_words(int ranks)
{
    return block_words(ranks);
}

/* A word is the sum of its signed lanes, each shifted to its place, so their borrows add up too. */
INLINE void pack(const int32_t *lanes, int bits, uint32_t *words)
{
    int count = NS_BLOCK * bits / 32;
    for (int i = 0; i < count; i++) {
        uint32_t word = 0;
        for (int lane = 0; lane < 32 / bits; lane++)
            word += (uint32_t)lanes[lane * count + i] << lane * bits;
        words[i] = word;
    }
}

/* Adding half of its range to each lane repays every borrow. */
INLINE void unpack(const uint32_t *words, int bits, int32_t *lanes)
{
    int count = NS_BLOCK * bits / 32, half = 1 << (bits - 1);
    for (int i = 0; i < count; i++) {
        uint32_t word = words[i] + (bits == 8 ? 0x80808080 : 0x80008000);
        for (int lane = 0; lane < 32 / bits; lane++)
            lanes[lane * count + i] = (int32_t)(word >> lane * bits & (2u * half - 1)) - half;
    }
}

/* ---- Scales. A code is a float with 9 bits of exponent and 6 of fraction, and no sign. ---- */

enum { DROPPED_BITS = 52 - 6, CODE_OFFSET = (1023 - 160) << 6 };

static inline uint16_t code_above(double range)
{
    uint64_t bits;
    memcpy(&bits, &range, 8);
    return (uint16_t)(((bits - 1) >> DROPPED_BITS) + 1 - CODE_OFFSET);
}

static inline double range_of(uint16_t code)
{
    uint64_t bits = (uint64_t)((code & SCALE) + CODE_OFFSET) << DROPPED_BITS;
    double range;
    memcpy(&range, &bits, 8);
    return range;
}

/* A power of two that brings a magnitude near enough to 1 for a rotation to stay in range. */
static inline float normaliser(double magnitude)
{
    if (0x1p-40 < magnitude && magnitude < 0x1p40)
        return 1;
    float held = (float)MIN(MAX(magnitude, 0x1p-100), 0x1p100);
    return 1 / bits_float(float_bits(held) & INFINITE_BITS);
}

/* With feedback, a range stops at so many times the root mean square. What is clipped is sent later,
 * and the fewer the levels, the more a finer step is worth. */
static inline float clip_of(int ranks)
{
    return 1.2f + 0.45f * (float)(32 - __builtin_clz((uint32_t)lane_limit(ranks)));
}

/* ---- What all ranks draw alike ---- */

static inline uint32_t key_of(const ns_quarter *c, uint64_t at)
{
    return mix(mix(c->seed) + (uint32_t)((c->first + at) / NS_BLOCK) * 0x9e3779b9u);
}

/* Multiplies by the factor, and by the block's random signs. */
INLINE void flip(block *b, uint32_t key, float factor)
{
    typedef uint32_t words __attribute__((vector_size(sizeof(floats))));
    words signs;
    for (uint32_t i = 0; i < VECTOR_FLOATS; i++)
        signs[i] = mix(key - 1 - i);
    for (int i = 0; i < BLOCK_VECTORS; i++, signs <<= 1)
        b->vectors[i] = (floats)((words)(b->vectors[i] * factor) ^ (signs & 0x80000000));
}

enum { DRAWS = 1 << 16 };

/* Each rank's dither is uniform over one step, so its rounding is unbiased. It is also 1/ranks of a
 * step from the next rank's, so that their errors tend to cancel. */
INLINE void add_dither(block *b, uint32_t key, int rank, int ranks)
{
    uint32_t turn = (uint32_t)(rank * DRAWS / ranks);
    for (uint32_t i = 0; i < NS_BLOCK / 2; i++) {
        uint32_t bits = mix(key + i);
        for (uint32_t half = 0; half < 2; half++) {
            int32_t drawn = (int32_t)(((bits >> 16 * half) + turn) % DRAWS);
            b->at[half * NS_BLOCK / 2 + i] += ((float)drawn - (DRAWS - 1) / 2.0f) / DRAWS;
        }
    }
}

/* ---- Blocks ---- */

INLINE void multiply(block *b, float factor)
{
    for (int i = 0; i < BLOCK_VECTORS; i++)
        b->vectors[i] *= factor;
}

INLINE uint32_t largest_bits(const block *b)
{
    uint32_t largest = 0;
    for (int i = 0; i < NS_BLOCK; i++)
        largest = MAX(largest, float_bits(b->at[i]) & 0x7fffffff);
    return largest;
}

INLINE double root_mean_square(const block *b)
{
    floats sums[4] = {0};
    for (int i = 0; i < BLOCK_VECTORS; i += 4)
        for (int j = 0; j < 4; j++)
            sums[j] += b->vectors[i + j] * b->vectors[i + j];
    floats sum = sums[0] + sums[1] + (sums[2] + sums[3]);
    butterflies_within(&sum);
    return sqrt(sum[0] / NS_BLOCK);
}

static inline float saturate(float x)
{
    return isinf(x) ? copysignf(FLT_MAX, x) : x;
}

/* An Inf or a NaN counts as zero, and a sum that only overflowed as the largest float. */
static uint16_t make_finite(const float *x, const float *feedback, size_t count, block *b)
{
    uint16_t flag = 0;
    for (size_t i = 0; i < count; i++) {
        bool finite = isfinite(x[i]) && (!feedback || isfinite(feedback[i]));
        b->at[i] = finite ? saturate(b->at[i]) : 0;
        flag |= finite ? 0 : NS_NON_FINITE;
    }
    return flag;
}

typedef struct {
    float largest;
    uint16_t flag;
    bool idle;                  /* the values are all zero, so the block holds only feedback */
} loaded;

/* The values plus the feedback, from element at on, and zeros after the last. */
INLINE loaded load(const ns_quarter *c, const void *values, const float *feedback, uint64_t at,
                   block *b)
{
    size_t count = MIN(NS_BLOCK, c->count - at), each = dtype_bytes(c->dtype);
    float scratch[NS_BLOCK];
    prefetch_after((const char *)values + at * each, NS_BLOCK * each);
    const float *x = as_floats(c->dtype, (const char *)values + at * each, count, scratch);
    uint32_t any_bits = 0;
    if (feedback) {
        prefetch_after(feedback += at, sizeof *b);
        for (size_t i = 0; i < count; i++) {
            any_bits |= float_bits(x[i]);
            b->at[i] = x[i] + feedback[i];
        }
    } else {
        store_floats(NS_FLOAT32, x, count, b->at);
    }
    if (count < NS_BLOCK)
        memset(b->at + count, 0, 4 * (NS_BLOCK - count));
    uint32_t largest = largest_bits(b);
    if (largest < INFINITE_BITS)
        return (loaded){bits_float(largest), 0, feedback && !(any_bits << 1)};
    uint16_t flag = make_finite(x, feedback, count, b);
    return (loaded){bits_float(largest_bits(b)), flag, false};
}

VECTOR static void find_scales(const ns_quarter *c, const void *values, const float *feedback,
                               uint16_t *codes)
{
    for (uint64_t at = 0; at < c->count; at += NS_BLOCK, codes++) {
        block b;
        loaded x = load(c, values, feedback, at, &b);
        *codes = x.flag;
        if (!x.largest)
            continue;
        float normal = normaliser(x.largest);
        flip(&b, key_of(c, at), normal);
        hadamard(&b);
        double range = bits_float(largest_bits(&b));
        double clipped = feedback ? clip_of(c->ranks) * root_mean_square(&b) : range;
        *codes |= code_above(MIN(range, clipped) / normal);
    }
}

/* Takes a rotated block, counted in steps, back to its elements. */
INLINE void rotate_back(block *b, uint32_t key, double step)
{
    float normal = normaliser(step);
    hadamard(b);
    flip(b, key, (float)(step * normal / NS_BLOCK));
    if (normal != 1)
        multiply(b, 1 / normal);
}

/* Rounds a rotated block, counted in steps, and leaves in it what the lanes lack. */
INLINE void round_to_lanes(block *b, int32_t limit, int32_t *lanes)
{
    const float whole = 0x1.8p23f; /* beside it, a float's last place is 1 */
    for (int i = 0; i < NS_BLOCK; i++) {
        int32_t nearest = (int32_t)(float_bits(b->at[i] + whole) - float_bits(whole));
        nearest = MIN(nearest, limit);
        lanes[i] = MAX(nearest, -limit);
        b->at[i] -= (float)lanes[i];
    }
}

/* A block whose input has stopped drops its feedback once that has halved REPAID times. Otherwise a
 * row of an embedding would travel for 40 more steps, until its feedback underflowed. The count is
 * kept in the last bits of the block's first element, which hold only rounding error, so that it is
 * saved with the feedback, and survives scaling by a power of two. */
enum { REPAID = 16, HALVINGS = 2 * REPAID - 1 };

static inline bool has_spare_bits(float x)
{
    return fabsf(x) > 0x1p-100f;
}

static inline uint32_t halvings_of(float first, double before, double after)
{
    uint32_t count = has_spare_bits(first) ? float_bits(first) & HALVINGS : 0;
    while (count < REPAID && (after *= 2) <= before)
        count++;
    return count;
}

static inline float with_halvings(float first, uint32_t count)
{
    return has_spare_bits(first) ? bits_float((float_bits(first) & ~HALVINGS) | count) : first;
}

VECTOR static void encode_blocks(const ns_quarter *c, const uint16_t *codes, const void *values,
                                 float *feedback, uint32_t *words)
{
    for (uint64_t at = 0; at < c->count; at += NS_BLOCK, codes++) {
        size_t count = MIN(NS_BLOCK, c->count - at);
        if (!(*codes & SCALE)) {
            if (feedback)
                memset(feedback + at, 0, 4 * count);
            continue;
        }
        block b;
        int32_t lanes[NS_BLOCK];
        uint32_t key = key_of(c, at);
        double step = range_of(*codes) / lane_limit(c->ranks);
        float normal = normaliser(step);
        bool idle = load(c, values, feedback, at, &b).idle;
        if (normal != 1)
            multiply(&b, normal);
        flip(&b, key, (float)(1 / (step * normal)));
        hadamard(&b);
        /* Feedback repays any bias, and dither would only fill it on ranks with little to send. */
        if (!feedback)
            add_dither(&b, key, c->rank, c->ranks);
        double owed = idle ? root_mean_square(&b) : 0;
        round_to_lanes(&b, lane_limit(c->ranks), lanes);
        if (lane_bits(c->ranks) == 8)
            pack(lanes, 8, words);
        else
            pack(lanes, 16, words);
        words += block_words(c->ranks);
        if (!feedback)
            continue;
        uint32_t halvings = idle ? halvings_of(feedback[at], owed, root_mean_square(&b)) : 0;
        if (halvings >= REPAID) {
            memset(feedback + at, 0, 4 * count);
            continue;
        }
        rotate_back(&b, key, step);
        for (size_t i = 0; normal < 1 && i < count; i++)
            b.at[i] = saturate(b.at[i]);
        store_floats(NS_FLOAT32, b.at, count, feedback + at);
        feedback[at] = with_halvings(b.at[0], halvings);
    }
}

INLINE void decode_block(const ns_quarter *c, uint16_t code, uint32_t key, const uint32_t *words,
                         block *b)
{
    int32_t lanes[NS_BLOCK];
    if (lane_bits(c->ranks) == 8)
        unpack(words, 8, lanes);
    else
        unpack(words, 16, lanes);
    for (int i = 0; i < NS_BLOCK; i++)
        b->at[i] = (float)lanes[i];
    rotate_back(b, key, range_of(code) / lane_limit(c->ranks) / c->divisor);
}

VECTOR static void decode_blocks(const ns_quarter *c, const uint16_t *codes, const uint32_t *words,
                                 uint64_t from, uint64_t to, char *out)
{
    size_t each = dtype_bytes(c->dtype);
    for (uint64_t at = 0; at < to; at += NS_BLOCK, codes++) {
        uint64_t first = MAX(at, from), stop = MIN(at + NS_BLOCK, to);
        if (first < stop && *codes & SCALE) {
            block b;
            prefetch_after(out + (first - from) * each, NS_BLOCK * each);
            decode_block(c, *codes, key_of(c, at), words, &b);
            store_floats(c->dtype, b.at + (first - at), stop - first, out + (first - from) * each);
        } else if (first < stop) {
            memset(out + (first - from) * each, 0, (stop - first) * each);
        }
        words += *codes & SCALE ? block_words(c->ranks) : 0;
    }
}

void ns_quarter_scales(const ns_quarter *c, const void *values, const float *feedback,
                       uint16_t *codes)
{
    uint64_t modes = enter_ieee();
    find_scales(c, values, feedback, codes);
    leave_ieee(modes);
}

void ns_quarter_encode(const ns_quarter *c, const uint16_t *codes, const void *values,
                       float *feedback, uint32_t *words)
{
    uint64_t modes = enter_ieee();
    encode_blocks(c, codes, values, feedback, words);
    leave_ieee(modes);
}

void ns_quarter_decode(const ns_quarter *c, const uint16_t *codes, const uint32_t *words,
                       uint64_t from, uint64_t to, void *out)
{
    uint64_t modes = enter_ieee();
    decode_blocks(c, codes, words, from, to, out);
    leave_ieee(modes);
}
