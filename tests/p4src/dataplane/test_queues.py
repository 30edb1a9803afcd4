"""Layer priority and selective dropping, a packet at a time."""

import pytest
from p4src.dataplane.rig import Sent
from support.simulated.switch import cable

from netsum_controller.switches.entries import mac_number
from netsum_controller.switches.pipeline import action, key
from netsum_protocol import wire
from netsum_protocol.wire import Flag, Kind, TrafficClass
from netsum_softswitch import Shaping

GROUP = 1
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


def test_a_flush_publishes_nothing(rig):
    """The tracker forgets rank 0, so the slot fills and is not closed."""
    rig.contribute(GROUP, 0, 1)
    rig.send(GROUP, 0, Kind.PROBE, seq=1 + 2**31)
    assert rig.contribute(GROUP, 1, 1) == []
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
    ("kind", "expected"),
    [
        (Kind.PARTIAL, TrafficClass.RELIABLE),
        (Kind.RESULT, TrafficClass.RELIABLE),
        (Kind.ASK, TrafficClass.CONTROL),
        (Kind.HEARTBEAT, TrafficClass.CONTROL),
    ],
)
def test_each_packets_class(rig, kind, expected):
    for other in set(TrafficClass) - {expected}:
        rig.shed(other, 0)
    assert len(rig.send(GROUP, 1, kind)) == 1
    rig.shed(expected, 0)
    assert rig.send(GROUP, 1, kind) == []
    assert rig.count("shed_frames", expected) == 1


def test_a_racks_sum_is_classed_as_it_climbs(rig):
    rig.group(2, (2,), rack=0)
    rig.shed(TrafficClass.RELIABLE, 0)
    assert rig.contribute(2, 0, 1) == [] and rig.count("shed_frames", TrafficClass.RELIABLE) == 1


def test_ordinary_frames_have_a_class_too(rig):
    rig.shed(TrafficClass.ORDINARY, 0)
    assert rig.device.process(1, ORDINARY) == []


@pytest.mark.parametrize(("behind", "survivors"), [(0, 2), (4, 1)])
def test_a_filling_queue_sheds_words_first(rig, behind, survivors):
    rig.shed(TrafficClass.RELIABLE, 4)
    block(rig)
    order = [Kind.ASK, Kind.PARTIAL]
    for kind in order:
        rig.send(GROUP, 1, kind)
    for _ in range(behind):
        rig.device.process(1, ORDINARY)
    left = drain(rig)
    assert [each.header.kind for each in left if each != ORDINARY] == order[:survivors]
    assert left.count(ORDINARY) == behind
