// Packet counters, included in Stages. shared/metadata.p4 lists their indices.

@name(".events") COUNTER(GROUP_BITS + 4) events;
@name(".evictions") COUNTER(GROUP_BITS) evictions;
@name(".occupancy") COUNTER(2) occupancy;
@name(".drops") COUNTER(3) drops;

@hidden action count_event() { events.count(meta.sender ++ meta.event); }

// By the victim's group. Group 0 counts spoiled victims.
@hidden action count_eviction() { evictions.count(GROUP_INDEX(hdr.netsum.owner)); }

@hidden action count_occupancy() { occupancy.count(meta.change); }

@hidden action count_drop() { drops.count(meta.drop); }
