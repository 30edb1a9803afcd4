"""A leaf and a spine, a packet at a time."""

import pytest
from p4src.dataplane.rig import DOWNLINKS, OWN_MAC, UPLINKS, Peer
from support.simulated.switch import SWITCH_IP

from netsum_protocol import wire
from netsum_protocol.wire import Flag, Kind, State

LEAF, STAR, SPINE = 1, 2, 3
RACK = 5
HOSTS = (0, 1, 2)


@pytest.fixture(autouse=True)
def groups(rig):
    rig.group(LEAF, HOSTS, rack=RACK)
    rig.group(STAR, (3, 4), priority=20)
    rig.group(SPINE, DOWNLINKS)


def descend(rig, kind, words=(), **fields):
    fields = {"group": LEAF, "level": 1, "source": 9, "target": RACK} | fields
    return rig.inject(UPLINKS[0], words, kind=kind, **fields)


@pytest.mark.parametrize("flags", [0, Flag.CONGESTED])
@pytest.mark.parametrize("seq", [64, 65])
def test_a_racks_sum_climbs_on_its_lane(rig, seq, flags):
    fields = {"target": 1, "rack_aux": 3, "flags": flags, "global_rank": 700, "layer": 4}
    *absorbed, (up,) = [rig.contribute(LEAF, rank, seq, **fields) for rank in HOSTS]
    assert absorbed == [[], []] and not rig.slot_is_taken()
    assert (up.to, up.source_mac, up.source_ip) == (Peer.at(UPLINKS[seq % 2]), OWN_MAC, SWITCH_IP)
    h = up.header
    assert (h.kind, h.level, h.source, h.target, h.seq) == (Kind.CONTRIBUTION, 1, RACK, 3, seq)
    assert (h.flags, h.global_rank, h.layer, h.check) == (flags, 700, 4, 303)
    assert up.words == rig.data(*HOSTS)


def test_a_rack_of_one_climbs_with_no_slot(rig):
    rig.group(4, (5,), rack=1)
    (up,) = rig.contribute(4, 0, 2, rack_aux=1)
    assert (up.to.port, up.header.kind, up.words) == (UPLINKS[0], Kind.CONTRIBUTION, rig.data(0))
    assert not rig.slot_is_taken()


def test_only_complete_sums_climb(rig):
    rig.contribute(LEAF, 0, 1, target=1)
    (evicted,) = rig.contribute(STAR, 0, 2)
    rest = [rig.contribute(LEAF, rank, 1, target=1)[0] for rank in (1, 2)]
    for rank, piece in enumerate([evicted, *rest]):
        assert (piece.to, piece.source_mac) == (Peer.at(1), wire.SWITCH_MAC)
        h = piece.header
        assert (h.kind, h.group, h.level, h.bitmap) == (Kind.PARTIAL, LEAF, 0, 1 << rank)


def test_a_group_within_the_rack_is_a_star(rig):
    rig.contribute(STAR, 0, 1)
    results = rig.contribute(STAR, 1, 1)
    assert [(r.to.port, r.header.kind) for r in results] == [(3, Kind.RESULT), (4, Kind.RESULT)]


@pytest.mark.parametrize("kind", sorted(set(Kind) - {Kind.ECHO, Kind.SWEEP}))
def test_a_rank_speaks_for_its_rack_clear_of_the_slots(rig, kind):
    rig.contribute(LEAF, 0, 1)
    fields = {"seq": 1, "level": 1, "target": 2, "bitmap": 1 << RACK, "aux": 77}
    fields["op"] = wire.Op.MAX32 if kind == Kind.MAXIMUM else wire.Op.SUM
    (up,) = rig.send(LEAF, 1, kind, rig.data(9), **fields)
    assert up.to == Peer.at(UPLINKS[1]) and up.words == rig.data(9)
    assert up.header == wire.Header(kind=kind, group=LEAF, epoch=7, source=RACK, **fields)
    assert rig.events(LEAF, "climbed") == 1
    rig.contribute(LEAF, 1, 1)
    assert rig.contribute(LEAF, 2, 1)[0].words == rig.data(*HOSTS)


