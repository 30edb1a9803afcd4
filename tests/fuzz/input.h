/* What the C targets share: a reader of the fuzzer's bytes, and a way to fail. */
#ifndef INPUT_H
#define INPUT_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                         \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                               \
        }                                                                          \
    } while (0)

typedef struct {
    const uint8_t *at;
    size_t left;
} input;

/* A big-endian number of this many bytes. Past the end there are zeros. */
static inline uint32_t take(input *in, int bytes)
{
    uint32_t value = 0;
    while (bytes--)
        value = value << 8 | (in->left ? (in->left--, *in->at++) : 0);
    return value;
}

/* An allocation of exactly this size, so that the sanitizer sees any access beyond it. */
static inline uint8_t *take_block(input *in, size_t size)
{
    uint8_t *block = calloc(size, 1);
    size_t given = size < in->left ? size : in->left;
    memcpy(block, in->at, given);
    in->at += given;
    in->left -= given;
    return block;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
