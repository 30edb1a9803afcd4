"""Ports with a rate, in simulated time. At 8 Mbit/s a byte takes a microsecond."""

import struct

import pytest
from softswitch.programs import INSERT, Program, assign, call, multicast, ref

from netsum_softswitch import Device, Shaping, SoftSwitch, UdpPorts

RATE = 8e6
URGENT = 1000
"""A frame's priority is its number over this."""
HEADER = struct.Struct("!BBHIHH")


def reporter(*egress, tick_ns=1000):
    """Sends a frame to its port or group, with what egress was told of the queue."""
    program = Program(port=8, group=8, number=16, waited=32, ahead=16, behind=16)
    program.header("extra", {f"word{n}": 128 for n in range(25)})
    program.ingress(
        assign("std.egress_spec", "h.port"),
        assign("std.mcast_grp", "h.group"),
        assign("std.priority", ("/", "h.number", URGENT)),
    )
    program.egress(
        assign("h.waited", "std.deq_timedelta"),
        assign("h.ahead", "std.enq_qdepth"),
        assign("h.behind", "std.deq_qdepth"),
        *egress,
    )
    return Device(program.info, program.bytes(), tick_ns)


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


def test_the_highest_priority_leaves_first_and_sees_only_its_own_queue():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=1000))
    left = offer(device, [0, 1, 2, 3000, 7000, 3001])
    # An urgent frame does not wait for the others' batch.
    assert device.wakeup() == 100
    # Nor does it overtake those whose turn came before it arrived.
    left += offer(device, [7001], now=450) + device.release(9000)
    assert reports(left) == [
        *[(0, 0, 0, 0), (7000, 100, 0, 0), (3000, 200, 0, 1), (3001, 300, 1, 0)],
        *[(1, 400, 0, 1), (7001, 50, 0, 0), (2, 600, 1, 0)],
    ]


def test_a_full_queue_counts_its_drops_and_leaves_other_priorities_their_room():
    device = reporter()
    device.shape(1, Shaping(RATE, queue=300))
    offer(device, [*range(10), 1000, 1001])
    assert [device.queue_counts(1, each) for each in (0, 1, None)] == [
        (3, 6, 0),
        (2, 0, 0),
        (5, 6, 0),
    ]
    assert len(device.release(9000)) == 5
    assert (device.queue_counts(1), device.queue_counts(2)) == ((0, 6, 0), (0, 0, 0))


def test_what_egress_drops_is_counted_and_takes_no_time():
    device = reporter(assign("std.egress_spec", ("*", ("&", "h.number", 1), 511)))
    device.shape(1, Shaping(RATE, queue=1000))
    left = offer(device, range(6)) + device.release(9000)
    assert [report[:2] for report in reports(left)] == [(0, 0), (2, 100), (4, 200)]
    assert device.queue_counts(1).discarded == 3


def test_a_fast_link_keeps_its_rate_and_wakes_for_each_frame():
    device = reporter(tick_ns=1)
    device.shape(1, Shaping(100e9, queue=10**6, batch=0))
    left = offer(device, range(101), size=306)
    while due_ns := device.core.wakeup():
        (frame,) = device.core.release(due_ns)
        left.append(frame)
    waits = [waited for _, waited, *_ in reports(left)]
    assert waits == pytest.approx([24.48 * n for n in range(101)], abs=1.01)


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
