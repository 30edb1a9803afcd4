/* Sums of floats, in block fixed point. docs/numbers.md gives the scheme and its bounds.
 *
 * A segment's life is its codes, its blocks, and the refinement of what came out coarse. Elements
 * that summed to 0 and left a remainder then live it again, alone, in blocks scaled to suit them.
 * Each pass's values are smaller than the last one's step, so a float's range bounds the passes. */
#include "../codec/wire.h"
#include "budget.h"
#include "codes.h"
#include "methods.h"
#include "non_finite.h"
#include "owners.h"
#include "rounds.h"
#include "segment.h"
#include "tensor.h"

/* With fewer, refinement costs too little for mean_code to be worth its time. */
enum { MANY_RANKS = 8 };
/* Bytes: about what 10 Gbit/s carry in a round trip. */
enum { WORTH_A_ROUND_TRIP = 64 << 10 };
/* It is above any sum of magnitudes, and NS_MAX_RANKS of it do not wrap. */
#define NON_FINITE_RANK (1u << 26)

static double bound_of(const ns_call *call)
{
    return call->complete ? 0 : call->plan->loss_bound;
}

static int format_of(const ns_call *call)
{
    return bound_of(call) ? call->plan->bounded_format : call->plan->format;
}

/* ---- Codes ---- */

static bool is_by_mean(const ns_queue *q, const ns_call *call)
{
    uint32_t ranks = q->config.ranks;
    return format_of(call) == NS_SINGLE && MANY_RANKS <= ranks && ranks <= NS_MAX_RANKS;
}

/* A rank's magnitude beside the largest. None counts as more than 2^20 times smaller, which leaves
 * room for its rounding. */
static uint32_t magnitude(uint16_t code, int largest)
{
    return (1u << 20) >> MIN(largest - (code & MAGNITUDE), 20);
}

/* A code that bounds the mean of the ranks' magnitudes, which is enough to keep a sum in range.
 * One rank often dwarfs the others in a block, and their unused headroom then gives a finer step. */
static int mean_code(uint32_t magnitudes, uint32_t ranks, int largest)
{
    int spare = 20 + headroom((int)ranks) - (32 - __builtin_clz(magnitudes));
    return largest ? largest - MAX(spare, 0) : 0;
}

/* rows has each rank's codes. */
static void agree(const ns_queue *q, const ns_call *call, const char *rows, size_t stride,
                  uint64_t blocks, uint16_t *codes)
{
    uint32_t ranks = q->config.ranks;
    bool by_mean = is_by_mean(q, call);
    for (uint64_t block = 0; block < blocks; block++) {
        int code = largest_code(q, rows, stride, block);
        int largest = code & MAGNITUDE, flag = code & NS_NON_FINITE;
        uint32_t magnitudes = 0;
        for (uint32_t row = 0; by_mean && row < ranks; row++)
            magnitudes += magnitude(code_at(rows, stride, row, block), largest);
        codes[block] = (uint16_t)(flag | (by_mean ? mean_code(magnitudes, ranks, largest) : largest));
    }
}

static size_t write_codes(ns_queue *q, ns_call *call, void *out)
{
    if (out) {
        segment *s = segment_new(q, call, 0, FIRST_SEGMENT);
        segment_read(q, s);
        ns_block_codes(call->plan->type.dtype, s->values, s->count, out);
        segment_free(q, s);
    }
    return 2 * blocks_in(MIN(call->plan->length, FIRST_SEGMENT));
}

static void read_codes(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    uint64_t blocks = write_codes(q, call, NULL) / 2;
    agree(q, call, rows, stride, blocks, call->scales);
}

/* ---- Blocks ---- */

