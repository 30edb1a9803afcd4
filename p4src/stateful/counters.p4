// Packet counters. shared/metadata.p4 lists their indices.

@name(".events") counter<bit<(GROUP_BITS + 4)>>(1 << (GROUP_BITS + 4), CounterType.packets) events;
@name(".evictions") counter<bit<GROUP_BITS>>(1 << GROUP_BITS, CounterType.packets) evictions;
@name(".occupancy") counter<bit<2>>(4, CounterType.packets) occupancy;
@name(".drops") counter<bit<3>>(8, CounterType.packets) drops;

@hidden action count_event(in bit<GROUP_BITS> group, in bit<4> event) {
    events.count(group ++ event);
}

// By the victim's group. Group 0 counts spoiled victims.
@hidden action count_eviction(in bit<GROUP_BITS> group) { evictions.count(group); }

@hidden action count_occupancy(in bit<2> change) { occupancy.count(change); }

@hidden action count_drop(in bit<3> reason) { drops.count(reason); }
