// The slices of the header on which the controller's tables match.
//
// Intel's P4Runtime server packs a key at its own width, and its driver reads one at the width of
// the whole field. A Tofino therefore matches on copies, each of which is a whole field.

#define SLICE_group GROUP(hdr.netsum.owner)
#define SLICE_epoch EPOCH(hdr.netsum.owner)
#define SLICE_target TARGET(hdr.netsum.owner)
#define SLICE_page hdr.netsum.seq[15:PAGE_BITS]
#define SLICE_lane hdr.netsum.seq[LANE_BITS - 1:0]

struct keys_t {
    bit<16> group;
    bit<8> epoch;
    bit<8> target;
    bit<(16 - PAGE_BITS)> page;
    bit<LANE_BITS> lane;
}

#ifdef TNA
#define COPIED_KEYS true
#define COPY_KEY(keys, name) keys.name = SLICE_##name
#define KEY(keys, name) keys.name
#else
#define COPIED_KEYS false
#define COPY_KEY(keys, name)
#define KEY(keys, name) SLICE_##name
#endif
