"""The controller's core on the compiled P4, with ranks that send one packet at a time."""

import struct
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address
from itertools import count

from netsum_controller import Core, Pipeline, Port, SwitchError, Wiring
from netsum_controller.switches.pipeline import key
from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_protocol import bindings, wire
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_softswitch import Device

WORDS = 32
HOST = "127.0.0.1"
BUILD = shipped(WORDS)
WIRING = Wiring(
    host=HOST, window=128, ports=tuple(Port(number=n, udp_port=7000 + n) for n in range(32))
)
_BINDINGS = key("hosts", mac=int.from_bytes(bindings.MAC, "big"))
_FRAME_HEADERS = 14 + wire.IP_UDP_BYTES


@cache
def pipeline():
    return Pipeline.load(BUILD / P4INFO)


def build_without(*tables):
    info = type(pipeline().info).FromString(pipeline().info.SerializeToString())
    for table in [table for table in info.tables if table.preamble.alias in tables]:
        info.tables.remove(table)
    return Pipeline(info)


def words_of(rank, seq):
    return [1000 * (seq % 9973) + 37 * rank * rank + word for word in range(WORDS)]


def total_of(world_size, seq):
    columns = zip(*(words_of(rank, seq) for rank in range(world_size)), strict=True)
    return [sum(column) % (1 << 32) for column in columns]


def frame_of(host, udp_port, packet, mac=wire.SWITCH_MAC):
    frame = bytes.fromhex(f"{wire.SWITCH_MAC}{mac}0800".replace(":", ""))
    frame += struct.pack("!BxH4xBB2x", 0x45, wire.IP_UDP_BYTES + len(packet), 64, 17)
    frame += IPv4Address(host).packed + IPv4Address(HOST).packed
    return frame + struct.pack("!HHH2x", udp_port, wire.UDP_PORT, 8 + len(packet)) + packet


def contribution(membership, rank, seq):
    """Rank 0 is every chunk's reducer. Over racks, the header names a rank within its rack."""
    racks = membership.racks
    header = wire.Header(
        kind=wire.Kind.CONTRIBUTION,
        group=membership.group,
        epoch=membership.epoch,
        seq=seq,
        source=racks[:rank].count(racks[rank]) if racks else rank,
    )
    return header.pack() + struct.pack(f"!{WORDS}I", *words_of(rank, seq))


def parsed(packet):
    return wire.Header.unpack(packet), list(
        struct.unpack(f"!{WORDS}I", packet[wire.HEADER_BYTES :])
    )


class FakeConnection:
    """The way to the device: it can be cut, and it notes what crosses it."""

    def __init__(self):
        self.restart()
        self.up = True
        self.writes_left = None
        self.updates = []
        self.kinds_read = set()
        self.swept = []

    def restart(self):
        self.device = Device(pipeline().info, (BUILD / PROGRAM).read_bytes())

    def write(self, updates):
        self._check()
        allowed = updates[: self.writes_left]
        self.updates += allowed
        self.device.write(allowed)
        if len(allowed) < len(updates):
            raise SwitchError("the link broke in mid-batch")

    def read(self, entities):
        self._check()
        self.kinds_read |= {entity.WhichOneof("entity") for entity in entities}
        return self.device.read(entities)

    def packet_out(self, frame):
        self._check()
        self.swept.append(self.device.process(wire.CPU_PORT, frame))

    def entries(self):
        return dict(map(pipeline().decode, self.device.read(pipeline().wildcards())))

    def _check(self):
        if not self.up:
            raise SwitchError("the link is down")


@dataclass
class Rank:
    request: pb.JoinRequest
    membership: pb.Membership

    @property
    def lease(self):
        return self.membership.lease


class Rig:
    def __init__(self, wiring=WIRING, build=None, **options):
        self.link = FakeConnection()
        self.core = Core(build or pipeline(), wiring, self.link, seed=1, **options)
        self.now = 0.0
        self._udp_ports = count(10000)
        self.core.resync()

    def request(self, job, rank=0, world_size=2, **fields):
        usual = {"host": HOST, "udp_port": next(self._udp_ports), "path": self.core.get_path()}
        return pb.JoinRequest(job=job, rank=rank, world_size=world_size, **{**usual, **fields})

    def join(self, job, rank=0, world_size=2, **fields):
        return self.core.join(self.request(job, rank, world_size, **fields), self.now)

    def start(self, job, world_size=2, **fields):
        requests = [self.request(job, rank, world_size, **fields) for rank in range(world_size)]
        waiters = [self.core.join(request, self.now) for request in requests]
        if waiters[0].error:
            raise waiters[0].error
        return [Rank(r, waiter.membership) for r, waiter in zip(requests, waiters, strict=True)]

    def renew(self, rank, **fields):
        return self.core.renew(pb.RenewRequest(lease=rank.lease, **fields), self.now)

    def leave(self, ranks, **fields):
        for rank in ranks:
            self.core.leave(pb.LeaveRequest(lease=rank.lease, **fields), self.now)

    def tick(self, seconds=0.0):
        self.now += seconds
        self.core.tick(self.now)
        while self.core.sweeps_pending:
            self.core.sweep()

    def status(self):
        return self.core.status(self.now)

    def job(self, name):
        return next(job for job in self.status().jobs if job.name == name)

    def send(self, rank, seq):
        """Each (receiver's UDP port, header, words) that the rank's contribution causes."""
        request = rank.request
        packet = contribution(rank.membership, request.rank, seq)
        frame = frame_of(request.host, request.udp_port, packet)
        out = self.link.device.process(request.path.udp_port - 7000, frame)
        return [(int.from_bytes(f[36:38], "big"), *parsed(f[_FRAME_HEADERS:])) for _, f in out]

    def summed(self, ranks, seqs):
        """Sends these chunks a rank at a time, and counts those that the switch summed.

        Whichever way a chunk went, what reaches its reducer must add up to the right sum.
        """
        out = [packet for rank in ranks for seq in seqs for packet in self.send(rank, seq)]
        ports = sorted(rank.request.udp_port for rank in ranks)
        results = 0
        for seq in seqs:
            mine = [p for p in out if (p[1].group, p[1].seq) == (ranks[0].membership.group, seq)]
            parts = [words for port, _, words in mine if port == ranks[0].request.udp_port]
            assert list(map(sum, zip(*parts, strict=True))) == total_of(len(ranks), seq)
            if mine[0][1].kind == wire.Kind.RESULT:
                assert sorted(port for port, *_ in mine) == ports
                results += 1
        return results

    def taken(self):
        """The slots that hold something, by the registers, which the controller never reads."""
        return {slot for slot, bits in enumerate(self.link.device.registers("slot_bitmap")) if bits}

    def entries(self, but=("queues",)):
        """By default without those that a switch has even when no job runs."""
        found = self.link.entries().items()
        return {key: call for key, call in found if key.table not in but and key != _BINDINGS}
