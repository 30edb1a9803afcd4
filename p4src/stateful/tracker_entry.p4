// A tracker entry, included in Tracker: the seq at one ring position of one group, and the ranks
// that have sent it.
//
// A seq at most LATE_SEQS behind the entry's is late. Any other seq restarts the entry, so neither
// an old group's seq nor a flipped bit can make every later packet look late. That test takes both
// of a Tofino ALU's comparisons, and none is left to tell a late seq from the entry's own when the
// bitmap is written. So a late contribution sets its rank's bit too. shared/tracker.p4 allows for it.

#define LATE_SEQS 0x20000
#define ENTRY (meta.tracker_page ++ hdr.netsum.seq[PAGE_BITS - 1:0])

#ifdef TNA

// An ALU gives one result, so one register answers for the seq, and another, which keeps a copy of
// the seq, for the bitmap.
@name(".tracker_seq") Register<bit<32>, entry_t>(1 << TRACKER_BITS) tracker_seq;
@name(".tracker_seen") Register<pair_t, entry_t>(1 << TRACKER_BITS) tracker_seen;

RegisterAction<bit<32>, entry_t, bit<1>>(tracker_seq) seq_arrive = {
    void apply(inout bit<32> current, out bit<1> stale) {
        stale = 0;
        if ((int<32>)(current - hdr.netsum.seq) > 0 &&
            (int<32>)(current - hdr.netsum.seq) <= LATE_SEQS) {
            stale = 1;
        } else {
            current = hdr.netsum.seq;
        }
    }
};
#define SEEN_ACTION(name, rank_bit) \
    RegisterAction<pair_t, entry_t, bit<32>>(tracker_seen) name = { \
        void apply(inout pair_t entry, out bit<32> seen) { \
            seen = 0; \
            if ((int<32>)(entry.seq - hdr.netsum.seq) >= 0 && \
                (int<32>)(entry.seq - hdr.netsum.seq) <= LATE_SEQS) { \
                seen = entry.value; \
                entry.value = entry.value | rank_bit; \
            } else { \
                entry.seq = hdr.netsum.seq; \
                entry.value = rank_bit; \
            } \
        } \
    };
SEEN_ACTION(seen_arrive, meta.rank_bit)
SEEN_ACTION(seen_probe, 0)
@hidden action tracker_date() { meta.stale = seq_arrive.execute(ENTRY); }
@hidden action tracker_mark() { meta.seen = seen_arrive.execute(ENTRY); }
@hidden action tracker_look() { meta.seen = seen_probe.execute(ENTRY); }

#else

@name(".tracker_seq") register<bit<32>, entry_t>(1 << TRACKER_BITS) tracker_seq;
@name(".tracker_seen") register<bit<32>, entry_t>(1 << TRACKER_BITS) tracker_seen;
bit<32> lead;   // of the entry's seq over the packet's

@hidden action tracker_date() {
    bit<32> current;
    tracker_seq.read(current, ENTRY);
    lead = current - hdr.netsum.seq;
    meta.stale = lead - 1 < LATE_SEQS ? 1w1 : 1w0;
    tracker_seq.write(ENTRY, meta.stale == 1 ? current : hdr.netsum.seq);
}
#define SEEN_ACTION(name, rank_bit) \
    @hidden action name() { \
        tracker_seen.read(meta.seen, ENTRY); \
        meta.seen = lead <= LATE_SEQS ? meta.seen : 0; \
        tracker_seen.write(ENTRY, meta.seen | rank_bit); \
    }
SEEN_ACTION(tracker_mark, meta.rank_bit)
SEEN_ACTION(tracker_look, 0)

#endif
