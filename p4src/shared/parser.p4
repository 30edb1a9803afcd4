// Parser states, included in the body of each architecture's parser. Frames for other addresses
// are not parsed past Ethernet, so ordinary traffic is forwarded untouched whatever it holds.

state parse_ethernet {
    packet.extract(hdr.ethernet);
    // A Tofino's parser matches 32 bits at a time.
    transition select(hdr.ethernet.dst[47:16]) {
        SWITCH_MAC[47:16]: match_mac;
        default: accept;
    }
}

state match_mac {
    transition select(SWITCH_NUMBER(hdr.ethernet.dst)) {
        SWITCH_NUMBER(SWITCH_MAC): for_switch;
        default: between_switches;
    }
}

state between_switches {
    meta.link_level = 1;
    transition for_switch;
}

state for_switch {
    meta.for_switch = 1;
    transition select(hdr.ethernet.ether_type) {
        0x0800: parse_ipv4;
        default: accept;
    }
}

state parse_ipv4 {
    packet.extract(hdr.ipv4);
    // UDP, with no options, and not a fragment.
    transition select(hdr.ipv4.version_ihl, hdr.ipv4.fragment, hdr.ipv4.protocol) {
        (0x45, 0 &&& 0x3fff, 17): parse_udp;
        default: accept;
    }
}

state parse_udp {
    packet.extract(hdr.udp);
    transition select(hdr.udp.dst) {
        UDP_PORT: parse_netsum;
        default: accept;
    }
}

state parse_netsum {
    packet.extract(hdr.netsum);
    COPY_KEY(meta.keys, group);
    COPY_KEY(meta.keys, epoch);
    COPY_KEY(meta.keys, page);
    COPY_KEY(meta.keys, lane);
    // The kinds are 1 to 15.
    transition select(hdr.netsum.version, hdr.netsum.kind, hdr.udp.length) {
        (VERSION, 0, _): accept;
        (VERSION, 0 &&& 0xf0, UDP_EMPTY): parse_empty;
        (VERSION, 0 &&& 0xf0, UDP_FULL): parse_payload;
        default: accept;
    }
}

state parse_empty {
    meta.well_formed = 1;
    transition accept;
}

state parse_payload {
    EXTRACT_PAYLOAD
    meta.well_formed = 1;
    meta.has_words = 1;
    transition accept;
}
