// A small program with much of what the loader accepts. The loader's fuzzer edits p4c's output for
// it: tour.json, less every source_info, and tour.p4info.txtpb.
#include <core.p4>
#include <v1model.p4>

header first_t { bit<4> kind; bit<4> skip; int<8> delta; bit<16> sum; bit<96> wide; }
header tag_t { bit<1> last; bit<15> label; }
header words_t { bit<32> a; bit<32> b; bit<32> c; bit<32> d; bit<32> e; bit<32> f; bit<32> g; bit<32> h; }
header_union either_t { tag_t tag; words_t words; }
struct headers_t { first_t first; tag_t[3] tags; either_t either; }
struct meta_t { bit<32> index; }

parser Parse(packet_in packet, out headers_t hdr, inout meta_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.first);
        verify(hdr.first.skip != 15, error.HeaderTooShort);
        packet.advance((bit<32>)hdr.first.skip * 8);
        transition select(hdr.first.kind, packet.lookahead<bit<8>>()) {
            (1, _): tags;
            (2 &&& 3, _): words;
            default: accept;
        }
    }
    state tags {
        packet.extract(hdr.tags.next);
        transition select(hdr.tags.last.last) { 0: tags; default: accept; }
    }
    state words { packet.extract(hdr.either.words); transition accept; }
}

control Verify(inout headers_t hdr, inout meta_t meta) {
    apply { verify_checksum(true, {hdr.first.wide}, hdr.first.sum, HashAlgorithm.csum16); }
}

control Inward(inout headers_t hdr, inout meta_t meta, inout standard_metadata_t std) {
    register<bit<32>>(16) cells;
    counter(4, CounterType.packets) seen;
    direct_counter(CounterType.packets) hits;

    action forward(bit<9> port, bit<96> wide) { std.egress_spec = port; hdr.first.wide = wide >> hdr.first.skip; }
    action mix() {
        hash(meta.index, HashAlgorithm.crc32, 32w0, {hdr.first.wide, hdr.either.words.a}, 32w20);
        cells.read(hdr.either.words.b, meta.index);
        cells.write(meta.index, hdr.either.words.c |+| hdr.either.words.d);
        hdr.either.words.e = hdr.either.words.a + 1;
        hdr.either.words.f = hdr.either.words.b + 1;
        hdr.either.words.g = hdr.either.words.c + 1;
        hdr.either.words.h = hdr.either.words.d + 1;
        hdr.first.delta = hdr.first.delta < 0 ? -hdr.first.delta : hdr.first.delta >> 1;
    }
    table written {
        key = { hdr.first.kind: exact; hdr.first.wide: lpm; hdr.first.sum: range; }
        actions = { forward; mix; }
        default_action = mix;
        counters = hits;
        size = 8;
    }
    table fixed {
        key = { hdr.first.kind: ternary; hdr.tags[0].isValid(): exact; }
        actions = { forward; NoAction; }
        const entries = { (1 &&& 1, true): forward(1, 5); (2 &&& 2, false): forward(2, 6); }
    }
    apply {
        if (written.apply().miss) { fixed.apply(); }
        seen.count((bit<32>)hdr.first.skip);
        if (hdr.first.delta == 3) { mark_to_drop(std); exit; }
        hdr.tags[hdr.first.skip].label = hdr.tags[hdr.first.kind].label + 1;
    }
}

control Outward(inout headers_t hdr, inout meta_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.tags[2].isValid()) { hdr.tags.pop_front(1); } else { hdr.tags.push_front(1); }
        hdr.either.tag = hdr.tags[1];
        hdr.tags[0].setValid();
    }
}

control Update(inout headers_t hdr, inout meta_t meta) {
    apply { update_checksum_with_payload(true, {hdr.first.wide}, hdr.first.sum, HashAlgorithm.csum16); }
}

control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Verify(), Inward(), Outward(), Update(), Deparse()) main;
