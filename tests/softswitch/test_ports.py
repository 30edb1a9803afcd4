"""UDP ports and their faults. The mirror program shows each frame as the pipeline saw it."""

import random
import socket
import struct
import time
from collections import Counter
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from softswitch.programs import Program, assign, mirror
from softswitch.running import HOST, MAC, UDP_PORT, captured, plugged, running
from support.waiting import until

from netsum_p4runtime import LOAD_COUNTER
from netsum_softswitch import Faults, Shaping

HEADERS = 42
UDP_SEGMENT = 103
BATCH = 100
"""Few enough datagrams for the smallest socket buffer that Linux has by default."""


def test_a_datagram_becomes_a_frame_from_its_sender():
    with running(mirror().config()) as (switch, _, _), plugged(switch, 2) as host:
        host.send(b"payload")
        expected = (
            Ether(dst=MAC, src="02:00:00:00:00:02")
            / IP(src=HOST, dst=HOST, id=0)
            / UDP(sport=host.getsockname()[1], dport=UDP_PORT, chksum=0)
            / b"payload"
        )
        assert host.recv(2000) == bytes(expected)


@pytest.mark.parametrize("offload", [True, False])
def test_datagrams_keep_their_bounds_order_and_address(offload):
    rng = random.Random(1)
    with (
        running(mirror().config(), offload=offload) as (switch, _, _),
        plugged(switch, 1) as one,
        plugged(switch, 1) as other,
    ):
        total = 0
        for _ in range(60):
            waiting = []
            for host in rng.choices([one, other], k=2):
                size = rng.choice([1, 41, 1472, 9000])
                data = rng.randbytes(rng.randint(1, min(64 * size, 65000)))
                host.sendmsg([data], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", size))])
                waiting += [(host, data[at : at + size]) for at in range(0, len(data), size)]
            for host, payload in waiting:
                assert host.recv(65536)[HEADERS:] == payload
            total += len(waiting)
        # Mirrored, the first is too long for a datagram, and the second is the longest that fits.
        for size in (65508 - HEADERS, 65507 - HEADERS, 0):
            one.send(bytes(size))
        assert [len(one.recv(65536)) for _ in range(2)] == [65507, HEADERS]
        until(lambda: switch.counts(1) == (total + 3, total + 2, 1))


def test_the_load_is_the_time_that_frames_waited_for_the_switch():
    def load(index=0):
        cells = client.read(counter_entry={"counter_id": LOAD_COUNTER})
        return cells[index].data.packet_count / 1e6

    with running(mirror().config()) as (switch, _, client), plugged(switch, 1) as host:
        # The kernel takes a moment to begin stamping frames.
        until(lambda: host.send(b"first") and host.recv(2000) and load())
        before, began = load(), time.time()
        with switch._loop._paused(1):
            host.send(b"waits")
            sent = time.time()
            until(lambda: time.time() > sent + 0.05)
            host.send(b"is not counted twice")
        assert host.recv(2000)
        until(lambda: load() - before >= 0.05 and load(1))
        assert 0.04 <= load(1) < load()
        assert load() - before <= time.time() - began


def test_a_running_port_takes_a_loss_each_way_and_a_rate():
    with running(mirror().config()) as (switch, _, _), plugged(switch, 1) as host:
        for chances, lost in (((1, 0), (1, 0)), ((0, 1), (1, 1))):
            switch.set_loss(1, *chances)
            host.send(b"lost")
            until(lambda lost=lost: switch.losses(1)[:2] == lost)
        switch.set_loss(1, 0, 0)
        switch.shape(1, Shaping(rate=1e3, queue=0))
        host.send(bytes(1000))
        host.send(b"finds no room")
        assert len(host.recv(2000)) == HEADERS + 1000
        until(lambda: switch.device.queue_counts(1).overflowed == 1)
        with pytest.raises(ValueError, match="probability"):
            switch.set_loss(1, 2, 0)
        with pytest.raises(KeyError, match="no open port 9"):
            switch.set_loss(9, 0, 0)


def test_only_whole_udp_datagrams_leave():
    to_port = Program().ingress(assign("std.egress_spec", 1))
    with running(to_port.config()) as (switch, _, client), plugged(switch, 1) as host:

        def frame(payload, **ip):
            ether, udp = Ether(dst=MAC, src=MAC), UDP(dport=host.getsockname()[1])
            return bytes(ether / IP(src=HOST, dst=HOST, **ip) / udp / payload)

        bad = [b"x", frame(b"cut")[:-1], frame(b"a", flags="MF"), frame(b"b", proto=6)]
        for each in [*bad, frame(b"options", options=[b"\x01" * 8]), frame(b"padded") + bytes(9)]:
            client.send(packet={"payload": each})
        assert [host.recv(99), host.recv(99)] == [b"options", b"padded"]
        assert switch.counts(1).unsent == len(bad)


def test_a_capture_holds_what_the_program_saw_and_emitted(tmp_path):
    with (
        running(mirror().config(), pcap=tmp_path / "new") as (switch, _, _),
        plugged(switch, 2) as host,
    ):
        host.send(b"payload")
        seen = host.recv(99)
    arrived, left = captured(tmp_path / "new/port2.pcap")
    assert arrived == seen == left[HEADERS:]
    assert captured(tmp_path / "new/port1.pcap") == []


def test_a_capture_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "port2.pcap").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"port2\.pcap: No space left"), running(pcap=tmp_path):
        pass


