/* The wire layout, as netsum_protocol.wire states it, and the end-to-end check. */
#ifndef WIRE_H
#define WIRE_H

#include "../netsum.h"

enum { VERSION = 1, HEADER_BYTES = 32, TARGET_ALL = 255, LANES = 64 };
enum {
    KIND_CONTRIBUTION = 1, KIND_PARTIAL = 2, KIND_RESULT = 3, KIND_PROBE = 4, KIND_RESEND = 5,
    KIND_ASK = 6, KIND_HEARTBEAT = 7, KIND_FLUSH = 9, KIND_HELD = 11, KIND_FETCH = 12,
    KIND_FENCE = 13, KIND_MAXIMUM = 14, KIND_AVOID = 15
};
enum {
    FLAG_REDUCED = 1, FLAG_EVICTED = 2, FLAG_URGENT = 4, FLAG_CONGESTED = 8,
    FLAG_OWNED = 64, FLAG_SOURCED = 128
};
enum { OP_SUM = 0, OP_MAX32 = 1, OP_MAX64 = 2 };
enum { STATE_RUNNING = 0, STATE_LEAVING = 1, STATE_PEER_LOST = 2, STATE_CORRUPT = 4,
       STATE_INTERRUPTED = 5, STATE_ENDED = 6 };

/* In host byte order. */
typedef struct {
    uint8_t version, kind, flags, layer;
    uint16_t group;
    uint8_t epoch, target;
    uint32_t seq, bitmap, check, aux;
    uint8_t source, op;
    uint16_t global_rank;
    uint8_t level, rack_aux;
    uint16_t seq_offset;
} header;

_Static_assert(sizeof(header) == HEADER_BYTES, "the struct is the wire layout");

/* Inline, so that a header stays in registers: a wide load of narrow stores would stall. */
#define HEADER_FIELDS(BYTE, SHORT, WORD) \
    BYTE(version) BYTE(kind) BYTE(flags) BYTE(layer) SHORT(group) BYTE(epoch) BYTE(target) \
    WORD(seq) WORD(bitmap) WORD(check) WORD(aux) BYTE(source) BYTE(op) SHORT(global_rank) \
    BYTE(level) BYTE(rack_aux) SHORT(seq_offset)

static inline header header_read(const uint8_t *packet)
{
    header h;
#define LOAD(field) memcpy(&h.field, packet + offsetof(header, field), sizeof h.field);
#define LOAD16(field) LOAD(field) h.field = __builtin_bswap16(h.field);
#define LOAD32(field) LOAD(field) h.field = __builtin_bswap32(h.field);
    HEADER_FIELDS(LOAD, LOAD16, LOAD32)
    return h;
}

static inline void header_write(header h, uint8_t *packet)
{
#define STORE(field) memcpy(packet + offsetof(header, field), &h.field, sizeof h.field);
#define STORE16(field) h.field = __builtin_bswap16(h.field); STORE(field)
#define STORE32(field) h.field = __builtin_bswap32(h.field); STORE(field)
    HEADER_FIELDS(STORE, STORE16, STORE32)
}

/* check = sum of weight * word, plus the salt, modulo a prime. Words and checks are signed, and no
 * sum of them wraps. Both terms add up over disjoint bitmaps, so the switch keeps a check right by
 * summing it. ../README.md says how the two constants are chosen. */
enum { CHECK_PRIME = 16777141, CHECK_BASE = 686 };

/* The residue nearest to zero. 256 of them add up to less than 2^31. */
static inline int32_t check_residue(int64_t x)
{
    int32_t r = (int32_t)(x % CHECK_PRIME);
    return r + CHECK_PRIME * ((r < -CHECK_PRIME / 2) - (r > CHECK_PRIME / 2));
}

static inline bool check_holds(uint32_t check, int64_t expected)
{
    return (expected - (int32_t)check) % CHECK_PRIME == 0;
}

void check_weights(uint32_t *weights, uint32_t count);

static inline uint32_t check_name(const header *h, uint32_t key)
{
    return mix(mix(h->seq ^ key) ^ ((uint32_t)h->group << 16 | (uint32_t)h->epoch << 8 | h->op));
}

static inline int64_t check_salt(const header *h, uint32_t key)
{
    uint32_t chunk = check_name(h, key);
    int64_t salt = 0;
    for (uint32_t ranks = h->bitmap; ranks; ranks &= ranks - 1)
        salt += mix(chunk + (uint32_t)__builtin_ctz(ranks));
    return salt;
}

/* The salt within a rack of size ranks. All of them together have the salt of member rack. */
int64_t check_rack_salt(const header *h, uint32_t key, uint32_t rack, uint32_t size);

/* The check of a heartbeat or an AVOID, which covers the fields that the switch leaves alone. */
uint32_t check_heartbeat(const header *h, uint32_t key);

/* Each returns the words' weighted sum, partly reduced. Two also copy between host and wire order. */
int64_t words_weigh(const uint32_t *words, const uint32_t *weights, uint32_t count);
int64_t words_write(const uint32_t *words, const uint32_t *weights, uint32_t count, uint8_t *out);
int64_t words_read(const uint8_t *in, const uint32_t *weights, uint32_t count, uint32_t *words);

#endif
