// The wire layout. protocol/netsum_protocol/wire.py explains each field, and a test holds the two
// together.

const bit<48> SWITCH_MAC = 0x024e53000001;
// Each switch also has an address of its own, which differs from SWITCH_MAC only here.
#define SWITCH_NUMBER(mac) mac[15:0]
const bit<16> UDP_PORT = 20051;
const bit<8> VERSION = 1;
const bit<8> TARGET_ALL = 255;
const bit<8> HEARTBEAT_LAYER = 255;

const bit<8> KIND_CONTRIBUTION = 1;
const bit<8> KIND_PARTIAL = 2;
const bit<8> KIND_RESULT = 3;
const bit<8> KIND_PROBE = 4;
const bit<8> KIND_RESEND = 5;
const bit<8> KIND_ASK = 6;
const bit<8> KIND_HEARTBEAT = 7;
const bit<8> KIND_ECHO = 8;
const bit<8> KIND_FLUSH = 9;
const bit<8> KIND_SWEEP = 10;
const bit<8> KIND_MAXIMUM = 14;
// The other kinds up to 15 are the hosts' to define, and are delivered to their target.

const bit<8> FLAG_REDUCED = 1;
const bit<8> FLAG_EVICTED = 2;
const bit<8> FLAG_URGENT = 4;
const bit<8> FLAG_CONGESTED = 8;
const bit<8> FLAG_OWNED = 64;
const bit<8> FLAG_SOURCED = 128;

const bit<8> OP_SUM = 0;
const bit<8> OP_MAX32 = 1;
const bit<8> OP_MAX64 = 2;

const bit<8> STATE_RUNNING = 0;

// Values in the controller's table entries.
const bit<3> CLASS_ORDINARY = 0;
const bit<3> CLASS_CONTROL = 1;
const bit<3> CLASS_RELIABLE = 2;

const bit<2> CONTEST_PRIORITY = 0;
const bit<2> CONTEST_ALWAYS = 1;
const bit<2> CONTEST_HALF = 2;
const bit<2> CONTEST_HALVING = 3;
const bit<8> PRIORITY_STEPS_PER_DOUBLING = 4;

// UDP lengths of the two packet sizes.
const bit<16> UDP_EMPTY = 8 + 32;
const bit<16> UDP_FULL = UDP_EMPTY + 4 * WORDS;

header ethernet_t {
    bit<48> dst;
    bit<48> src;
    bit<16> ether_type;
}

header ipv4_t {
    bit<8> version_ihl;
    bit<8> tos;
    bit<16> length;
    bit<16> id;
    bit<16> fragment;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> src;
    bit<32> dst;
}

// What its checksum covers.
#define IPV4_FIELDS(h) \
    { h.version_ihl, h.tos, h.length, h.id, h.fragment, h.ttl, h.protocol, h.src, h.dst }

header udp_t {
    bit<16> src;
    bit<16> dst;
    bit<16> length;
    bit<16> checksum;
}

// A slot keeps group, epoch and target in one register, so they share one field here.
#define GROUP(owner) owner[31:16]
#define EPOCH(owner) owner[15:8]
#define TARGET(owner) owner[7:0]
#define GROUP_INDEX(owner) owner[15 + GROUP_BITS:16]

header netsum_t {
    bit<8> version;
    bit<8> kind;
    bit<8> flags;
    bit<8> layer;
    bit<32> owner;
    bit<32> seq;
    bit<32> bitmap;
    bit<32> check;
    bit<32> aux;
    bit<8> source;
    bit<8> op;
    bit<16> global_rank;
    bit<8> level;
    bit<8> rack_aux;
    bit<16> seq_offset;
}

#define WORD_FIELD(word) bit<32> word;
header payload_t {
    EACH_WORD(WORD_FIELD)
}

#ifdef TNA
// What a Tofino's ingress tells its egress. It never leaves the chip.
header bridged_t {
    @padding bit<7> padding;
    bit<9> ingress_port;
}
#endif

struct headers_t {
#ifdef TNA
    bridged_t bridged;
#endif
    ethernet_t ethernet;
    ipv4_t ipv4;
    udp_t udp;
    netsum_t netsum;
    payload_t payload;
}