def test_an_idle_switch_sleeps():
    others = set(Path("/proc/self/task").iterdir())
    with (
        running(mirror().config(), Faults(reorder=1)) as (switch, _, _),
        plugged(switch, 1) as host,
    ):
        host.send(b"held, and then released by the timer")
        host.recv(99)
        tasks = set(Path("/proc/self/task").iterdir()) - others
        (task,) = (t for t in tasks if (t / "comm").read_text() == "softswitch\n")

        def asleep():
            before = (task / "status").read_text().splitlines()[-2:]
            host.settimeout(0.05)
            with pytest.raises(TimeoutError):
                host.recv(99)
            status = (task / "status").read_text()
            return "S (sleeping)" in status and status.splitlines()[-2:] == before

        until(asleep)


def mirrored(faults, count=2000):
    """What returns of count numbered datagrams. None of the faults may hold a frame back."""
    replies = []
    with running(mirror().config(), faults) as (switch, _, client), plugged(switch, 1) as host:
        for start in range(0, count, BATCH):
            for number in range(start, start + BATCH):
                host.send(struct.pack("!Q", number))
            until(lambda start=start: switch.counts(1).received == start + BATCH)
            # Loading a pipeline waits for the data path to finish its turn.
            client.load(mirror().config())
            while len(replies) < switch.counts(1).sent:
                replies.append(host.recv(99))
    return replies


def numbers(replies):
    return [int.from_bytes(reply[HEADERS:], "big") for reply in replies]


def test_the_seed_decides_the_faults_in_both_directions():
    first, again, other = (numbers(mirrored(Faults(0.1, 0.05, seed=seed))) for seed in (1, 1, 2))
    assert first == again != other
    copies = Counter(first)
    assert len(copies) / 2000 == pytest.approx(0.9 * 0.9, abs=0.04)
    assert len(first) / 2000 == pytest.approx((0.9 * 1.05) ** 2, abs=0.04)


def test_corruption_flips_a_bit_of_the_payload_on_each_link():
    replies = mirrored(Faults(corrupt=1), count=BATCH)
    flipped = [(number ^ sent).bit_count() for sent, number in enumerate(numbers(replies))]
    assert len(flipped) == BATCH
    assert set(flipped) - {0} == {1, 2}


def test_reordering_loses_nothing():
    with (
        running(mirror().config(), Faults(reorder=0.3)) as (switch, _, _),
        plugged(switch, 1) as host,
    ):
        data = struct.pack("!64Q", *range(64))
        host.sendmsg([data], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 8))])
        order = numbers([host.recv(99) for _ in range(64)])
    assert order != sorted(order) == list(range(64))
