/* One engine, on a star, as a server or in a rack, and a script of calls and packets.
 *
 * The harness computes the checks, so most packets get past them. A run is freed the moment that the
 * API allows, so the sanitizer sees any later use. */
#include "codec/floats.h"
#include "engine/baselines/servers.h"
#include "engine/packets.h"
#include "input.h"

enum { GROUP = 5, EPOCH = 9, RUNS = 4, MOST_WORDS = 17, MOST_POLLS = 4096 };

typedef struct {
    input in;
    ns_engine *e;
    uint64_t now;
    ns_run *runs[RUNS];
    header sent;        /* the latest packet out */
} script;

static ns_config choose_config(input *in)
{
    ns_config c = {.group = GROUP, .epoch = EPOCH};
    uint32_t shape = take(in, 1), options = take(in, 1), racks = 1 + shape % 4;
    c.ranks = shape & 4 ? 32 * racks : 1 + take(in, 1) % 8;
    c.servers = racks == 1 ? shape >> 3 & 3 : 0;
    c.rank = take(in, 1) % (c.ranks + c.servers);
    for (uint32_t rank = 0; rank < c.ranks; rank++)
        c.racks[rank] = (uint8_t)(rank % racks);
    c.words = (uint32_t[]){2, 3, 8, MOST_WORDS}[options & 3];
    c.window = c.ring = 1u << take(in, 1) % 7;
    c.fixed_window = options & 4;
    c.reminder = options & 8 ? MS : 0;
    c.granularity = options & 16 ? 5000 : 0;
    c.first_seq = options & 32 ? UINT32_MAX - 2 : 0;
    return c;
}

static void free_run(ns_run **run)
{
    free((void *)(*run)->input);
    free((*run)->output);
    free((void *)(*run)->blocks);
    free((void *)(*run)->codes);
    free((void *)(*run)->seeds);
    free(*run);
    *run = NULL;
}

static void *fill_input(script *s, size_t bytes)
{
    return memset(malloc(bytes), (int)take(&s->in, 1), bytes);
}

/* A block's code is agreed with a peer, whose values may be anything. As in calls/blocks.c, it is never 0
 * and has no flag. */
static size_t fill_fixed_point(script *s, ns_run *run)
{
    run->dtype = run->format == NS_DOUBLE ? NS_FLOAT64 : (int32_t)take(&s->in, 1) % 3;
    run->ranks = (int32_t)s->e->config.ranks;
    run->divisor = take(&s->in, 1) & 1 ? run->ranks : 1;
    size_t bytes = run->length * dtype_bytes(run->dtype);
    size_t count = (run->length + NS_BLOCK - 1) / NS_BLOCK;
    uint32_t *blocks = calloc(count, sizeof *blocks);
    uint16_t *codes = calloc(count, sizeof *codes), theirs, least;
    run->input = fill_input(s, bytes);
    ns_block_codes(run->dtype, run->input, run->length, codes);
    ns_block_codes(run->dtype, &(uint64_t){1}, 1, &least);
    for (size_t i = 0; i < count; i++) {
        uint64_t value = take(&s->in, 2) * UINT64_C(0x0001000100010001);
        ns_block_codes(run->dtype, &value, 1, &theirs);
        codes[i] = MAX(least, MAX(codes[i] & ~NS_NON_FINITE, theirs & ~NS_NON_FINITE));
        blocks[i] = (uint32_t)i;
    }
    run->blocks = blocks;
    run->codes = codes;
    run->seeds = calloc(count, sizeof *run->seeds);
    return bytes;
}

static void submit(script *s)
{
    uint32_t options = take(&s->in, 1), where = take(&s->in, 1);
    ns_run **place = &s->runs[where % RUNS];
    if (*place || is_server(s->e))
        return;
    ns_run *run = *place = calloc(1, sizeof *run);
    run->format = options & 3;
    run->route = (where >> 2 & 3) % 3;
    run->root = where >> 4 & 3;
    run->share = 50 * (where >> 6);
    run->layer = options >> 2 & 1;
    run->pool = where % 8;
    uint32_t tally = (s->e->config.ranks + 31) / 32;
    run->tally = options >> 4 & 3 && 4 * tally <= s->e->config.words ? tally : 0;
    run->allowance = 4 * (options >> 4 & 3);
    size_t bytes = run->length = take(&s->in, 2) % 600;
    if (run->format == NS_RAW) {
        run->op = (options >> 6) % 3;
        run->stop = take(&s->in, 1) & 1 ? run->length : 0;
        run->input = fill_input(s, bytes);
    } else {
        bytes = fill_fixed_point(s, run);
    }
    run->output = malloc(bytes);
    ns_engine_submit(s->e, run);
}

static bool is_heartbeat(const header *h)
{
    return h->kind == KIND_HEARTBEAT || h->kind == KIND_AVOID;
}

