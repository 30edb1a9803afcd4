// Build parameters, and the macros that repeat a statement for each word or each bitmap bit.

#ifndef WORDS
#define WORDS 360           // 1500-byte MTU less 20 (IPv4), 8 (UDP) and 32 (netsum), in words
#endif
#ifndef SLOT_BITS
#if WORDS == 64
#define SLOT_BITS 15        // DSA's evaluation has 5 MB of slots of this size
#else
#define SLOT_BITS 14        // 16,384 slots
#endif
#endif
#ifndef TRACKER_BITS
#define TRACKER_BITS 18     // one tracker entry for each ring position of each group
#endif
#ifndef PAGES
#define PAGES 8192          // page table entries
#endif
#ifndef MEMBERS
#define MEMBERS 4096        // ranks, over all groups
#endif
#ifndef LANES
#define LANES 16384         // 64 for each group over several racks
#endif

#define PORTS 512
#define LANE_BITS 6         // a chunk's lane is the low bits of its seq
// A Tofino is a star: with a leaf's fields, its compiler finds no containers for the header.
#ifdef TNA
#define RACKS false
#else
#define RACKS true
#endif

#define PAGE_BITS 5         // a page is 32 consecutive seqs
#define GROUP_BITS 10       // group ids are 1 to 1,023

#if WORDS < 2 || WORDS > 4095
#error "WORDS must be between 2 and 4095"
#endif

// TIMESn(X, p) expands X for n distinct names that start with p.
#define TIMES1(X, p) X(p)
#define TIMES2(X, p) TIMES1(X, p##0) TIMES1(X, p##1)
#define TIMES4(X, p) TIMES2(X, p##0) TIMES2(X, p##1)
#define TIMES8(X, p) TIMES4(X, p##0) TIMES4(X, p##1)
#define TIMES16(X, p) TIMES8(X, p##0) TIMES8(X, p##1)
#define TIMES32(X, p) TIMES16(X, p##0) TIMES16(X, p##1)
#define TIMES64(X, p) TIMES32(X, p##0) TIMES32(X, p##1)
#define TIMES128(X, p) TIMES64(X, p##0) TIMES64(X, p##1)
#define TIMES256(X, p) TIMES128(X, p##0) TIMES128(X, p##1)
#define TIMES512(X, p) TIMES256(X, p##0) TIMES256(X, p##1)
#define TIMES1024(X, p) TIMES512(X, p##0) TIMES512(X, p##1)
#define TIMES2048(X, p) TIMES1024(X, p##0) TIMES1024(X, p##1)

// EACH_WORD(X) expands X for WORDS names, one power of two at a time.
#if WORDS & 2048
#define PART2048(X) TIMES2048(X, w2048_)
#else
#define PART2048(X)
#endif
#if WORDS & 1024
#define PART1024(X) TIMES1024(X, w1024_)
#else
#define PART1024(X)
#endif
#if WORDS & 512
#define PART512(X) TIMES512(X, w512_)
#else
#define PART512(X)
#endif
#if WORDS & 256
#define PART256(X) TIMES256(X, w256_)
#else
#define PART256(X)
#endif
#if WORDS & 128
#define PART128(X) TIMES128(X, w128_)
#else
#define PART128(X)
#endif
#if WORDS & 64
#define PART64(X) TIMES64(X, w64_)
#else
#define PART64(X)
#endif
#if WORDS & 32
#define PART32(X) TIMES32(X, w32_)
#else
#define PART32(X)
#endif
#if WORDS & 16
#define PART16(X) TIMES16(X, w16_)
#else
#define PART16(X)
#endif
#if WORDS & 8
#define PART8(X) TIMES8(X, w8_)
#else
#define PART8(X)
#endif
#if WORDS & 4
#define PART4(X) TIMES4(X, w4_)
#else
#define PART4(X)
#endif
#if WORDS & 2
#define PART2(X) TIMES2(X, w2_)
#else
#define PART2(X)
#endif
#if WORDS & 1
#define PART1(X) TIMES1(X, w1_)
#else
#define PART1(X)
#endif
#define EACH_WORD(X) PART2048(X) PART1024(X) PART512(X) PART256(X) PART128(X) PART64(X) \
                     PART32(X) PART16(X) PART8(X) PART4(X) PART2(X) PART1(X)

// EACH_BIT(X) expands X for the 32 masks with one bit set.
#define FOUR_BITS(X, n) X((32w1 << n)) X((32w2 << n)) X((32w4 << n)) X((32w8 << n))
#define EACH_BIT(X) FOUR_BITS(X, 0) FOUR_BITS(X, 4) FOUR_BITS(X, 8) FOUR_BITS(X, 12) \
                    FOUR_BITS(X, 16) FOUR_BITS(X, 20) FOUR_BITS(X, 24) FOUR_BITS(X, 28)
