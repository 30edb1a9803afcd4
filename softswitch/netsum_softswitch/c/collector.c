/* A sink that keeps what leaves in memory, for a caller that has no ports. */
#include <stdlib.h>

#include "core_private.h"

enum { RECORD = 2 * sizeof(u32) };

static u8 *collector_reserve(struct ss_sink *sink, u32 port, size_t size) {
    (void)port;
    struct collector *collector = (struct collector *)sink;
    size_t needed = collector->frames.length + RECORD + size;
    if (needed > collector->capacity) {
        u8 *bytes = realloc(collector->frames.bytes, 2 * needed);
        if (!bytes) {
            collector->failed = true;
            return NULL;
        }
        collector->frames.bytes = bytes;
        collector->capacity = 2 * needed;
    }
    return collector->frames.bytes + collector->frames.length + RECORD;
}

static void collector_commit(struct ss_sink *sink, u32 port, ptrdiff_t length) {
    if (length < 0) return;
    struct ss_frames *frames = &((struct collector *)sink)->frames;
    memcpy(frames->bytes + frames->length, (u32[]){port, (u32)length}, RECORD);
    frames->length += RECORD + (size_t)length;
}

static struct ss_sink *start_collecting(struct ss_core *core) {
    struct collector *collector = &core->collector;
    ss_core_lock(core);
    collector->sink = (struct ss_sink){.reserve = collector_reserve, .commit = collector_commit};
    collector->frames.length = 0;
    collector->failed = false;
    return &collector->sink;
}

static const struct ss_frames *collected(struct ss_core *core) {
    ss_core_unlock(core);
    return core->collector.failed ? NULL : &core->collector.frames;
}

const struct ss_frames *ss_core_collect(struct ss_core *core, u32 port, const u8 *frame,
                                        size_t length, u64 now_ns) {
    ss_core_process(core, port, frame, length, now_ns, start_collecting(core));
    return collected(core);
}

const struct ss_frames *ss_core_collect_due(struct ss_core *core, u64 now_ns) {
    ss_core_release(core, now_ns, start_collecting(core));
    return collected(core);
}
