"""Ports on veths, wires and captures, between hosts whose kernels judge what arrives."""

import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether
from softswitch.programs import Program, assign
from softswitch.running import captured, running
from support.namespaces import mac, star
from support.waiting import until

from netsum_softswitch import Faults, Shaping, SoftSwitch, VethPorts, Wire

UDP_SEGMENT, UDP_GRO = 103, 104
FAMILIES = [(socket.AF_INET, "10.0.0.2"), (socket.AF_INET6, "fd00::2")]
PORTS = VethPorts({1: "p1", 2: "p2"})
ETHER = Ether(src=mac(1), dst=mac(2))


@contextmanager
def crossover(centre, **options):
    """A switch whose program sends what enters either port out of the other."""
    program = Program().ingress(assign("std.egress_spec", ("^", "std.ingress_port", 3)))
    # gRPC connects on threads of its own, so only the ports are in the namespace.
    with running(program.config(), ports=Inside(centre), **options) as (switch, _, _):
        yield switch


class Inside:
    numbers, wrap = PORTS.numbers, PORTS.wrap

    def __init__(self, namespace):
        self._namespace = namespace

    def open(self, number):
        with self._namespace.entered():
            return PORTS.open(number)


@contextmanager
def wired(centre, faults):
    with ExitStack() as stack:
        with centre.entered():
            stack.enter_context(Wire("p1", "p2", faults))
        yield


def with_fresh_checksums(frame):
    packet = Ether(frame)
    for layer in (IP, TCP, UDP):
        if layer in packet:
            del packet[layer].chksum
    return bytes(packet)


def stream(hosts, family, address, data):
    listener = hosts[2].socket(family, socket.SOCK_STREAM)
    listener.bind((address, 0))
    listener.listen()
    sender = hosts[1].socket(family, socket.SOCK_STREAM)
    sender.connect(listener.getsockname())
    with listener.accept()[0] as receiver, ThreadPoolExecutor(1) as thread:
        receiver.settimeout(sender.gettimeout())
        thread.submit(lambda: (sender.sendall(data), sender.close()))
        with receiver.makefile("rb") as file:
            return file.read()


@pytest.mark.parametrize("offloads", [True, False])
@pytest.mark.parametrize(("family", "address"), FAMILIES)
def test_the_program_sees_tcp_as_a_wire_carries_it(tmp_path, offloads, family, address):
    data = random.Random(1).randbytes(300_001)
    with star(offloads=offloads) as (centre, hosts), crossover(centre, pcap=tmp_path):
        tap = hosts[2].tap("eth0")
        assert stream(hosts, family, address, data) == data
        longest = max(len(tap.recv(1 << 16)) for _ in range(12))
    assert (longest > 1514) == offloads
    frames = captured(tmp_path / "port1.pcap")
    assert sorted(frames) == sorted(captured(tmp_path / "port2.pcap"))
    assert max(map(len, frames)) == 1514
    assert sum(map(len, frames)) > len(data)
    assert frames == [with_fresh_checksums(frame) for frame in frames]


@pytest.mark.parametrize("offloads", [True, False])
@pytest.mark.parametrize(("family", "address"), FAMILIES)
def test_datagrams_keep_their_bounds(tmp_path, offloads, family, address):
    rng = random.Random(2)
    with star(offloads=offloads) as (centre, hosts), crossover(centre, pcap=tmp_path) as switch:
        sender, receiver = (hosts[n].socket(family, socket.SOCK_DGRAM) for n in (1, 2))
        receiver.bind((address, 9000))
        sender.connect((address, 9000))
        sent = []
        for size in (1, 33, 1452, 700, 1452):
            data = rng.randbytes(44 * size + rng.randrange(size))
            sender.sendmsg([data], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", size))])
            payloads = [data[at : at + size] for at in range(0, len(data), size)]
            assert [receiver.recv(2000) for _ in payloads] == payloads
            sent += payloads
        until(lambda: switch.counts(2).sent == switch.counts(1).received >= len(sent))
        receiver.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        sender.sendmsg([bytes(9000)], [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 1000))])
        assert len(receiver.recv(9999)) == (9000 if offloads else 1000)
        carried = sum(map(len, sent)) + 9000 + (len(sent) + 9) * (42 if "." in address else 62)
        until(lambda: switch.byte_counts(2)[1] == switch.byte_counts(1)[0] >= carried)
    frames = [frame for frame in captured(tmp_path / "port1.pcap") if UDP in Ether(frame)]
    assert [bytes(Ether(frame)[UDP].payload) for frame in frames[: len(sent)]] == sent
    assert frames == [with_fresh_checksums(frame) for frame in frames]


def test_tcp_survives_every_fault():
    data = random.Random(3).randbytes(1_000_000)
    faults = Faults(loss=0.01, duplicate=0.02, reorder=0.02, corrupt=0.02, delay=0.0005)
    with star() as (centre, hosts), wired(centre, faults):
        assert stream(hosts, *FAMILIES[0], data) == data


