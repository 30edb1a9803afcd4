#include "wire.h"

static header swapped(header h)
{
    h.group = __builtin_bswap16(h.group);
    h.seq = __builtin_bswap32(h.seq);
    h.bitmap = __builtin_bswap32(h.bitmap);
    h.check = __builtin_bswap32(h.check);
    h.aux = __builtin_bswap32(h.aux);
    h.ranks = __builtin_bswap16(h.ranks);
    h.ack = __builtin_bswap16(h.ack);
    return h;
}

header header_read(const uint8_t *packet)
{
    header h;
    memcpy(&h, packet, sizeof h);
    return swapped(h);
}

void header_write(header h, uint8_t *packet)
{
    h = swapped(h);
    memcpy(packet, &h, sizeof h);
}

/* An odd weight is invertible, so any change to a single word changes the check. */
void check_weights(uint32_t *weights, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        weights[i] = mix(i + 1) | 1;
}

static uint32_t name(const header *h)
{
    return mix(mix(h->seq) ^ ((uint32_t)h->group << 16 | (uint32_t)h->epoch << 8 | h->op));
}

uint32_t check_salt(const header *h)
{
    uint32_t chunk = name(h), salt = 0;
    for (uint32_t ranks = h->bitmap; ranks; ranks &= ranks - 1)
        salt += mix(chunk + (uint32_t)__builtin_ctz(ranks));
    return salt;
}

uint32_t check_seal(const header *h)
{
    return mix(mix(mix(name(h) ^ h->bitmap) ^ h->aux) ^ h->source);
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