static int64_t sum_of_check(const ns_engine *e, const header *h, const uint8_t *payload)
{
    uint32_t words[MOST_WORDS];
    int64_t sum = payload ? words_read(payload, e->weights, e->config.words, words) : 0;
    bool top = h->level == e->top || h->kind == KIND_RESULT;
    return sum + (top ? check_salt(h, 0) : check_rack_salt(h, 0, e->nodes[1].me, e->nodes[0].size));
}

static uint32_t check_of(const ns_engine *e, const header *h, const uint8_t *payload)
{
    return is_heartbeat(h) ? check_heartbeat(h, 0)
                           : (uint32_t)check_residue(sum_of_check(e, h, payload));
}

static bool is_intact(const ns_engine *e, const header *h, const uint8_t *payload)
{
    return is_heartbeat(h) ? h->check == check_heartbeat(h, 0)
                           : check_holds(h->check, sum_of_check(e, h, payload));
}

static size_t whole_size(const ns_engine *e)
{
    return HEADER_BYTES + 4 * (size_t)e->config.words;
}

/* Changes if any sum takes in a member. */
static uint32_t members_held(const ns_engine *e)
{
    uint32_t digest = 0;
    for (int level = 0; level <= e->top; level++)
        for (uint32_t i = 0; i < 2 * e->config.ring; i++)
            digest += (uint32_t)__builtin_popcount(e->nodes[level].sums[i].bitmap);
    return digest;
}

static void expect_foreign(script *s, const uint8_t *packet, size_t size)
{
    ns_engine expected;
    memcpy(&expected, s->e, sizeof expected);
    expected.counters.foreign++;
    uint32_t held = members_held(s->e);
    ns_engine_receive(s->e, packet, size, s->now);
    REQUIRE(!memcmp(&expected, s->e, sizeof expected) && members_held(s->e) == held);
}

/* Words that nobody wants are not read, so their bad check need not be counted. */
static void expect_corrupt(script *s, const header *h, const uint8_t *packet, size_t size)
{
    ns_counters before = s->e->counters, *after = &s->e->counters;
    uint32_t held = members_held(s->e), state = s->e->state;
    bool awaited = h->kind == KIND_RESULT && h->source == 0 && h->flags & FLAG_REDUCED &&
                   h->bitmap == s->e->nodes[s->e->top].full &&
                   awaits_result(s->e, (uint64_t)position_of(s->e, h->seq));
    ns_engine_receive(s->e, packet, size, s->now);
    REQUIRE(after->chunks == before.chunks && after->reducer_chunks == before.reducer_chunks);
    REQUIRE(members_held(s->e) <= held && s->e->state == state);
    if (awaited || h->kind == KIND_HEARTBEAT)
        REQUIRE(after->corrupt + after->foreign == before.corrupt + before.foreign + 1);
}

static void receive(script *s, uint8_t *packet, size_t size)
{
    const ns_engine *e = s->e;
    bool sized = size == HEADER_BYTES || size == whole_size(e);
    header h = sized ? header_read(packet) : (header){0};
    bool partial = h.kind == KIND_PARTIAL || h.kind == KIND_MAXIMUM;
    /* The check of a result that was spared its words is not that of zeros. */
    bool spared = size == HEADER_BYTES && sent_chunk_of(e, (uint64_t)position_of(e, h.seq))->route;
    bool checked = (h.kind == KIND_RESULT && !spared) || partial || h.kind == KIND_HEARTBEAT;
    if (h.version != VERSION || h.group != GROUP || h.epoch != EPOCH || h.level > e->top ||
        (!partial && h.source >= e->nodes[h.level].size + e->config.servers))
        expect_foreign(s, packet, size);
    else if (checked && !is_intact(e, &h, size > HEADER_BYTES ? packet + HEADER_BYTES : NULL))
        expect_corrupt(s, &h, packet, size);
    else
        ns_engine_receive(s->e, packet, size, s->now);
    free(packet);
}

static void receive_checked(script *s, header h, bool has_words, uint32_t damage)
{
    size_t size = has_words ? whole_size(s->e) : HEADER_BYTES;
    uint8_t *packet = fill_input(s, size);
    h.check = check_of(s->e, &h, has_words ? packet + HEADER_BYTES : NULL) ^ damage;
    if (h.flags & FLAG_OWNED && h.kind == KIND_RESULT)
        h.global_rank = (uint16_t)(check_salt(&h, 0) ^ damage);
    header_write(h, packet);
    receive(s, packet, size);
}

/* Mostly near this rank's base. */
static uint32_t choose_seq(script *s)
{
    int8_t offset = (int8_t)take(&s->in, 1);
    return seq_of(s->e, s->e->base) + (offset == INT8_MIN ? take(&s->in, 4) : (uint32_t)offset);
}

