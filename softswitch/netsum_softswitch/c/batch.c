/* Ingress is divided by register rows, and egress by ports.
 *
 * The widest rows are dealt out to the threads in stripes, and a frame goes to the thread whose row
 * is in its footprint. The frames are cut into waves, within which no row is in the footprints of
 * two threads. Frames that share a row therefore run in order, and others commute. */
#include "batch.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "core_private.h"

/* Rows in a stripe: a cache line of 32-bit cells. */
enum { STRIPE = 16 };
#define DROPPED SIZE_MAX

/* Memory that may move as it grows. */
struct arena {
    u8 *bytes;
    size_t used, size;
};

struct frame {
    struct ss_footprint footprint;
    size_t at, length; /* among its adder's bytes */
    size_t passed_at;  /* among its runner's, or DROPPED */
    u32 port;
    u8 runner;
    bool starts_wave;
};

/* What ingress leaves for egress. */
struct passed {
    struct ss_packet packet;
    _Alignas(SS_CACHE_LINE) u8 headers[];
};

/* What one thread has added and run. */
struct part {
    _Alignas(SS_CACHE_LINE) struct arena frames, bytes;
    u64 now_ns;
    _Alignas(SS_CACHE_LINE) struct arena passed;
};

struct ss_batch {
    struct ss_core *core;
    struct ss_team *team;
    /* For each row, the wave that last claimed it, times SS_THREADS, plus the thread. */
    u64 *claims, wave;
    struct part parts[SS_THREADS];
};

static size_t whole_lines(size_t size) { return size + -size % SS_CACHE_LINE; }

/* Room at the end, which is not yet counted as used. NULL if memory ran out. */
static void *room(struct arena *arena, size_t size) {
    if (arena->used + size > arena->size) {
        size_t grown = 2 * (arena->used + size);
        void *bytes = arena->bytes ? mremap(arena->bytes, arena->size, grown, MREMAP_MAYMOVE)
                                   : ss_zeroed(grown);
        if (!bytes || bytes == MAP_FAILED) return NULL;
        arena->bytes = bytes;
        arena->size = grown;
    }
    return arena->bytes + arena->used;
}

static void release(struct arena *arena) {
    if (arena->bytes) munmap(arena->bytes, arena->size);
}

struct ss_batch *ss_batch_new(struct ss_core *core, struct ss_team *team) {
    struct ss_batch *batch = aligned_alloc(_Alignof(struct ss_batch), sizeof *batch);
    if (!batch) return NULL;
    *batch = (struct ss_batch){.core = core, .team = team};
    batch->claims = calloc(core->pipeline->rows + 1, sizeof *batch->claims);
    if (batch->claims && ss_core_add_counters(core, team->size)) return batch;
    ss_batch_free(batch);
    return NULL;
}

void ss_batch_free(struct ss_batch *batch) {
    if (!batch) return;
    for (struct part *part = batch->parts; part < batch->parts + SS_THREADS; part++) {
        release(&part->frames);
        release(&part->bytes);
        release(&part->passed);
    }
    free(batch->claims);
    free(batch);
}

void ss_batch_begin(struct ss_batch *batch, u32 thread, u64 now_ns) {
    struct part *part = &batch->parts[thread];
    part->frames.used = part->bytes.used = part->passed.used = 0;
    part->now_ns = now_ns;
}

void ss_batch_add(struct ss_batch *batch, u32 thread, u32 port, const u8 *bytes, size_t length) {
    struct part *part = &batch->parts[thread];
    struct frame *frame = room(&part->frames, sizeof *frame);
    u8 *copy = room(&part->bytes, length + 1);
    if (!frame || !copy) return;
    *frame = (struct frame){.at = part->bytes.used, .length = length, .port = port};
    memcpy(copy, bytes, length);
    part->frames.used += sizeof *frame;
    part->bytes.used += whole_lines(length);
    struct ss_packet packet = ss_arrival(batch->core, port, length, part->now_ns);
    batch->core->pipeline->footprint(batch->core->tables, &packet, bytes, &frame->footprint);
}

