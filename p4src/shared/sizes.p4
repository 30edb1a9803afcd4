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
// A Tofino has no room for receipts or maxima, so its results are whole and its reducers take the
// maxima. Planes are made of lent switches, and it is never one.
#ifdef TNA
#define PLANES false
#define ROOTS false
#define MAXIMA false
#define IN_PLANES(name)
#else
#define PLANES true
#define ROOTS true
#define MAXIMA true
#define IN_PLANES(name) name;
#endif

#define PAGE_BITS 5         // a page is 32 consecutive seqs
#define GROUP_BITS 10       // group ids are 1 to 1,023

#if WORDS < 2 || WORDS > 4095
#error "WORDS must be between 2 and 4095"
#endif

// TIMESn(F, X, p, w) expands F(X, first, second, weight) for n distinct names that start with p, two
// at a time. The weights are the check's (see check.p4), from w on. F_PAUSE follows every 256 names.
#define TIMES2(F, X, p, w) F(X, p##0, p##1, w)
#define TIMES4(F, X, p, w) TIMES2(F, X, p##0, w) TIMES2(F, X, p##1, w * POWER2)
#define TIMES8(F, X, p, w) TIMES4(F, X, p##0, w) TIMES4(F, X, p##1, w * POWER4)
#define TIMES16(F, X, p, w) TIMES8(F, X, p##0, w) TIMES8(F, X, p##1, w * POWER8)
#define TIMES32(F, X, p, w) TIMES16(F, X, p##0, w) TIMES16(F, X, p##1, w * POWER16)
#define TIMES64(F, X, p, w) TIMES32(F, X, p##0, w) TIMES32(F, X, p##1, w * POWER32)
#define TIMES128(F, X, p, w) TIMES64(F, X, p##0, w) TIMES64(F, X, p##1, w * POWER64)
#define TIMES256(F, X, p, w) TIMES128(F, X, p##0, w) TIMES128(F, X, p##1, w * POWER128) F##_PAUSE
#define TIMES512(F, X, p, w) TIMES256(F, X, p##0, w) TIMES256(F, X, p##1, w * POWER256)
#define TIMES1024(F, X, p, w) TIMES512(F, X, p##0, w) TIMES512(F, X, p##1, w * POWER512)
#define TIMES2048(F, X, p, w) TIMES1024(F, X, p##0, w) TIMES1024(F, X, p##1, w * POWER1024)

// The WORDS names come in parts, one for each power of two.
#if WORDS & 2048
#define PART2048(F, X) TIMES2048(F, X, w2048_, WEIGHT_AT2048)
#else
#define PART2048(F, X)
#endif
#if WORDS & 1024
#define PART1024(F, X) TIMES1024(F, X, w1024_, WEIGHT_AT1024)
#else
#define PART1024(F, X)
#endif
#if WORDS & 512
#define PART512(F, X) TIMES512(F, X, w512_, WEIGHT_AT512)
#else
#define PART512(F, X)
#endif
#if WORDS & 256
#define PART256(F, X) TIMES256(F, X, w256_, WEIGHT_AT256)
#else
#define PART256(F, X)
#endif
#if WORDS & 128
#define PART128(F, X) TIMES128(F, X, w128_, WEIGHT_AT128)
#else
#define PART128(F, X)
#endif
#if WORDS & 64
#define PART64(F, X) TIMES64(F, X, w64_, WEIGHT_AT64)
#else
#define PART64(F, X)
#endif
#if WORDS & 32
#define PART32(F, X) TIMES32(F, X, w32_, WEIGHT_AT32)
#else
#define PART32(F, X)
#endif
#if WORDS & 16
#define PART16(F, X) TIMES16(F, X, w16_, WEIGHT_AT16)
#else
#define PART16(F, X)
#endif
#if WORDS & 8
#define PART8(F, X) TIMES8(F, X, w8_, WEIGHT_AT8)
#else
#define PART8(F, X)
#endif
#if WORDS & 4
#define PART4(F, X) TIMES4(F, X, w4_, WEIGHT_AT4)
#else
#define PART4(F, X)
#endif
#if WORDS & 2
#define PART2(F, X) TIMES2(F, X, w2_, WEIGHT_AT2)
#else
#define PART2(F, X)
#endif
#if WORDS & 1
#define ODD_WORD(X) X(w1_)
#else
#define ODD_WORD(X)
#endif
#define EACH_PAIR(F, X) PART2048(F, X) PART1024(F, X) PART512(F, X) PART256(F, X) PART128(F, X) \
                        PART64(F, X) PART32(F, X) PART16(F, X) PART8(F, X) PART4(F, X) PART2(F, X)

// EACH_WORD(X) expands X for each name.
#define BOTH(X, first, second, weight) X(first) X(second)
#define BOTH_PAUSE
#define EACH_WORD(X) EACH_PAIR(BOTH, X) ODD_WORD(X)

// EACH_BIT(X) expands X for the 32 masks with one bit set.
#define FOUR_BITS(X, n) X((32w1 << n)) X((32w2 << n)) X((32w4 << n)) X((32w8 << n))
#define EACH_BIT(X) FOUR_BITS(X, 0) FOUR_BITS(X, 4) FOUR_BITS(X, 8) FOUR_BITS(X, 12) \
                    FOUR_BITS(X, 16) FOUR_BITS(X, 20) FOUR_BITS(X, 24) FOUR_BITS(X, 28)
