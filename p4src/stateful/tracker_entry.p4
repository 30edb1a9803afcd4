// A tracker entry: the seq at one ring position of one group, and the ranks that have sent it.

// A seq at most this far behind the entry's is late. Any other seq restarts the entry, so neither
// an old group's seq nor a flipped bit can make every later packet look late.
const bit<32> LATE_SEQS = 1 << 17;

@name(".tracker_seq") register<bit<32>, entry_t>(1 << TRACKER_BITS) tracker_seq;
@name(".tracker_seen") register<bit<32>, entry_t>(1 << TRACKER_BITS) tracker_seen;

@hidden action tracker_arrive(in bit<(TRACKER_BITS - PAGE_BITS)> page, in bit<32> seq,
                              in bit<32> rank_bit, out bit<1> stale, out bit<32> seen) {
    entry_t entry = page ++ seq[PAGE_BITS - 1:0];
    bit<32> current;
    tracker_seq.read(current, entry);
    tracker_seen.read(seen, entry);
    stale = current - seq - 1 < LATE_SEQS ? 1w1 : 1w0;
    bit<32> before = seen;
    seen = current == seq ? seen : 0;
    tracker_seq.write(entry, stale == 1 ? current : seq);
    tracker_seen.write(entry, stale == 1 ? before : seen | rank_bit);
}