static void forge(script *s)
{
    input *in = &s->in;
    uint32_t options = take(in, 1);
    header h = packet_header(s->e, (uint8_t)(take(in, 1) % 16), options & 1, 0, 0);
    uint32_t full = s->e->nodes[h.kind == KIND_RESULT ? s->e->top : h.level].full;
    h.flags = (uint8_t)take(in, 1);
    h.source = (uint8_t)(take(in, 1) % 40);
    h.seq = choose_seq(s);
    h.bitmap = options & 2 ? take(in, 4) : full & ~take(in, 1);
    h.aux = options & 4 ? choose_seq(s) : ~take(in, 1);
    if (options & 8) {
        h.op = (uint8_t)take(in, 1);
        h.layer = (uint8_t)take(in, 1);
        h.rack_aux = (uint8_t)take(in, 1);
        h.global_rank = (uint16_t)take(in, 2);
    }
    receive_checked(s, h, options & 16, options >= 224);
}

/* Polls as a driver does. A switch may answer each contribution, and return each heartbeat. */
static void poll_all(script *s, uint32_t options)
{
    uint8_t *packet = malloc(whole_size(s->e));
    size_t size, polls = 0;
    while ((size = ns_engine_poll(s->e, packet, s->now))) {
        header h = s->sent = header_read(packet);
        REQUIRE(size == HEADER_BYTES || size == whole_size(s->e));
        REQUIRE(h.group == GROUP && h.level <= s->e->top && ++polls < MOST_POLLS);
        REQUIRE(ns_engine_destination(s->e)->id);
        bool contribution = h.kind == KIND_CONTRIBUTION || h.kind == KIND_MAXIMUM;
        if (h.kind == KIND_HEARTBEAT && options & 1) {
            h.source = (uint8_t)s->e->nodes[h.level].me;
            receive_checked(s, h, false, 0);
        } else if (contribution && options & 2 && polls % 8 != options >> 5) {
            h.kind = KIND_RESULT;
            h.flags &= FLAG_OWNED;
            h.flags |= (options & (FLAG_CONGESTED | FLAG_URGENT)) | (options >> 4 & FLAG_REDUCED);
            h.bitmap = s->e->nodes[s->e->top].full;
            receive_checked(s, h, false, 0);
        }
    }
    free(packet);
    /* Or the driver would spin. */
    REQUIRE(ns_engine_wakeup(s->e) > s->now);
}

/* Ids come from a small range, so that switches leave, return and are listed twice. */
static void set_pool(script *s)
{
    input *in = &s->in;
    ns_pool pool = {.version = take(in, 1) % 8, .stripe = take(in, 1) % 5};
    uint32_t first = take(in, 1) % 4, step = take(in, 1) % 3, shares = take(in, 2);
    pool.count = take(in, 1) & 1 ? take(in, 1) % (NS_MAX_SWITCHES + 1) : 3;
    for (uint32_t i = 0; i < pool.count; i++)
        pool.switches[i] = (ns_switch){.id = first + i * step, .share = shares >> i % 8 * 2 & 3};
    ns_engine_set_pool(s->e, &pool, s->now);
    ns_switch_counters counters[NS_MAX_SWITCHES];
    REQUIRE(ns_engine_switches(s->e, counters) > 0);
}

static void step(script *s)
{
    input *in = &s->in;
    uint32_t choice = take(in, 1), size;
    switch (choice % 16) {
    case 0: submit(s); break;
    case 1: poll_all(s, take(in, 1)); break;
    case 2: s->now += UINT64_C(1) << take(in, 1) % 32; break;
    case 3: s->now = MAX(s->now, ns_engine_wakeup(s->e)); poll_all(s, choice >> 4); break;
    case 4: size = take(in, 1); receive(s, take_block(in, size), size); break;
    case 5: s->sent.kind = (uint8_t)(choice >> 4); receive_checked(s, s->sent, true, 0); break;
    case 6: ns_engine_set_window(s->e, take(in, 1)); break;
    case 7:
        if (choice >> 4 > 10)
            ns_engine_stop(s->e, (int)(choice >> 4) - 10, 1);
        ns_engine_inspect(s->e, s->now, &(ns_counters){0}, &(ns_health){0});
        ns_engine_settled(s->e);
        break;
    case 8: set_pool(s); break;
    case 9:
        s->sent.kind = KIND_AVOID;
        s->sent.aux = choice >> 4;
        receive_checked(s, s->sent, false, 0);
        break;
    default: forge(s);
    }
}

static void free_runs(script *s, bool all)
{
    for (ns_run **run = s->runs; run < s->runs + RUNS; run++) {
        REQUIRE(!*run || (*run)->received <= (*run)->chunks);
        if (*run && (all || (*run)->received == (*run)->chunks))
            free_run(run);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    script s = {.in = {data, size}, .now = 1000 * MS};
    ns_config config = choose_config(&s.in);
    if (!(s.e = ns_engine_new(&config, s.now)))
        return 0;
    while (s.in.left) {
        step(&s);
        free_runs(&s, s.e->state != STATE_RUNNING);
    }
    ns_engine_free(s.e);
    free_runs(&s, true);
    return 0;
}
