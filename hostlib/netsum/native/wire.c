#include "wire.h"

/* An odd weight is invertible, so any change to a single word changes the check. */
void check_weights(uint32_t *weights, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        weights[i] = mix(i + 1) | 1;
}

uint32_t check_seal(const header *h)
{
    return mix(mix(mix(check_name(h) ^ h->bitmap) ^ h->aux) ^ h->source);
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
