/* The contract between the runtime and a translated program. */
#ifndef SS_PIPELINE_H
#define SS_PIPELINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define SS_INLINE static inline __attribute__((always_inline))

/* A table's sizes, in entries and in 64-bit words. Generated code passes constants. */
struct ss_shape {
    u32 capacity, key_words, ranges, data_words;
    bool exact;
};

/* An entry is these words, then its masked key, each range's two ends, and its action's data. */
enum { SS_NEXT, SS_MASK, SS_HANDLE, SS_PRECEDENCE, SS_ACTION, SS_KEY };

/* Entries are hashed by their masked key, so a lookup costs one probe for each distinct mask,
 * however many entries there are. Links are a handle plus one. */
struct ss_table {
    u64 *entries; /* by handle; the one past the capacity is the default */
    u32 *buckets;
    u64 *masks; /* each is the number of entries that use it, then key_words */
    u32 bucket_shift, mask_count;
};

SS_INLINE size_t ss_entry_words(struct ss_shape shape) {
    return SS_KEY + shape.key_words + 2 * shape.ranges + shape.data_words;
}

SS_INLINE u64 *ss_entry(const struct ss_table *table, struct ss_shape shape, u64 handle) {
    return table->entries + handle * ss_entry_words(shape);
}

SS_INLINE u64 *ss_mask(const struct ss_table *table, struct ss_shape shape, u64 index) {
    return table->masks + index * (1 + shape.key_words);
}

SS_INLINE const u64 *ss_default(const struct ss_table *table, struct ss_shape shape) {
    return ss_entry(table, shape, shape.capacity);
}

SS_INLINE const u64 *ss_data(struct ss_shape shape, const u64 *entry) {
    return entry + SS_KEY + shape.key_words + 2 * shape.ranges;
}

SS_INLINE u32 *ss_bucket(const struct ss_table *table, struct ss_shape shape, const u64 *key,
                         const u64 *mask) {
    u64 hash = 0;
    for (u32 i = 0; i < shape.key_words; i++) {
        hash ^= shape.exact ? key[i] : key[i] & mask[i];
        hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15u;
    }
    return &table->buckets[hash >> table->bucket_shift];
}

/* key holds key_words, then a word for each range. */
SS_INLINE const u64 *ss_lookup(const struct ss_table *table, struct ss_shape shape,
                               const u64 *key) {
    const u64 *best = NULL;
    for (u32 m = 0; m < table->mask_count; m++) {
        const u64 *mask = ss_mask(table, shape, m) + 1;
        if (!shape.exact && !mask[-1]) continue;
        for (u64 link = *ss_bucket(table, shape, key, mask); link;) {
            const u64 *entry = ss_entry(table, shape, link - 1);
            const u64 *ends = entry + SS_KEY + shape.key_words;
            bool match = shape.exact || entry[SS_MASK] == m;
            for (u32 i = 0; i < shape.key_words; i++)
                match &= (shape.exact ? key[i] : key[i] & mask[i]) == entry[SS_KEY + i];
            for (u32 i = 0; i < shape.ranges; i++) {
                u64 value = key[shape.key_words + i];
                match &= ends[2 * i] <= value && value <= ends[2 * i + 1];
            }
            if (match && shape.exact) return entry;
            if (match && (!best || entry[SS_PRECEDENCE] > best[SS_PRECEDENCE])) best = entry;
            link = entry[SS_NEXT];
        }
    }
    return best;
}

/* With the saved headers and the bytes at rest, all that a queue must keep of a packet. */
struct ss_packet {
    size_t length;
    u64 arrived; /* in ticks, the unit of the program's timestamps */
    u32 ingress_port;
    /* Set by ingress. */
    u32 port, group, priority;
    const u8 *rest; /* what the parser left of the frame */
    size_t rest_length;
};

/* One replica's turn at egress. */
struct ss_departure {
    u32 port, instance;
    u32 depth_on_entry, depth_on_exit;
    u64 now; /* in ticks */
};

/* The register rows that a packet may touch. A count above SS_ROWS stands for all of them. */
enum { SS_ROWS = 3 };
struct ss_footprint {
    size_t count, rows[SS_ROWS];
};

SS_INLINE void ss_touch(struct ss_footprint *footprint, size_t row) {
    for (size_t i = 0; i < footprint->count && i < SS_ROWS; i++)
        if (footprint->rows[i] == row) return;
    if (footprint->count < SS_ROWS) footprint->rows[footprint->count] = row;
    footprint->count++;
}

/* Registers are in state, and counters in counters. Both have state_size bytes, and may be one. */
struct ss_pipeline {
    size_t state_size, headers_size;
    size_t max_emitted; /* bytes of headers */
    size_t table_count;
    const struct ss_shape *shapes;
    /* Parser and ingress. False if the packet is dropped. */
    bool (*ingress)(void *state, void *counters, const struct ss_table *tables,
                    struct ss_packet *packet, void *headers, const u8 *frame);
    /* Egress and deparser. The length written to out, or -1 if the packet is dropped. */
    ptrdiff_t (*egress)(void *state, void *counters, const struct ss_table *tables,
                        const struct ss_packet *packet, const void *headers,
                        const struct ss_departure *departure, u8 *out);
    /* Adds the rows of ingress to an empty footprint, and changes nothing else. NULL if they cannot
     * be known beforehand, or if egress uses registers. */
    void (*footprint)(const struct ss_table *tables, const struct ss_packet *packet,
                      const u8 *frame, struct ss_footprint *found);
    size_t rows, wide_rows; /* all rows, and the first of them, which hold the most bytes */
};

#endif