/* Blocks that never travel still need the same bytes on every rank, and -0.0 is not 0.0. */
static void clear(const segment *s, uint64_t block)
{
    const ns_run *run = &s->run;
    size_t each = dtype_bytes(run->dtype);
    uint64_t from = MAX(block * NS_BLOCK, run->keep_from);
    uint64_t to = MIN((block + 1) * NS_BLOCK, run->keep_to);
    if (from < to)
        memset((char *)run->output + (from - run->keep_from) * each, 0, (to - from) * each);
}

static uint32_t *seed_blocks(ns_queue *q, segment *s, const uint32_t *blocks, uint64_t count)
{
    const ns_call *call = s->call;
    uint32_t *seeds = segment_allocate(q, s, 4 * count);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t at = s->first / NS_BLOCK + blocks[i], bytes = NS_BLOCK * call->plan->type.bytes;
        seeds[i] = call->seed + (uint32_t)at;
        if (call->seeds) {
            uint64_t array = tensor_array_at(&call->input, at * bytes);
            seeds[i] += call->seeds[array] - (uint32_t)(call->input.spans[array].first / bytes);
        }
    }
    return seeds;
}

/* Describes the run of the segment's blocks, or in a later pass of its remainders. */
static void lay_out(ns_queue *q, segment *s)
{
    const ns_call *call = s->call;
    uint32_t *blocks = segment_allocate(q, s, 6 * blocks_in(s->count));
    uint16_t *codes = (uint16_t *)(blocks + blocks_in(s->count));
    ns_run *run = &s->run;
    *run = (ns_run){.format = format_of(call), .layer = call->layer, .input = s->remainders,
                    .output = s->remainders, .keep_to = s->count, .dtype = call->plan->type.dtype,
                    .ranks = (int32_t)q->config.ranks, .divisor = call->plan->divisor,
                    .blocks = blocks, .codes = codes};
    if (!s->remainders) {
        segment_place_result(q, s);
        segment_route(s, run, 1);
        run->input = s->values;
        run->output = s->result;
        run->keep_from = s->keep_from;
        run->keep_to = s->keep_to;
    }
    uint64_t listed = 0;
    for (uint64_t block = 0; block < blocks_in(s->count); block++) {
        if (!(s->codes[block] & MAGNITUDE)) {
            clear(s, block);
            continue;
        }
        blocks[listed] = (uint32_t)block;
        codes[listed++] = s->codes[block] & MAGNITUDE;
        run->length += block_length(s, block);
    }
    s->refinement = (ns_refinement){.elements = s->refinement.elements,
                                    .capacity = s->refinement.capacity};
    if (bound_of(call))
        budget_grant(q, run, bound_of(call));
    if (run->format == NS_HALF)
        run->seeds = seed_blocks(q, s, blocks, listed);
    else if (!bound_of(call) && !call->plan->unrefined)
        run->refinement = &s->refinement;
    size_t bitmap = blocks_in(s->count) * NS_BLOCK / 8;
    if (run->refinement && run->route && run->output)
        s->refinement.zeros = memset(segment_allocate(q, s, bitmap), 0, bitmap);
}

static resume_fn on_blocks;

static void send_blocks(ns_queue *q, segment *s)
{
    non_finite_count(q, s);
    lay_out(q, s);
    rounds_add(q, &q->data, &s->run, s, on_blocks);
}

static void on_codes(ns_queue *q, segment *s, void *rows)
{
    uint64_t blocks = blocks_in(s->count);
    s->codes = segment_allocate(q, s, 2 * blocks);
    agree(q, s->call, rows, 2 * blocks, blocks, s->codes);
    send_blocks(q, s);
}

static void on_largest_codes(ns_queue *q, segment *s, void *result)
{
    const uint32_t *words = result;
    uint64_t blocks = blocks_in(s->count);
    for (uint64_t i = 0; i < blocks; i++)
        s->codes[i] = (uint16_t)(words[i] | (words[blocks + i] & NS_NON_FINITE));
    send_blocks(q, s);
}

