/* The end-to-end check, and the copying of words to and from wire order. */
#include "wire.h"

/* This many products of a weight and a word fit in 63 bits. */
enum { WORDS_A_REDUCTION = 496 };

/* Powers of the base. The check field itself has the power 0. */
void check_weights(uint32_t *weights, uint32_t count)
{
    int32_t weight = 1;
    for (uint32_t i = 0; i < count; i++) {
        weight = check_residue((int64_t)weight * CHECK_BASE);
        weights[i] = (uint32_t)weight;
    }
}

/* The two kinds differ in one bit, so their checks differ in all. */
uint32_t check_heartbeat(const header *h, uint32_t key)
{
    uint32_t sender = (uint32_t)h->global_rank << 16 | h->rack_aux << 8 | h->level << 7 | h->source;
    uint32_t named = mix(check_name(h, key) ^ h->bitmap);
    uint32_t check = mix(mix(named ^ (h->aux + h->seq_offset)) ^ sender);
    return h->kind == KIND_AVOID ? ~check : check;
}

/* The salts of a rack's first count ranks together. Each rank's own is a difference of two. */
static int64_t salts_before(uint32_t name, uint32_t rack, uint32_t size, uint32_t count)
{
    return !count ? 0 : mix(name + (count == size ? rack : NS_MAX_RANKS * (rack + 1) + count));
}

int64_t check_rack_salt(const header *h, uint32_t key, uint32_t rack, uint32_t size)
{
    uint32_t name = check_name(h, key);
    int64_t salt = 0;
    for (uint32_t ranks = h->bitmap; ranks; ranks &= ranks - 1) {
        uint32_t rank = (uint32_t)__builtin_ctz(ranks);
        salt += salts_before(name, rack, size, rank + 1) - salts_before(name, rack, size, rank);
    }
    return salt;
}

VECTOR int64_t words_weigh(const uint32_t *words, const uint32_t *weights, uint32_t count)
{
    int64_t sum = 0;
    for (size_t first = 0; first < count; first += WORDS_A_REDUCTION) {
        sum %= CHECK_PRIME;
        for (size_t i = first, stop = MIN(count, first + WORDS_A_REDUCTION); i < stop; i++)
            sum += (int64_t)(int32_t)words[i] * (int32_t)weights[i];
    }
    return sum;
}

VECTOR int64_t words_write(const uint32_t *restrict words, const uint32_t *restrict weights,
                           uint32_t count, uint8_t *restrict out)
{
    int64_t sum = 0;
    for (size_t first = 0; first < count; first += WORDS_A_REDUCTION) {
        sum %= CHECK_PRIME;
        for (size_t i = first, stop = MIN(count, first + WORDS_A_REDUCTION); i < stop; i++) {
            uint32_t word = __builtin_bswap32(words[i]);
            memcpy(out + 4 * i, &word, 4);
            sum += (int64_t)(int32_t)words[i] * (int32_t)weights[i];
        }
    }
    return sum;
}

VECTOR int64_t words_read(const uint8_t *restrict in, const uint32_t *restrict weights,
                          uint32_t count, uint32_t *restrict words)
{
    int64_t sum = 0;
    for (size_t first = 0; first < count; first += WORDS_A_REDUCTION) {
        sum %= CHECK_PRIME;
        for (size_t i = first, stop = MIN(count, first + WORDS_A_REDUCTION); i < stop; i++) {
            uint32_t word;
            memcpy(&word, in + 4 * i, 4);
            words[i] = word = __builtin_bswap32(word);
            sum += (int64_t)(int32_t)word * (int32_t)weights[i];
        }
    }
    return sum;
}
