// The page table: which tracker entries and slots a run of 32 seqs uses, and at what priority.
// A policy is a set of these entries. Entries that name the same slots share them.

control Pages(in headers_t hdr, inout metadata_t meta) {
    // The chunk's slot is first_slot + (seq & slot_mask), so a page may fold onto fewer than 32
    // slots. priority is at least 2, and priority + layer_cap at most 255.
    @name(".map_page") action map_page(bit<2> mode, bit<(TRACKER_BITS - PAGE_BITS)> tracker_page,
                                       slot_t first_slot, slot_t slot_mask,
                                       bit<8> priority, bit<8> layer_cap) {
        meta.mode = mode;
        meta.tracker_page = tracker_page;
        meta.slot = first_slot;
        meta.offset = hdr.netsum.seq[SLOT_BITS - 1:0] & slot_mask;
        meta.priority = priority;
        meta.layer_term = LESSER(hdr.netsum.layer, layer_cap);
    }

    @name(".pages") table pages {
        key = {
            KEY(meta.keys, group): exact @name("group");
            // Masked with (ring / 32 - 1), this is the page of seq mod ring.
            KEY(meta.keys, page): ternary @name("page");
        }
        actions = { map_page; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PAGES;
    }

    apply { pages.apply(); }
}