/* Each word is a sum of magnitudes, less NON_FINITE_RANK for each rank with an Inf or a NaN. */
static void on_magnitudes(ns_queue *q, segment *s, void *result)
{
    const int32_t *words = result;
    for (uint64_t i = 0; i < blocks_in(s->count); i++) {
        uint32_t magnitudes = (uint32_t)words[i] % NON_FINITE_RANK;
        int code = mean_code(magnitudes, q->config.ranks, s->codes[i]);
        s->codes[i] = (uint16_t)(code | (words[i] < 0 ? NS_NON_FINITE : 0));
    }
    send_blocks(q, s);
}

static void exchange_magnitudes(ns_queue *q, segment *s, void *result)
{
    const uint32_t *largest = result;
    uint64_t blocks = blocks_in(s->count);
    uint32_t *words = rounds_exchange(q, s, 4 * blocks, on_magnitudes);
    for (uint64_t i = 0; i < blocks; i++) {
        uint16_t mine = s->codes[i];
        s->codes[i] = (uint16_t)largest[i];
        words[i] = magnitude(mine, s->codes[i]) - (mine & NS_NON_FINITE ? NON_FINITE_RANK : 0);
    }
}

/* Gathering takes two bytes of each rank for a block. The switch finds the same code with eight in
 * all, but in a run of its own, and for a mean in one more round. */
static bool gathers_codes(const ns_queue *q, const ns_call *call)
{
    int64_t saved = (2 * (int64_t)q->config.ranks - 8) * (int64_t)blocks_in(call->plan->length);
    return q->config.ranks <= NS_MAX_RANKS && saved < WORTH_A_ROUND_TRIP;
}

static void exchange_codes(ns_queue *q, segment *s, const void *values)
{
    int dtype = s->call->plan->type.dtype;
    uint64_t blocks = blocks_in(s->count);
    if (gathers_codes(q, s->call)) {
        uint16_t *rows = rounds_exchange(q, s, 2 * blocks * q->config.ranks, on_codes);
        ns_block_codes(dtype, values, s->count, rows + q->config.rank * blocks);
        return;
    }
    uint32_t *words = segment_allocate(q, s, 8 * blocks);
    s->codes = segment_allocate(q, s, 2 * blocks);
    ns_block_codes(dtype, values, s->count, s->codes);
    for (uint64_t i = 0; i < blocks; i++) {
        words[i] = s->codes[i] & MAGNITUDE;
        words[blocks + i] = s->codes[i];
    }
    bool by_mean = is_by_mean(q, s->call);
    ns_run run = rounds_raw(s->call, words, (by_mean ? 4 : 8) * blocks);
    run.op = OP_MAX32;
    rounds_add(q, &q->ahead, &run, s, by_mean ? exchange_magnitudes : on_largest_codes);
}

/* ---- Refinement ---- */

/* The sums of a later pass go where the earlier ones left +0.0. */
static void merge_remainders(const segment *s)
{
    size_t each = s->call->plan->type.bytes;
    const uint8_t *sums = (const uint8_t *)s->remainders + s->keep_from * each;
    for (size_t i = 0, size = (s->keep_to - s->keep_from) * each; i < size; i++)
        ((uint8_t *)s->result)[i] |= sums[i];
}

static void end_pass(ns_queue *q, segment *s, bool vanished)
{
    size_t size = s->count * s->call->plan->type.bytes;
    if (s->remainders)
        merge_remainders(s);
    if (vanished) {
        s->remainders = s->remainders ? s->remainders : segment_allocate(q, s, size);
        refine_vanished(&s->run, memset(s->remainders, 0, size));
        exchange_codes(q, s, s->remainders);
        return;
    }
    non_finite_restore(s);
    segment_finish(q, s);
}

static void on_refined(ns_queue *q, segment *s, void *result)
{
    const uint32_t *words = result;
    refine_decode(&s->run, words);
    end_pass(q, s, words[s->words]);
}

/* A sum of 0 is usually exact, so those elements are left out, and the last word counts the ranks
 * for which one was not. */
