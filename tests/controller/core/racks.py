"""The controller's core over leaves and spines that run the compiled P4, joined by cables."""

from collections import Counter, deque
from itertools import product

from controller.core.rig import (
    HOST,
    FakeConnection,
    Rig,
    contribution,
    frame_of,
    parsed,
    pipeline,
    total_of,
)

from netsum_controller import PROBE_SECONDS, Core, Port, Topology, Trunk, Wiring
from netsum_protocol import wire
from netsum_protocol.wire import FRAMING_BYTES

UPLINK = 40
BROADCAST = "ff:ff:ff:ff:ff:ff"


def leaf_spine(spines=2, leaves=2, hosts=2, bridged=(), **options):
    """bridged may name "hosts", which share a port on each leaf, and "trunks", which all do."""
    apart = "trunks" not in bridged
    switches = [
        Wiring(
            name=f"l{leaf}",
            host=HOST,
            window=128,
            ports=[
                Port(
                    number=0 if "hosts" in bridged else host,
                    ip=f"127.1.{leaf}.{host + 1}",
                    mac=f"02:00:00:00:{leaf:02x}:{host:02x}",
                )
                for host in range(hosts)
            ],
            trunks=[
                Trunk(port=UPLINK + spine * apart, to=f"s{spine}", to_port=leaf * apart)
                for spine in range(spines)
            ],
        )
        for leaf in range(leaves)
    ]
    switches += [Wiring(name=f"s{spine}", host=HOST, window=128) for spine in range(spines)]
    return Topology(switches=switches, **options)


def mac_bytes(mac):
    return bytes.fromhex(mac.replace(":", ""))


class _Cpu(FakeConnection):
    def __init__(self, rig, name):
        super().__init__()
        self.stalled = None
        """A list, while the switch gets no processor: what the controller has sent meanwhile."""
        self._carry = lambda frame: rig.carry(name, wire.CPU_PORT, frame)

    def packet_out(self, frame):
        self._check()
        if self.stalled is None:
            self.swept.append(self._carry(frame))
        else:
            self.stalled.append(frame)


class Racks(Rig):
    """A port with several switches or hosts behind it leads to a learning bridge."""

    def __init__(self, topology=None, **options):
        self.topology = topology = topology or leaf_spine()
        self.links = {switch.name: _Cpu(self, switch.name) for switch in topology.switches}
        self.hosts = [(leaf.name, port) for leaf in topology.leaves for port in leaf.ports]
        self.cut = set()
        """(leaf, spine) of each trunk that carries nothing."""
        self.carried = Counter()
        """Frames with words, by (sender, receiver)."""
        self.now = 0.0
        self._ends = {}
        for leaf, leaf_port, spine, spine_port in topology.links:
            ends = self._ends.get((leaf, leaf_port)) or self._ends.get((spine, spine_port)) or {}
            ends |= {leaf: leaf_port, spine: spine_port}
            self._ends[leaf, leaf_port] = self._ends[spine, spine_port] = ends
        self._learnt = {}
        self._next_udp_port = 10000
        self.boot(**options)

    def boot(self, **options):
        options = {"lease_seconds": 600, "first_seq": 0, **options}
        self.core = Core(pipeline(), self.topology, self.links, seed=1, **options)
        self.core.resync()

    def request(self, job, rank=0, world_size=2, on=None, **fields):
        """on has each rank's index among the hosts."""
        self._next_udp_port += 1
        self._udp_ports = iter([self._next_udp_port])
        _, port = self.hosts[on[rank] if on else rank]
        return super().request(job, rank, world_size, host=port.ip, **fields)

    def probe(self, seconds):
        for _ in range(round(seconds / PROBE_SECONDS)):
            self.now += PROBE_SECONDS
            self.core.probe(self.now)

    def carry(self, switch, port, frame):
        """Follows a frame until it is gone, and gives each (host's port, frame) that comes out."""
        out, moving = [], deque([(switch, port, frame)])
        for _ in range(2000):
            if not moving:
                return out
            switch, port, frame = moving.popleft()
            for port, frame in self.links[switch].device.process(port, frame):  # noqa: B020
                if port == wire.CPU_PORT:
                    self.core.packet_in(frame)
                moving += [(*end, frame) for end in self._cross(switch, port, frame)]
                out += [
                    (host, frame)
                    for leaf, host in self.hosts
                    if (leaf, host.number) == (switch, port)
                    and frame[:6] in (mac_bytes(host.mac), mac_bytes(BROADCAST))
                ]
        raise AssertionError("the frame loops")

    def _cross(self, switch, port, frame):
        ends = self._ends.get((switch, port), {})
        self._learnt[id(ends), frame[6:12]] = switch
        known = self._learnt.get((id(ends), frame[:6])) if len(ends) > 2 else None
        for name, far_port in ends.items():
            if (
                name != switch
                and known in (None, name)
                and (min(name, switch), max(name, switch)) not in self.cut
            ):
                self.carried[switch, name] += len(frame) > 200
                yield name, far_port

    def send(self, rank, seq):
        request = rank.request
        leaf, port = next(host for host in self.hosts if host[1].ip == request.host)
        packet = contribution(rank.membership, request.rank, seq)
        frame = frame_of(request.host, request.udp_port, packet, port.mac)
        out = self.carry(leaf, port.number, frame)
        return [(int.from_bytes(f[36:38], "big"), *parsed(f[FRAMING_BYTES:])) for _, f in out]

    def finished(self, ranks, seqs):
        """Sends these chunks, and counts those whose right sum reached every rank once."""
        results = 0
        for seq in seqs:
            out = [packet for rank in ranks for packet in self.send(rank, seq)]
            if out:
                total = total_of(len(ranks), seq)
                assert sorted((port, h.kind, h.seq, words) for port, h, words in out) == [
                    (rank.request.udp_port, wire.Kind.RESULT, seq, total) for rank in ranks
                ]
                results += 1
        return results

    def assert_ethernet_works(self):
        """Each host reaches each other exactly once, by unicast and by broadcast."""
        for (leaf, sender), target in product(
            self.hosts, [BROADCAST, *(h.mac for _, h in self.hosts)]
        ):
            frame = mac_bytes(target) + mac_bytes(sender.mac) + b"\x88\xb5" + bytes(46)
            assert sorted(host.mac for host, _ in self.carry(leaf, sender.number, frame)) == [
                host.mac
                for name, host in self.hosts
                if target in (BROADCAST, host.mac) and (name, host.number) != (leaf, sender.number)
            ]

    def lanes(self):
        return {s.name: s.lanes for s in self.status().switches if s.role == "spine"}
