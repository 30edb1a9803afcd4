"""Traffic for what a star of plain jobs never meets: racks, planes, baselines and queues."""

from itertools import cycle, islice

from p4src.dataplane.rig import DOWNLINKS, UDP_SPINES, UDP_UPLINK, UPLINKS, Peer, Rig

from netsum_controller.switches.entries import MODE_HOLD
from netsum_p4runtime import p4runtime
from netsum_protocol.wire import TARGET_ALL, Contest, Flag, Kind, TrafficClass

LEAF, PLANE_LEAF = 900, 906
GROUPS = {
    LEAF: {"ports": (0, 1, 2), "rack": 1},
    901: {"ports": DOWNLINKS, "priority": 12},
    902: {"ports": (3, 4), "mode": MODE_HOLD, "baseline": {"untracked": 1, "through_reducer": 1}},
    903: {"ports": (3, 4, 5), "baseline": {"untracked": 1, "contest": Contest.HALVING}},
    904: {"ports": (6, 7), "baseline": {"contest": Contest.ALWAYS}},
    905: {"ports": (7, 8), "baseline": {"contest": Contest.HALF}},
    PLANE_LEAF: {"ports": (0, 1, 2), "rack": 1, "plane": True},
    907: {"ports": (3, 4), "plane": True},
}
RELAYED = [
    *((kind, 0) for kind in (Kind.PARTIAL, Kind.RESULT, Kind.PROBE, Kind.HEARTBEAT)),
    (Kind.HEARTBEAT, Flag.URGENT),
]


def run(words, device_type, random, rounds):
    rig = Rig(words, device_type)
    for group, settings in GROUPS.items():
        rig.group(group, **settings)
    # One queue for all, and no depth that can be reached: BMv2's threads would decide the rest.
    rig.queues(dict.fromkeys(range(256), 5))
    rig.shed(TrafficClass.CONTROL, 10_000)

    for seq, (kind, flags) in enumerate(islice(cycle(RELAYED), rounds)):
        # Alone a chunk finds the slot free. In pairs they fight for it.
        groups = random.sample(sorted(GROUPS), random.choice((1, 2)))
        arrivals = [(group, rank) for group in groups for rank in range(len(rig.ports[group]))]
        arrivals.append(random.choice(arrivals))
        random.shuffle(arrivals)
        marks = {"layer": random.randrange(256), "rack_aux": 1}
        for group, rank in arrivals:
            rig.contribute(group, rank, 1000 * group + seq, target=seq % 2, **marks)
        for group in groups:
            ending = random.choice((Kind.PROBE, Kind.FLUSH, Kind.FLUSH, Kind.RESULT))
            target = TARGET_ALL if ending == Kind.RESULT else seq % 2
            rig.send(group, 0, ending, seq=1000 * group + seq, target=target)
        relayed = {"seq": seq, "level": 1, "flags": flags, "target": 1, "rack_aux": 2}
        rig.send(LEAF, seq % 3, kind, **relayed)
        rig.inject(UPLINKS[seq % 2], kind=kind, group=LEAF, **relayed)
        rig.send(PLANE_LEAF, seq % 3, kind, **relayed)
        for spine in map(Peer.at, UDP_SPINES):
            rig.inject(UDP_UPLINK, peer=spine, kind=kind, group=PLANE_LEAF, **relayed)
        rig.inject(seq % 3, kind=Kind.ECHO, target=seq % 2 * TARGET_ALL)

    rig.shed(TrafficClass.RELIABLE, 0)
    for kind in (Kind.PROBE, Kind.PARTIAL):
        rig.send(LEAF, 0, kind, level=1)
    rig.shed(TrafficClass.RELIABLE, 0, p4runtime.Update.DELETE)