static size_t frame_count(const struct part *part) {
    return part->frames.used / sizeof(struct frame);
}

static struct frame *frame_at(const struct part *part, size_t index) {
    return (struct frame *)part->frames.bytes + index;
}

/* A frame that has no wide row stays where its bytes are. */
static u32 runner(const struct ss_batch *batch, const struct ss_footprint *footprint, u32 adder) {
    for (size_t i = 0; i < footprint->count && i < SS_ROWS; i++)
        if (footprint->rows[i] < batch->core->pipeline->wide_rows)
            return (u32)(footprint->rows[i] / STRIPE) % batch->team->size;
    return adder;
}

static bool conflicts(const struct ss_batch *batch, const struct frame *frame) {
    for (size_t i = 0; i < frame->footprint.count; i++) {
        u64 claim = batch->claims[frame->footprint.rows[i]];
        if (claim / SS_THREADS == batch->wave && claim % SS_THREADS != frame->runner) return true;
    }
    return false;
}

/* A frame that may touch any row has a wave to itself. */
static void plan(struct ss_batch *batch) {
    bool after_any = false;
    batch->wave++;
    for (u32 adder = 0; adder < batch->team->size; adder++) {
        const struct part *part = &batch->parts[adder];
        for (size_t f = 0; f < frame_count(part); f++) {
            struct frame *frame = frame_at(part, f);
            bool any = frame->footprint.count > SS_ROWS;
            frame->runner = (u8)runner(batch, &frame->footprint, adder);
            frame->starts_wave = any || after_any || conflicts(batch, frame);
            batch->wave += frame->starts_wave;
            for (size_t i = 0; !any && i < frame->footprint.count; i++)
                batch->claims[frame->footprint.rows[i]] = batch->wave * SS_THREADS + frame->runner;
            after_any = any;
        }
    }
}

static void ingress(struct ss_batch *batch, const struct part *adder, struct frame *frame) {
    struct ss_core *core = batch->core;
    struct arena *arena = &batch->parts[frame->runner].passed;
    size_t size = sizeof(struct passed) + whole_lines(core->pipeline->headers_size);
    struct passed *passed = room(arena, size);
    frame->passed_at = DROPPED;
    if (!passed) return;
    passed->packet = ss_arrival(core, frame->port, frame->length, adder->now_ns);
    if (!core->pipeline->ingress(core->state, core->counters[frame->runner], core->tables,
                                 &passed->packet, passed->headers, adder->bytes.bytes + frame->at))
        return;
    frame->passed_at = arena->used;
    arena->used += size;
}

static size_t all_ingress(struct ss_batch *batch, u32 thread) {
    size_t run = 0;
    for (const struct part *part = batch->parts; part < batch->parts + batch->team->size; part++) {
        for (size_t f = 0; f < frame_count(part); f++) {
            struct frame *frame = frame_at(part, f);
            if (frame->starts_wave) ss_team_meet(batch->team);
            if (frame->runner != thread) continue;
            ingress(batch, part, frame);
            run++;
        }
    }
    return run;
}

static void all_egress(struct ss_batch *batch, u32 thread, struct ss_sink *sink) {
    struct ss_outlet outlet = {batch->core, sink, thread, batch->team->size};
    for (const struct part *part = batch->parts; part < batch->parts + batch->team->size; part++) {
        for (size_t f = 0; f < frame_count(part); f++) {
            const struct frame *frame = frame_at(part, f);
            if (frame->passed_at == DROPPED) continue;
            const struct passed *passed =
                (void *)(batch->parts[frame->runner].passed.bytes + frame->passed_at);
            ss_replicate(&outlet, &passed->packet, passed->headers, part->now_ns);
        }
    }
}

size_t ss_batch_run(struct ss_batch *batch, u32 thread, struct ss_sink *sink) {
    ss_team_meet(batch->team);
    if (thread == 0) plan(batch);
    ss_team_meet(batch->team);
    size_t run = all_ingress(batch, thread);
    ss_team_meet(batch->team);
    all_egress(batch, thread, sink);
    return run;
}
