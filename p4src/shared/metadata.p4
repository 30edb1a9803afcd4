// What the stages tell each other about a packet.

typedef bit<9> port_t;
typedef bit<SLOT_BITS> slot_t;
typedef bit<TRACKER_BITS> entry_t;

// What one stateful ALU can keep.
struct pair_t {
    bit<32> seq;
    bit<32> value;
}

// How a page uses memory.
const bit<2> MODE_UNMAPPED = 0;     // no page: everything goes to the reducer
const bit<2> MODE_BYPASS = 1;       // a tracker page, but no slots
const bit<2> MODE_PREEMPT = 2;      // a resident's priority decays each time it turns a chunk away
const bit<2> MODE_HOLD = 3;         // a resident's priority stays

// What a packet does to its slot, if its step has any of these bits. The low four are a Tofino
// ALU's predicate, 1 << (same seq + 2 * weaker resident).
typedef bit<5> step_t;
const step_t STEP_ADD = 0b01010;    // add to the slot; the packet ends here
const step_t STEP_SWAP = 0b00100;   // take the slot; the packet carries off what was in it
const step_t STEP_DRAIN = 0b10000;  // add the slot to the packet, and free it
const step_t STEP_ANY = STEP_ADD | STEP_SWAP | STEP_DRAIN;
// v1model only, where that bit of the predicate is free: zero the words, and leave the packet's.
const step_t STEP_CLEAR = 0b00001;
#define IS(step, bits) (step & bits != 0)
#define HAS(bit) bit &&& bit

// Counted in events[group * 16 + event], for the sender's group.
const bit<4> EVENT_OTHER = 0;
const bit<4> EVENT_CLAIMED = 1;     // took a free slot
const bit<4> EVENT_ADDED = 2;       // was added to its chunk's slot
const bit<4> EVENT_PREEMPTING = 3;  // took a slot from another chunk
const bit<4> EVENT_DIVERTED = 4;    // found no slot, and went to the reducer
const bit<4> EVENT_SUMMED = 5;      // completed a sum in the switch
const bit<4> EVENT_SPLIT = 6;       // took a partial sum from its slot to the reducer
const bit<4> EVENT_REDUCED = 7;     // is a result that a reducer published
const bit<4> EVENT_REPEATED = 8;    // is a contribution that is late, seen before, or has no page
const bit<4> EVENT_WHOLE = 9;       // completed a sum that only its reducer may publish
const bit<4> EVENT_CLIMBED = 10;    // went from a rank to the spine as it came
const bit<4> EVENT_DESCENDED = 11;  // came down from the spine

// Counted in drops[reason].
const bit<3> DROP_NONE = 0;
const bit<3> DROP_MALFORMED = 1;    // addressed to the switch, but not a netsum packet of this build
const bit<3> DROP_FOREIGN = 2;      // not from where its rank joined, or not for this level or rack
const bit<3> DROP_NO_ROUTE = 3;
const bit<3> DROP_ABSORBED = 4;     // its words are in a slot
const bit<3> DROP_SPOILED = 5;      // carries a sum that took in a duplicate or a foreign chunk
const bit<3> DROP_NOTHING_HELD = 6; // a flush or sweep that found nothing

// Counted in occupancy[change]. Slots in use = taken - freed.
const bit<2> SLOT_UNCHANGED = 0;
const bit<2> SLOT_TAKEN = 1;
const bit<2> SLOT_FREED = 2;

struct baseline_t {
    bit<1> untracked;
    bit<1> through_reducer;
    bit<2> contest;
    bit<1> lucky;               // wins under CONTEST_HALF
}

struct metadata_t {
    // From the architecture and the parser.
    port_t ingress_port;
    bit<1> from_controller;
    bit<1> for_switch;          // addressed to SWITCH_MAC, or to a switch's own address
    bit<8> link_level;          // 1 for the latter, and at a plane's spine
    bit<1> well_formed;
    bit<1> has_words;           // the packet leaves with a payload
    keys_t keys;                // of the packet as it came, until Routes copies them again

    // From the members table.
    bit<1> admitted;
    bit<32> rank_bit;
    bit<32> full;
    bit<GROUP_BITS> sender;

    // From the page table.
    bit<2> mode;
    bit<(TRACKER_BITS - PAGE_BITS)> tracker_page;
    slot_t slot;
    slot_t offset;
    bit<8> priority;
    bit<8> layer_term;

    baseline_t baseline;

    // From a leaf's tables.
    bit<1> has_lane;
    port_t spine_port;
    bit<16> spine;
    bit<32> spine_ip;
    bit<16> spine_udp_port;     // 0 if a cable leads there
    bit<8> rack;
    bit<8> delegate;            // the rank that speaks for the rack on this lane
    bit<1> from_parent;
    bit<1> relayed;
    bit<1> climbs;

    // From the tracker.
    bit<1> stale;               // the entry has moved on to a later seq
    bit<32> seen;               // ranks that arrived before this packet

    // From the slot.
    step_t step;
    bit<32> held;               // the slot's bitmap before this packet
    bit<32> overlap;
    bit<32> held_seq;
    bit<32> held_owner;
    bit<1> may_be_whole;        // a contribution that leaves, with whatever the slot had

    // For the counters and the architecture.
    bit<4> event;
    bit<2> change;
    bit<1> evicted;
    bit<3> drop;
    bit<8> layer;               // chooses the queue
    port_t egress_port;
    bit<16> multicast_group;
}