def test_joining_changes_no_frame():
    """The far veth splits each train again, so a frame that joined wrongly arrives changed."""
    rng = random.Random(4)
    frames, sequence = [], 0
    for number in range(400):
        size = rng.choice([100] * 8 + [0, 7, 200])
        flags = rng.choice(["A"] * 12 + ["PA", "FA", "AC", "AE", "AU"])
        transport = TCP(seq=sequence, flags=flags) if number // 50 % 2 else UDP(dport=9)
        sequence += size + (rng.random() < 0.05)
        ip = IP(src="10.0.0.1", dst="10.0.0.2", id=number + (rng.random() < 0.05))
        link = ETHER / Dot1Q(vlan=7) if rng.random() < 0.05 else ETHER
        frame = bytearray(bytes(link / ip / transport / rng.randbytes(size)))
        if rng.random() < 0.1:
            frame[rng.randrange(18, len(frame))] ^= 1 << rng.randrange(8)
        frames.append(bytes(frame[: rng.randrange(30, 60)] if rng.random() < 0.03 else frame))
    with (
        star(offloads=False, addressed=False) as (centre, hosts),
        wired(centre, Faults(delay=0.002)),
    ):
        near, far = hosts[1].tap("eth0"), hosts[2].tap("eth0")
        for start in range(0, len(frames), 50):
            batch = frames[start : start + 50]
            for frame in batch:
                near.send(frame)
            # A tap is given frames without their VLAN tags.
            untagged = [f[:12] + f[16:] if f[12:14] == b"\x81\0" else f for f in batch]
            assert [far.recv(2000) for _ in batch] == untagged


def test_the_program_sees_vlan_tags_and_nothing_passes_the_mtu(tmp_path):
    tagged = bytes(ETHER / Dot1Q(vlan=7, prio=3) / IP(src="10.0.0.1", dst="10.0.0.2") / b"tag")
    with star() as (centre, hosts), crossover(centre, pcap=tmp_path) as switch:
        centre.ip("link set p2 mtu 1300")
        hosts[1].tap("eth0").send(tagged)
        sender = hosts[1].socket(socket.AF_INET, socket.SOCK_DGRAM)
        segments = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 1400))]
        sender.sendmsg([bytes(14000)], segments, 0, ("10.0.0.2", 9000))
        until(lambda: switch.counts(2).unsent == 10)
    assert tagged in captured(tmp_path / "port1.pcap")


def numbered(hosts, source, target, count):
    """Sends numbered frames, and returns those that arrive ahead of a marker."""
    near, far = hosts[source].tap("eth0"), hosts[target].tap("eth0")
    for number in range(count):
        near.send(bytes(ETHER) + struct.pack("!H", number))
    for _ in range(20):
        near.send(bytes(ETHER) + b"\xff\xff")
    arrivals = (struct.unpack("!H", far.recv(99)[14:])[0] for _ in range(2 * count))
    return list(iter(arrivals.__next__, 0xFFFF))


@pytest.mark.parametrize("way", [(1, 2), (2, 1)])
def test_a_wire_has_the_faults_of_a_port(way):
    faults = Faults(loss=0.2, duplicate=0.1, seed=5)
    with star(addressed=False) as (centre, hosts), wired(centre, faults):
        by_wire = numbered(hosts, *way, 200)
    with star(addressed=False) as (centre, hosts), crossover(centre, faults={1: faults}):
        assert numbered(hosts, *way, 200) == by_wire
    assert 140 < len(set(by_wire)) < min(180, len(by_wire))


@pytest.mark.parametrize("way", [(1, 2), (2, 1)])
def test_a_delay_holds_each_frame_and_keeps_the_order(way):
    with star(addressed=False) as (centre, hosts), wired(centre, Faults(delay=0.2)):
        start = time.monotonic()
        assert numbered(hosts, *way, 100) == list(range(100))
        assert time.monotonic() - start >= 0.2


def test_a_lag_holds_only_what_goes_to_the_host_and_keeps_the_order():
    def seconds(*way):
        start = time.monotonic()
        assert numbered(hosts, *way, 100) == list(range(100))
        return time.monotonic() - start

    with star(addressed=False) as (centre, hosts), wired(centre, Faults(lag=1, seed=1)):
        assert seconds(2, 1) > seconds(1, 2) + 0.1


def test_a_wire_queues_by_dscp():
    """The first frame holds the link for a second, while all the others arrive."""
    plain, urgent = 1 << 3, 6 << 3
    marks = [plain] * 8 + [0, urgent] + [plain] * 4
    frames = [bytes(ETHER / IP(tos=mark << 2, id=n) / bytes(26)) for n, mark in enumerate(marks)]
    queues = Shaping(12e3, queue=10 * 60)
    with star(addressed=False) as (centre, hosts), ExitStack() as stack:
        with centre.entered():
            wire = stack.enter_context(Wire("p1", "p2", queues=queues))
        near, far = hosts[1].tap("eth0"), hosts[2].tap("eth0")
        for frame in (bytes(ETHER) + bytes(1486), *frames):
            far.send(frame)
        near.recv(2000)
        assert [Ether(near.recv(99)).id for _ in range(12)] == [9, *range(8), 10, 11, 8]
        until(lambda: wire.queue_counts() == (0, 2, 0))


def test_a_port_outlives_its_link_going_down():
    with star(addressed=False) as (centre, hosts), wired(centre, None):
        centre.ip("link set p1 down", "link set p1 up")
        assert numbered(hosts, 1, 2, 5) == list(range(5))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="p1 cannot be more than one port"):
        Wire("p1", "p1")
    with pytest.raises(ValueError, match="faults for port 3"):
        SoftSwitch(PORTS, faults={3: Faults()})
    with pytest.raises(ValueError, match="a delay is 0 to 10 seconds"):
        Faults(delay=-1)
    with (
        star(count=1) as (centre, _),
        centre.entered(),
        pytest.raises(OSError, match="cannot attach to p2: no interface"),
    ):
        SoftSwitch(PORTS).__enter__()
