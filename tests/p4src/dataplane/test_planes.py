"""A leaf and a spine that reach each other over UDP, a packet at a time."""

import pytest
from p4src.dataplane.rig import UDP_SPINES, UDP_UPLINK, Peer
from support.simulated.switch import SWITCH_IP

from netsum_protocol import wire
from netsum_protocol.wire import Flag, Kind

LEAF, STAR, SPINE = 1, 2, 3
RACK = 5
HOSTS, LEAVES = (0, 1, 2), (7, 8)
EVEN, ODD = map(Peer.at, UDP_SPINES)


@pytest.fixture(autouse=True)
def groups(rig):
    rig.group(LEAF, HOSTS, rack=RACK, plane=True)
    rig.group(STAR, (3, 4), priority=20)
    rig.group(SPINE, LEAVES, plane=True)


def descend(rig, kind, peer, words=(), **fields):
    fields = {"group": LEAF, "level": 1, "source": 9, "target": RACK} | fields
    return rig.inject(UDP_UPLINK, words, peer=peer, kind=kind, **fields)


def way(sent):
    return sent.to.port, sent.source_ip, sent.to.ip, sent.to.udp_port


@pytest.mark.parametrize(("seq", "spine"), [(64, EVEN), (65, ODD)])
def test_what_climbs_is_addressed_to_its_lanes_spine(rig, seq, spine):
    *absorbed, (whole,) = [rig.contribute(LEAF, rank, seq, rack_aux=3) for rank in HOSTS]
    (probe,) = rig.send(LEAF, 1, Kind.PROBE, seq=seq, level=1, target=3)
    assert absorbed == [[], []] and whole.words == rig.data(*HOSTS)
    for up, kind in ((whole, Kind.CONTRIBUTION), (probe, Kind.PROBE)):
        h = up.header
        assert way(up) == (UDP_UPLINK, SWITCH_IP, spine.ip, spine.udp_port)
        assert (h.kind, h.level, h.source, h.target) == (kind, 1, RACK, 3)


@pytest.mark.parametrize(("kind", "ranks"), [(Kind.RESULT, HOSTS), (Kind.PARTIAL, [2])])
def test_the_lanes_spine_reaches_the_rack(rig, kind, ranks):
    down = descend(rig, kind, ODD, rig.data(1), seq=5)
    assert [(d.to, d.header.level, d.words) for d in down] == [
        (Peer.at(rank), 1, rig.data(1)) for rank in ranks
    ]


def test_a_leaf_is_a_star_for_another_group(rig):
    rig.contribute(LEAF, 0, 1, target=1)
    (evicted,) = rig.contribute(STAR, 0, 2)
    assert (evicted.to, evicted.header.level, evicted.header.flags) == (Peer.at(1), 0, Flag.EVICTED)
    assert [result.to for result in rig.contribute(STAR, 1, 2)] == [Peer.at(3), Peer.at(4)]


def test_a_spine_sums_leaves(rig):
    assert rig.contribute(SPINE, 1, 8) == []
    results = rig.contribute(SPINE, 0, 8)
    assert [(r.to, r.header.kind, r.header.level, r.header.target, r.words) for r in results] == [
        (Peer.at(port), Kind.RESULT, 1, rack, rig.data(0, 1)) for rack, port in enumerate(LEAVES)
    ]


def test_a_sum_swept_from_a_spine_has_its_level(rig):
    rig.contribute(SPINE, 0, 8, target=1)
    (swept,) = rig.inject(wire.CPU_PORT, kind=Kind.SWEEP)
    assert (swept.to, swept.header.level, swept.words) == (Peer.at(LEAVES[1]), 1, rig.data(0))


STRAYS = {
    "another lane's spine": lambda rig: descend(rig, Kind.RESULT, ODD),
    "another socket of the spine's host": lambda rig: descend(
        rig, Kind.RESULT, EVEN._replace(udp_port=EVEN.udp_port + 1)
    ),
    "the spine, for another rack": lambda rig: descend(rig, Kind.RESULT, EVEN, target=RACK + 1),
    "the spine, for a star": lambda rig: descend(rig, Kind.RESULT, EVEN, group=STAR),
    "level 0 from the spine": lambda rig: descend(rig, Kind.CONTRIBUTION, EVEN, level=0),
    "a sweep from the spine": lambda rig: descend(rig, Kind.SWEEP, EVEN),
    "level 0 at a spine": lambda rig: rig.contribute(SPINE, 0, 1, level=0),
    "one leaf in another's name": lambda rig: rig.inject(
        LEAVES[0], kind=Kind.CONTRIBUTION, group=SPINE, level=1, source=1
    ),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_foreign_packet_is_counted_and_dropped(rig, name):
    assert STRAYS[name](rig) == []
    assert rig.drops("foreign") == 1 and not rig.slot_is_taken()


def test_an_echo_does_not_go_back_and_forth_between_switches(rig):
    (answer,) = rig.inject(0, kind=Kind.ECHO)
    assert rig.inject(0, **answer.header._asdict()) == [] and rig.drops("foreign") == 1
