/* Changes to a match table. The lookup is in pipeline.h, where generated code inlines it. */
#include <stdlib.h>

#include "core.h"

bool ss_table_init(struct ss_table *table, struct ss_shape shape) {
    u32 bits = 1;
    while ((1u << bits) < 2 * shape.capacity) bits++;
    size_t rows = (size_t)shape.capacity + 1;
    *table = (struct ss_table){
        .entries = calloc(rows, ss_entry_words(shape) * sizeof(u64)),
        .buckets = calloc((size_t)1 << bits, sizeof(u32)),
        .masks = calloc(rows, (1 + shape.key_words) * sizeof(u64)),
        .bucket_shift = 64 - bits,
    };
    return table->entries && table->buckets && table->masks;
}

void ss_table_release(struct ss_table *table) {
    free(table->entries);
    free(table->buckets);
    free(table->masks);
}

/* The index of this mask, which takes the first unused place if it is new. */
static u32 use_mask(struct ss_table *table, struct ss_shape shape, const u64 *mask) {
    size_t bytes = shape.key_words * sizeof(u64);
    u32 place = table->mask_count;
    for (u32 m = table->mask_count; m-- > 0;) {
        u64 *known = ss_mask(table, shape, m);
        if (known[0] == 0) {
            place = m;
        } else if (memcmp(known + 1, mask, bytes) == 0) {
            known[0]++;
            return m;
        }
    }
    if (place == table->mask_count) table->mask_count++;
    u64 *fresh = ss_mask(table, shape, place);
    fresh[0] = 1;
    memcpy(fresh + 1, mask, bytes);
    return place;
}

void ss_table_insert(struct ss_table *table, struct ss_shape shape, const u64 *mask,
                     const u64 *entry) {
    u64 *stored = ss_entry(table, shape, entry[SS_HANDLE]);
    memcpy(stored, entry, ss_entry_words(shape) * sizeof(u64));
    u32 *bucket = ss_bucket(table, shape, stored + SS_KEY, mask);
    stored[SS_MASK] = use_mask(table, shape, mask);
    stored[SS_NEXT] = *bucket;
    *bucket = (u32)entry[SS_HANDLE] + 1;
}

void ss_table_delete(struct ss_table *table, struct ss_shape shape, u64 handle) {
    u64 *entry = ss_entry(table, shape, handle);
    u64 *mask = ss_mask(table, shape, entry[SS_MASK]);
    u32 *bucket = ss_bucket(table, shape, entry + SS_KEY, mask + 1);
    if (*bucket == handle + 1) {
        *bucket = (u32)entry[SS_NEXT];
    } else {
        u64 *before = ss_entry(table, shape, *bucket - 1);
        while (before[SS_NEXT] != handle + 1) before = ss_entry(table, shape, before[SS_NEXT] - 1);
        before[SS_NEXT] = entry[SS_NEXT];
    }
    mask[0]--;
    while (table->mask_count && !*ss_mask(table, shape, table->mask_count - 1)) table->mask_count--;
}
