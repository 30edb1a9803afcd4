/* The codec's entry points, which cut a run into chunks. Blocks and chunks need not line up, so a
 * chunk is coded in pieces. */
#include "codec.h"

#include "refine.h"
#include "wire.h"

/* Bytes in a raw chunk, or elements in any other. A 64-bit value never spans two chunks. */
static uint64_t chunk_length(const ns_run *run, uint32_t words)
{
    words -= run->tally;
    switch (run->format) {
    case NS_RAW: return 4 * (run->op == OP_MAX64 ? words & ~1u : words);
    case NS_HALF: return 2 * words;
    case NS_SINGLE: return words;
    default: return words / 2;
    }
}

INLINE size_t words_for(const ns_run *run, uint64_t elements)
{
    return run->format == NS_HALF ? (elements + 1) / 2
         : run->format == NS_DOUBLE ? 2 * elements : elements;
}

uint64_t ns_chunks(const ns_run *run, uint32_t words)
{
    uint64_t length = chunk_length(run, words);
    return (run->length + length - 1) / length;
}

typedef struct {
    uint64_t first, stop;
} span;

static span chunk_span(const ns_run *run, uint64_t chunk, uint32_t words)
{
    uint64_t length = chunk_length(run, words);
    return (span){chunk * length, MIN((chunk + 1) * length, run->length)};
}

/* The root of a byte or an element. Any element of a block needs all of that block's bytes, so those
 * have the root of its first element, or of its last. */
static uint64_t root_at(const ns_run *run, uint64_t at, bool last)
{
    if (run->block_bytes)
        at = (uint64_t)run->blocks[at / run->block_bytes] * NS_BLOCK + (last ? NS_BLOCK - 1 : 0);
    else if (run->format != NS_RAW)
        at = (uint64_t)run->blocks[at / NS_BLOCK] * NS_BLOCK + at % NS_BLOCK;
    return (uint64_t)run->root + (run->share ? (run->origin + at) / run->share : 0);
}

uint64_t codec_root_count(const ns_run *run)
{
    return run->length ? root_at(run, run->length - 1, true) - root_at(run, 0, false) + 1 : 1;
}

int ns_chunk_root(const ns_run *run, uint64_t chunk, uint32_t words)
{
    if (run->route == NS_TO_ALL)
        return -1;
    span s = chunk_span(run, chunk, words);
    uint64_t root = root_at(run, s.first, false);
    return root == root_at(run, s.stop - 1, true) ? (int)root : -1;
}

/* The part of one block that a chunk holds. */
typedef struct {
    size_t count, position;
    uint16_t code;
} piece;

INLINE piece piece_at(const ns_run *run, uint64_t at, uint64_t stop)
{
    uint64_t listed = at / NS_BLOCK, offset = at % NS_BLOCK;
    return (piece){MIN(NS_BLOCK - offset, stop - at),
                   (size_t)run->blocks[listed] * NS_BLOCK + offset, run->codes[listed]};
}

uint32_t codec_chunk_size(const ns_run *run, uint64_t chunk, uint32_t words)
{
    span s = chunk_span(run, chunk, words);
    uint64_t total = 0;
    for (uint64_t at = s.first; run->format != NS_RAW && at < s.stop;) {
        piece p = piece_at(run, at, s.stop);
        total += p.count * p.code;
        at += p.count;
    }
    return (uint32_t)(16 * total / (s.stop - s.first));
}

/* The run is copied, so that the compiler knows that no store changes it, and works out the scales'
 * common terms once. A constant count unrolls a whole block's loops. */
VECTOR static void encode_span(const ns_run *original, span s, uint32_t *out)
{
    const ns_run run = *original;
    for (uint64_t at = s.first; at < s.stop;) {
        piece p = piece_at(&run, at, s.stop);
        const void *values = (const char *)run.input + p.position * dtype_bytes(run.dtype);
        uint32_t *words = out + words_for(&run, at - s.first);
        if (p.count == NS_BLOCK)
            fixed_encode(&run, p.code, at, values, NS_BLOCK, words);
        else
            fixed_encode(&run, p.code, at, values, p.count, words);
        at += p.count;
    }
}

INLINE void decode_piece(const ns_run *run, const ns_run *original, piece p, size_t count,
                         const uint32_t *words)
{
    if (run->refinement)
        refine_scan(run, original, p.code, p.position, count, words);
    fixed_decode(run, p.code, words, count,
                 (char *)run->output + (p.position - run->keep_from) * dtype_bytes(run->dtype));
}

/* For a piece of which the output holds only some, or none. */
VECTOR static void decode_edge(const ns_run *run, piece p, const uint32_t *words)
{
    size_t from = MAX(p.position, run->keep_from), to = MIN(p.position + p.count, run->keep_to);
    size_t kept = run->output && from < to ? to - from : 0, each = dtype_bytes(run->dtype);
    size_t skipped = run->route == NS_TO_OWNER ? from - p.position : 0;
    size_t scanned = run->route == NS_TO_OWNER ? kept : p.count;
    if (run->refinement && scanned)
        refine_scan(run, run, p.code, p.position + skipped, scanned, words + words_for(run, skipped));
    if (!kept)
        return;
    double values[NS_BLOCK];
    fixed_decode(run, p.code, words, p.count, values);
    memcpy((char *)run->output + (from - run->keep_from) * each,
           (char *)values + (from - p.position) * each, kept * each);
}

VECTOR static void decode_span(const ns_run *original, span s, const uint32_t *in)
{
    const ns_run run = *original;
    for (uint64_t at = s.first; at < s.stop;) {
        piece p = piece_at(&run, at, s.stop);
        const uint32_t *words = in + words_for(&run, at - s.first);
        if (!is_kept(&run, p.position) || !is_kept(&run, p.position + p.count - 1))
            decode_edge(original, p, words);
        else if (p.count == NS_BLOCK)
            decode_piece(&run, original, p, NS_BLOCK, words);
        else
            decode_piece(&run, original, p, p.count, words);
        at += p.count;
    }
}

int ns_encode(const ns_run *run, uint64_t chunk, uint32_t words, uint32_t *out)
{
    span s = chunk_span(run, chunk, words);
    if (run->format == NS_RAW) {
        uint64_t from = MAX(s.first, run->start), to = MIN(s.stop, run->stop);
        if (from >= to)
            return 0;
        if (to - from < 4 * (uint64_t)words)
            memset(out, 0, 4 * (size_t)words);
        memcpy((char *)out + (from - s.first), (const char *)run->input + (from - run->start),
               to - from);
        return 1;
    }
    uint64_t modes = enter_ieee();
    encode_span(run, s, out);
    leave_ieee(modes);
    size_t used = words_for(run, s.stop - s.first);
    memset(out + used, 0, 4 * (words - used));
    return 1;
}

void ns_decode(const ns_run *run, uint64_t chunk, uint32_t words, const uint32_t *in)
{
    if (!run->output && !run->refinement)
        return;
    span s = chunk_span(run, chunk, words);
    if (run->format == NS_RAW) {
        memcpy((char *)run->output + s.first, in, s.stop - s.first);
        return;
    }
    uint64_t modes = enter_ieee();
    decode_span(run, s, in);
    leave_ieee(modes);
}
