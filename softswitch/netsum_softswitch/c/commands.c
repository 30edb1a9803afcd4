/* The control plane's writes and reads. api.h lists the commands. */
#include <stdlib.h>

#include "core_private.h"

/* Each of these applies a command and returns the next one. */

static const u64 *change_table(struct ss_core *core, u64 command, const u64 *at) {
    struct ss_table *table = &core->tables[*at];
    struct ss_shape shape = core->pipeline->shapes[*at++];
    if (command == SS_DELETE) {
        ss_table_delete(table, shape, *at);
        return at + 1;
    }
    if (command == SS_INSERT) {
        ss_table_insert(table, shape, at, at + shape.key_words);
        return at + shape.key_words + ss_entry_words(shape);
    }
    memcpy(ss_entry(table, shape, shape.capacity), at, ss_entry_words(shape) * sizeof(u64));
    return at + ss_entry_words(shape);
}

static const u64 *set_group(struct ss_core *core, const u64 *at) {
    size_t count = at[1];
    struct group *group = realloc(core->groups[at[0]], sizeof *group + count * sizeof(u64));
    if (!group) return NULL;
    group->count = count;
    memcpy(group->replicas, at + 2, count * sizeof(u64));
    core->groups[at[0]] = group;
    return at + 2 + count;
}

/* How many threads hold a part of such a cell. Counts have 8 bytes, and a register of that size is
 * zero in all but the first. */
static u32 parts(const struct ss_core *core, size_t cell_bytes) {
    u32 count = 1;
    while (cell_bytes == sizeof(u64) && count < SS_THREADS && core->counters[count]) count++;
    return count;
}

static u64 *part(struct ss_core *core, u32 thread, size_t offset) {
    return (u64 *)(core->counters[thread] + offset);
}

static const u64 *fill(struct ss_core *core, const u64 *at) {
    u32 threads = parts(core, at[3]);
    for (u64 i = 0, offset = at[0]; i < at[2]; i++, offset += at[1]) {
        memcpy(core->state + offset, at + 4, at[3]);
        for (u32 t = 1; t < threads; t++)
            if (*part(core, t, offset)) *part(core, t, offset) = 0;
    }
    return at + 6;
}

static const u64 *stick(struct ss_core *core, const u64 *at) {
    struct stuck *all = realloc(core->stuck, (core->stuck_count + 1) * sizeof *all);
    if (!all) return NULL;
    core->stuck = all;
    all[core->stuck_count++] = (struct stuck){at[0], (u8)at[1], (u8)(at[1] & at[2])};
    return at + 3;
}

static const u64 *obey(struct ss_core *core, u64 command, const u64 *at) {
    switch (command) {
    case SS_GROUP: return set_group(core, at);
    case SS_FILL: return fill(core, at);
    case SS_FLIP: core->state[at[0]] ^= (u8)at[1]; return at + 2;
    case SS_STICK: return stick(core, at);
    case SS_UNSTICK: core->stuck_count = 0; return at;
    default: return change_table(core, command, at);
    }
}

bool ss_core_apply(struct ss_core *core, const u64 *commands, size_t words) {
    const u64 *at = commands;
    ss_core_lock(core);
    while (at && at < commands + words) at = obey(core, *at, at + 1);
    hold_stuck(core);
    ss_core_unlock(core);
    return at != NULL;
}

void ss_core_peek(struct ss_core *core, size_t offset, size_t stride, size_t count,
                  size_t cell_bytes, u8 *out) {
    ss_core_lock(core);
    u32 threads = parts(core, cell_bytes);
    for (size_t i = 0; i < count; i++, offset += stride, out += cell_bytes) {
        u64 sum = 0;
        for (u32 t = 0; threads > 1 && t < threads; t++) sum += *part(core, t, offset);
        memcpy(out, threads > 1 ? (u8 *)&sum : core->state + offset, cell_bytes);
    }
    ss_core_unlock(core);
}
