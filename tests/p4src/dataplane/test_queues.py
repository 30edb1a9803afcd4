"""Droppable sums, layer priority and selective dropping, a packet at a time."""

import pytest
from p4src.dataplane.rig import DOWNLINKS, Sent
from support.simulated.switch import cable

from netsum_controller.switches.entries import mac_number
from netsum_controller.switches.pipeline import action, key
from netsum_protocol import wire
from netsum_protocol.wire import Flag, Kind, TrafficClass
from netsum_softswitch import Shaping

GROUP = 1
SMALL = Flag.DROPPABLE | Flag.SMALL
ORDINARY = (
    mac_number(cable(0, 0).mac).to_bytes(6, "big") + bytes(6) + b"\x08\x00" + bytes(range(50))
)


@pytest.fixture(autouse=True)
def group(rig):
    rig.group(GROUP, (0, 1))
    rig.write({key("hosts", mac=mac_number(cable(0, 0).mac)): action("forward", port=0)})


def block(rig):
    """Frames for port 0 wait until they are drained."""
    rig.device.shape(0, Shaping(rate=1e6, queue=1 << 20))
    assert rig.device.process(1, ORDINARY) == [(0, ORDINARY)]


def drain(rig):
    return [f if f == ORDINARY else Sent.parse(0, f) for _, f in rig.device.release(10**7)]


@pytest.mark.parametrize("ports", [(2,), (2, 3), DOWNLINKS], ids=["alone", "star", "spine"])
def test_only_the_reducer_publishes_a_droppable_sum(rig, ports):
    rig.group(2, ports)
    ranks = range(len(ports))
    *_, (whole,) = [rig.contribute(2, rank, 1, flags=Flag.DROPPABLE) for rank in ranks]
    h = whole.header
    assert (whole.to.port, h.kind, h.bitmap) == (ports[0], Kind.PARTIAL, 2 ** len(ports) - 1)
    assert whole.words == rig.data(*ranks) and not rig.slot_is_taken()
    assert (rig.events(2, "whole"), rig.events(2, "summed")) == (1, 0)


def test_a_flush_publishes_nothing(rig):
    """The tracker forgets rank 0, so the slot fills and is not closed."""
    rig.contribute(GROUP, 0, 1, flags=Flag.DROPPABLE)
    rig.send(GROUP, 0, Kind.PROBE, seq=1 + 2**31)
    assert rig.contribute(GROUP, 1, 1, flags=Flag.DROPPABLE) == []
    (whole,) = rig.send(GROUP, 0, Kind.FLUSH, seq=1)
    assert (whole.header.kind, whole.header.bitmap) == (Kind.PARTIAL, 0b11)


def test_front_layers_and_heartbeats_go_first(rig):
    rig.queues({0: 1, 8: 0, 16: 4, wire.HEARTBEAT_LAYER: 7})
    block(rig)
    rig.send(GROUP, 1, Kind.PARTIAL, layer=8, aux=5)
    rig.device.process(1, ORDINARY)
    rig.send(GROUP, 1, Kind.PARTIAL, aux=4)
    rig.send(GROUP, 1, Kind.PARTIAL, layer=16, aux=2)
    rig.send(GROUP, 0, Kind.HEARTBEAT, layer=16, flags=Flag.URGENT, aux=3)
    rig.send(GROUP, 1, Kind.HEARTBEAT, aux=1)
    left = [each if each == ORDINARY else (each.header.aux, each.dscp >> 3) for each in drain(rig)]
    assert left == [(1, 7), (2, 4), (3, 4), ORDINARY, (4, 1), (5, 0)]


def test_the_controllers_frames_go_with_heartbeats(rig):
    rig.queues({16: 4, wire.HEARTBEAT_LAYER: 7})
    block(rig)
    rig.send(GROUP, 1, Kind.PARTIAL, layer=16)
    rig.device.process(wire.CPU_PORT, ORDINARY)
    assert [each == ORDINARY for each in drain(rig)] == [True, False]


@pytest.mark.parametrize(
    ("kind", "flags", "expected", "precedence"),
    [
        (Kind.PARTIAL, SMALL, TrafficClass.SMALL, 2),
        (Kind.PARTIAL, Flag.DROPPABLE, TrafficClass.DROPPABLE, 1),
        (Kind.PARTIAL, Flag.SMALL, TrafficClass.RELIABLE, 0),
        (Kind.RESULT, SMALL, TrafficClass.RELIABLE, 0),
        (Kind.ASK, SMALL, TrafficClass.CONTROL, 0),
        (Kind.HEARTBEAT, 0, TrafficClass.CONTROL, 0),
    ],
)
def test_each_packets_class(rig, kind, flags, expected, precedence):
    for other in set(TrafficClass) - {expected}:
        rig.shed(other, 0)
    assert [each.dscp for each in rig.send(GROUP, 1, kind, flags=flags)] == [precedence << 1]
    rig.shed(expected, 0)
    assert rig.send(GROUP, 1, kind, flags=flags) == []
    assert rig.count("shed_frames", expected) == 1


def test_a_racks_sum_is_classed_as_it_climbs(rig):
    rig.group(2, (2,), rack=0)
    sums = [rig.contribute(2, 0, n, flags=f)[0] for n, f in enumerate((0, Flag.DROPPABLE, SMALL))]
    assert [each.dscp >> 1 for each in sums] == [0, 1, 2]


def test_an_evicted_sum_is_not_shed_for_its_winners_sake(rig):
    rig.group(2, (2, 3), priority=99)
    rig.shed(TrafficClass.SMALL, 0)
    rig.contribute(GROUP, 0, 1)
    assert [each.header.group for each in rig.contribute(2, 0, 2, flags=SMALL)] == [GROUP]


def test_ordinary_frames_have_a_class_too(rig):
    rig.shed(TrafficClass.ORDINARY, 0)
    assert rig.device.process(1, ORDINARY) == []


@pytest.mark.parametrize(("behind", "survivors"), [(0, 3), (4, 2), (12, 1)])
def test_a_filling_queue_sheds_small_gradients_first(rig, behind, survivors):
    rig.shed(TrafficClass.SMALL, 4)
    rig.shed(TrafficClass.DROPPABLE, 12)
    block(rig)
    order = [0, Flag.DROPPABLE, SMALL]
    for flags in order:
        rig.send(GROUP, 1, Kind.PARTIAL, flags=flags)
    for _ in range(behind):
        rig.device.process(1, ORDINARY)
    left = drain(rig)
    assert [each.header.flags & SMALL for each in left if each != ORDINARY] == order[:survivors]
    assert left.count(ORDINARY) == behind
