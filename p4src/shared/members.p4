// Admits a packet only from where its rank joined. The rank's bit comes from the entry, never from
// the packet, so a sender cannot contribute in another's name.

control Members(in headers_t hdr, inout metadata_t meta) {
    @name(".admit") action admit(bit<32> rank_bit, bit<32> full) {
        meta.admitted = 1;
        meta.rank_bit = rank_bit;
        meta.full = full;
        meta.sender = GROUP_INDEX(hdr.netsum.owner);
    }

#ifndef TNA
    // At a plane's spine, whose members are leaves.
    @name(".admit_leaf") action admit_leaf(bit<32> rank_bit, bit<32> full) {
        admit(rank_bit, full);
        meta.link_level = 1;
    }
#endif

    @name(".members") table members {
        key = {
            KEY(meta.keys, group): exact @name("group");
            KEY(meta.keys, epoch): exact @name("epoch");
            hdr.netsum.source: exact @name("rank");
            meta.ingress_port: exact @name("port");
            hdr.ipv4.src: exact @name("ip");
            hdr.udp.src: exact @name("udp_port");
        }
        actions = { admit; IN_PLANES(admit_leaf) @defaultonly NoAction; }
        const default_action = NoAction;
        size = MEMBERS;
    }

    apply { members.apply(); }
}