@pytest.mark.parametrize(
    ("kind", "fields", "ranks"),
    [
        (Kind.RESULT, {}, HOSTS),
        (Kind.HEARTBEAT, {}, HOSTS),
        (Kind.HEARTBEAT, {"flags": Flag.URGENT, "op": State.PEER_LOST}, HOSTS),
        (Kind.HEARTBEAT, {"flags": Flag.URGENT, "rack_aux": 2}, [2]),
        *((kind, {}, [1]) for kind in (Kind.PARTIAL, Kind.PROBE, Kind.RESEND, Kind.ASK)),
    ],
)
def test_who_gets_what_descends(rig, kind, fields, ranks):
    down = descend(rig, kind, rig.data(1), seq=64 + 4, bitmap=3, **fields)
    assert [(d.to, d.header.target) for d in down] == [(Peer.at(rank), rank) for rank in ranks]
    for d in down:
        h = d.header
        assert (h.kind, h.level, h.source, h.bitmap) == (kind, 1, 9, 3)
        assert (d.source_mac, d.words) == (wire.SWITCH_MAC, rig.data(1))
    assert rig.events(LEAF, "descended") == 1


def test_a_maximum_that_a_spine_did_not_take_descends_as_it_is(rig):
    (down,) = descend(rig, Kind.MAXIMUM, rig.data(1), seq=64 + 4, bitmap=3, op=wire.Op.MAX32)
    assert (down.to, down.header.kind, down.words) == (Peer.at(1), Kind.MAXIMUM, rig.data(1))


def test_a_spine_sums_racks(rig):
    assert rig.contribute(SPINE, 1, 8, bitmap=0b111) == []
    results = rig.contribute(SPINE, 0, 8, bitmap=0b111)
    assert [r.to for r in results] == [Peer.at(port) for port in DOWNLINKS]
    for rack, r in enumerate(results):
        h = r.header
        assert (h.kind, h.level, h.target, h.bitmap) == (Kind.RESULT, 1, rack, 0b11)
        assert (r.source_mac, r.source_ip, r.words) == (OWN_MAC, SWITCH_IP, rig.data(0, 1))


def test_a_spine_preempts(rig):
    rig.group(4, DOWNLINKS, priority=30)
    rig.contribute(SPINE, 0, 8, target=1)
    (victim,) = rig.contribute(4, 0, 9)
    h = victim.header
    assert (victim.to.port, h.group, h.level, h.flags) == (DOWNLINKS[1], SPINE, 1, Flag.EVICTED)


@pytest.mark.parametrize("level", [0, 1])
def test_a_sum_swept_from_a_spine_has_its_level(rig, level):
    rig.contribute(SPINE, 0, 8, target=1)
    (swept,) = rig.inject(wire.CPU_PORT, kind=Kind.SWEEP, level=level)
    assert (swept.to.port, swept.header.level, swept.words) == (DOWNLINKS[1], 1, rig.data(0))


STRAYS = {
    "level 1 in a group with no lanes": lambda rig: rig.contribute(STAR, 0, 1, level=1),
    "level 1 from a stranger": lambda rig: rig.inject(6, kind=Kind.RESULT, group=LEAF, level=1),
    "a host poses as the spine": lambda rig: rig.inject(
        6, to=OWN_MAC, kind=Kind.RESULT, group=LEAF, level=1, target=RACK
    ),
    "level 2": lambda rig: rig.contribute(LEAF, 0, 1, level=2),
    "level 0 at a spine": lambda rig: rig.contribute(SPINE, 0, 1, level=0),
    "one rack in another's name": lambda rig: rig.inject(
        DOWNLINKS[0], kind=Kind.CONTRIBUTION, group=SPINE, level=1, source=1
    ),
    "level 0 from the spine": lambda rig: descend(rig, Kind.CONTRIBUTION, level=0),
    "from the spine, with no lanes": lambda rig: descend(rig, Kind.RESULT, group=STAR, target=0),
    "from the spine, for another rack": lambda rig: descend(rig, Kind.RESULT, target=RACK + 1),
    "a sweep from the spine": lambda rig: descend(rig, Kind.SWEEP),
    "an echo between switches": lambda rig: descend(rig, Kind.ECHO),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_foreign_packet_is_counted_and_dropped(rig, name):
    assert STRAYS[name](rig) == []
    assert rig.drops("foreign") == 1 and not rig.slot_is_taken()


@pytest.mark.parametrize("kind", [0, 16, 255])
def test_an_unknown_kind_is_malformed(rig, kind):
    assert rig.send(STAR, 0, kind) == [] and rig.drops("malformed") == 1


def test_an_old_epoch_does_not_descend(rig):
    assert descend(rig, Kind.RESULT, epoch=6) == [] and rig.drops("no_route") == 1
