/* Walks a run chunk by chunk, as the engine does. A call from Python costs more than a chunk. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef int encoder(const void *run, uint64_t chunk, uint32_t words, uint32_t *out);
typedef void decoder(const void *run, uint64_t chunk, uint32_t words, const uint32_t *in);

void encode_all(encoder *encode, const void *run, uint64_t chunks, uint32_t words, uint32_t *out)
{
    for (uint64_t chunk = 0; chunk < chunks; chunk++)
        encode(run, chunk, words, out + chunk * words);
}

void decode_all(decoder *decode, const void *run, uint64_t chunks, uint32_t words, uint32_t *in)
{
    for (uint64_t chunk = 0; chunk < chunks; chunk++)
        decode(run, chunk, words, in + chunk * words);
}

void copy_all(void *out, const void *in, size_t bytes)
{
    memcpy(out, in, bytes);
}
