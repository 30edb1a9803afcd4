"""Ports with a rate, in simulated time. At 8 Mbit/s a byte takes a microsecond."""

import struct

import pytest
from softswitch.programs import INSERT, Program, assign, call, multicast, ref

from netsum_softswitch import Shaping, SoftSwitch, UdpPorts

RATE = 8e6
HEADER = struct.Struct("!BBHIHH")


def reporter(*egress):
    """Sends a frame to its port or group, with what egress was told of the queue."""
    program = Program(port=8, group=8, number=16, waited=32, ahead=16, behind=16)
    program.header("extra", {f"word{n}": 128 for n in range(25)})
    program.ingress(assign("std.egress_spec", "h.port"), assign("std.mcast_grp", "h.group"))
    return program.egress(
        assign("h.waited", "std.deq_timedelta"),
        assign("h.ahead", "std.enq_qdepth"),
        assign("h.behind", "std.deq_qdepth"),
        *egress,
    ).device()


def offer(device, numbers, now=0, port=1, group=0, size=100):
    frames = (HEADER.pack(port, group, n, 0, 0, 0).ljust(size, bytes([n % 256])) for n in numbers)
    return [out for frame in frames for out in device.process(0, frame, now)]


def reports(frames):
    """(number, waited, ahead, behind) of each frame."""
    return [HEADER.unpack_from(frame)[2:] for _, frame in frames]


def test_the_program_sees_each_frames_wait_and_depth():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=1000))
    assert reports(offer(device, range(4), now=50)) == [(0, 0, 0, 0)]
    assert device.release(149) == []
    assert reports(device.release(150)) == [(1, 100, 0, 2)]
    assert device.wakeup() == 350
    # A late caller adds nothing to the wait.
    assert reports(device.release(9000)) == [(2, 200, 1, 1), (3, 300, 2, 0)]
    assert device.wakeup() is None


def test_a_full_queue_drops_the_newest_and_has_room_again_once_frames_are_due():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=300))
    left = offer(device, range(10)) + offer(device, [10, 11], now=100) + device.release(9000)
    assert [number for number, *_ in reports(left)] == [0, 1, 2, 3, 10]


def test_an_idle_port_saves_up_one_burst_and_no_more():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=0, burst=500))
    assert [len(offer(device, range(20), now)) for now in (1000, 1200, 10**9)] == [6, 2, 6]


def test_a_backlog_leaves_at_the_rate_and_in_batches():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=100_000))
    left, visits = offer(device, range(1000)), 0
    while due := device.wakeup():
        left += device.release(due)
        visits += 1
    assert [report[:2] for report in reports(left)] == [(n, 100 * n) for n in range(1000)]
    assert visits <= 50


def test_the_rate_counts_what_egress_emits():
    device = reporter(call("add_header", ref("header", "extra")))
    device.shape(1, Shaping(RATE, queue=1000))
    left = offer(device, range(3)) + device.release(9000)
    assert [waited for _, waited, *_ in reports(left)] == [0, 500, 1000]


def test_each_replica_waits_for_its_own_port_and_keeps_its_payload():
    device = reporter()
    device.write([multicast(INSERT, 1, [(1, 0), (2, 0), (3, 0)])])
    device.shape(1, Shaping(RATE, queue=1000))
    device.shape(2, Shaping(RATE / 4, queue=1000))
    left = offer(device, range(3), group=1) + device.release(250) + device.release(9000)
    for port, takes in ((1, 100), (2, 400), (3, 0)):
        own = [each for each in left if each[0] == port]
        assert [report[:2] for report in reports(own)] == [(n, n * takes) for n in range(3)]
        assert [frame[HEADER.size :] for _, frame in own] == [bytes([n]) * 88 for n in range(3)]


def test_impossible_shaping_is_refused():
    for rate in (0, -1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="a rate is"):
            Shaping(rate, 1000)
    with pytest.raises(ValueError, match="a queue is"):
        Shaping(RATE, -1)
    with pytest.raises(ValueError, match="ports are"):
        reporter().shape(512, Shaping(RATE, 1000))
    ports = UdpPorts(count=1, host="127.0.0.1", mac="02:00:00:00:00:01", udp_port=20051)
    with pytest.raises(ValueError, match="a rate for port 2"):
        SoftSwitch(ports, shaping={2: Shaping(RATE, 1000)})
