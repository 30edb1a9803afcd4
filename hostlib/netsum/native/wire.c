#include "wire.h"

/* An odd weight is invertible, so any change to a single word changes the check. */
void check_weights(uint32_t *weights, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        weights[i] = mix(i + 1) | 1;
}

uint32_t check_seal(const header *h)
{
    uint32_t sender = (uint32_t)h->ranks << 16 | h->reserved << 8 | h->level << 7 | h->source;
    return mix(mix(mix(check_name(h) ^ h->bitmap) ^ (h->aux + h->ack)) ^ sender);
}

/* The salts of a rack's first count ranks together. Each rank's own is a difference of two. */
static uint32_t salts_before(uint32_t name, uint32_t rack, uint32_t size, uint32_t count)
{
    return !count ? 0 : mix(name + (count == size ? rack : NS_MAX_RANKS * (rack + 1) + count));
}

uint32_t check_rack_salt(const header *h, uint32_t rack, uint32_t size)
{
    uint32_t name = check_name(h), salt = 0;
    for (uint32_t ranks = h->bitmap; ranks; ranks &= ranks - 1) {
        uint32_t rank = (uint32_t)__builtin_ctz(ranks);
        salt += salts_before(name, rack, size, rank + 1) - salts_before(name, rack, size, rank);
    }
    return salt;
}

VECTOR uint32_t words_write(const uint32_t *restrict words, const uint32_t *restrict weights,
                            uint32_t count, uint8_t *restrict out)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t word = __builtin_bswap32(words[i]);
        memcpy(out + 4 * i, &word, 4);
        sum += words[i] * weights[i];
    }
    return sum;
}

VECTOR uint32_t words_read(const uint8_t *restrict in, const uint32_t *restrict weights,
                           uint32_t count, uint32_t *restrict words)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, in + 4 * i, 4);
        words[i] = __builtin_bswap32(word);
        sum += words[i] * weights[i];
    }
    return sum;
}