static void refine(ns_queue *q, segment *s, void *unused)
{
    const ns_refinement *r = &s->refinement;
    (void)unused;
    if (r->out_of_memory)
        longjmp(q->no_memory, 1);
    if (!r->nonzero && !r->any_zero) {
        end_pass(q, s, false);
        return;
    }
    uint32_t *mine = segment_allocate(q, s, 4 * (REFINE_WORDS * (size_t)r->nonzero + 1));
    s->words = refine_encode(&s->run, mine);
    mine[s->words] = (uint32_t)r->vanished;
    memcpy(rounds_exchange(q, s, 4 * (s->words + 1), on_refined), mine, 4 * (s->words + 1));
}

static void on_blocks(ns_queue *q, segment *s, void *result)
{
    if (s->run.route && s->run.refinement)
        owners_announce(q, s, refine);
    else
        refine(q, s, result);
}

/* ---- The method ---- */

static uint64_t begin(ns_queue *q, ns_call *call)
{
    uint64_t each = MAX(4, call->plan->type.bytes);
    segment *s = segment_next(q, call, call->begun ? ROUND_BYTES / each : FIRST_SEGMENT);
    segment_read(q, s);
    if (s->first) {
        exchange_codes(q, s, s->values);
    } else {
        s->codes = call->scales;
        send_blocks(q, s);
    }
    return s->count * each;
}

/* Whether the sums need no refinement. Only a sum of 0 depends on each rank's own input for that. */
static bool is_accurate(ns_queue *q, segment *s, const char *rows, size_t stride,
                        const uint32_t *sums)
{
    const ns_refinement *r = &s->refinement;
    ns_run scan = s->run;
    scan.output = NULL;
    for (uint32_t rank = 0; rank < (r->any_zero ? q->config.ranks : 1); rank++) {
        scan.input = rows + rank * stride;
        ns_decode(&scan, 0, 2 * (uint32_t)s->count, sums);
    }
    if (r->out_of_memory)
        longjmp(q->no_memory, 1);
    return !r->nonzero && !r->vanished;
}

/* Does here what the switch would, so the bytes are the same by either way. */
static bool add_rows(ns_queue *q, segment *s, const char *rows, size_t stride)
{
    uint32_t words = 2 * (uint32_t)s->count, *sums = segment_allocate(q, s, 8 * words);
    uint32_t *theirs = sums + words;
    lay_out(q, s);
    for (uint32_t rank = 0; rank < q->config.ranks; rank++) {
        s->run.input = rows + rank * stride;
        ns_encode(&s->run, 0, words, rank ? theirs : sums);
        for (uint32_t i = 0; rank && i < words; i++)
            sums[i] += theirs[i];
    }
    if (!is_accurate(q, s, rows, stride, sums))
        return false;
    s->run.refinement = NULL;
    ns_decode(&s->run, 0, words, sums);
    return true;
}

static bool finish(ns_queue *q, ns_call *call, const char *rows, size_t stride)
{
    segment *s = segment_new(q, call, 0, FIRST_SEGMENT);
    uint64_t blocks = blocks_in(s->count);
    uint16_t *codes = segment_allocate(q, s, 2 * blocks * q->config.ranks);
    for (uint32_t rank = 0; rank < q->config.ranks; rank++)
        ns_block_codes(call->plan->type.dtype, rows + rank * stride, s->count, codes + rank * blocks);
    read_codes(q, call, (const char *)codes, 2 * blocks);
    s->codes = call->scales;
    bool done = format_of(call) == NS_DOUBLE && !bound_of(call);
    for (uint64_t block = 0; block < blocks; block++)
        done &= !(s->codes[block] & NS_NON_FINITE);
    if (done && add_rows(q, s, rows, stride)) {
        segment_finish(q, s);
        return true;
    }
    segment_free(q, s);
    return false;
}

const method blocks_method = {finish, write_codes, read_codes, begin};
