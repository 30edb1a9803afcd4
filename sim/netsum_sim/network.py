"""The compiled P4 on embedded switches, and hosts, joined by links in simulated time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from ipaddress import IPv4Address
from random import Random
from typing import Any, NamedTuple

import simpy

from netsum_controller import Pipeline, SwitchError, Topology
from netsum_p4runtime import p4runtime
from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_protocol import wire
from netsum_sim.links import Cable
from netsum_sim.native import address, allocated, calls, ffi, lib
from netsum_sim.scenario import Scenario
from netsum_softswitch import Device, Shaping

SECOND = 10**9
_NEVER = (1 << 64) - 1
_MICROSECOND_RATE = 1e9
"""Above this rate the P4's clock runs faster, so that it marks a queue of as many bytes."""


@cache
def pipeline(words: int) -> Pipeline:
    return Pipeline.load(shipped(words) / P4INFO)


class Host(NamedTuple):
    """A host, and its node in the packet loop."""

    name: str
    ip: str
    mac: str
    node: Any


class Switch:
    """A device, as the controller sees it."""

    def __init__(self, network: "Network", scenario: Scenario) -> None:
        self._scenario, self._clock = scenario, network.clock
        self._ports: dict[int, Shaping] = {}
        self.device = self._boot()
        self.node = allocated(
            lib.sim_switch_new(network.c, self.device.core.address, wire.CPU_PORT)
        )
        self.running = True
        self._preempted_before = 0

    def plug(self, port: int, cable: Cable) -> None:
        self._ports[port] = Shaping(cable.rate, cable.queue, batch=0)
        self.device.shape(port, self._ports[port])

    def set_capacity(self, frames: float) -> None:
        """From now on it runs so many frames a second, and the others wait."""
        lib.sim_switch_set_frame_time(self.node, round(SECOND / frames))

    def restart(self) -> None:
        """With empty tables, slots and queues."""
        self._preempted_before = self.preempted()
        self.device, self.running = self._boot(), True
        lib.sim_switch_restart(self.node, self.device.core.address)

    def preempted(self) -> int:
        """The partial sums that others have pushed out of its slots."""
        counter = {"counter_id": pipeline(self._scenario.words).counter_id("evictions")}
        cells = self.device.read([p4runtime.Entity(counter_entry=counter)])
        return self._preempted_before + sum(int(c.counter_entry.data.packet_count) for c in cells)

    def write(self, updates: Sequence[Any]) -> None:
        self._answer()
        self.device.write(updates)

    def read(self, entities: Sequence[Any]) -> Iterable[Any]:
        self._answer()
        return self.device.read(entities)

    def packet_out(self, frame: bytes) -> None:
        self._answer()
        lib.sim_inject(self.node, wire.CPU_PORT, frame, len(frame), self._clock.now)

    def packets_in(self) -> Iterator[bytes]:
        frame = ffi.new("uint8_t[]", self._scenario.frame_bytes)
        while length := lib.sim_take_packet_in(self.node, frame, len(frame)):
            yield ffi.buffer(frame, length)[:]

    def _answer(self) -> None:
        if not self.running:
            raise SwitchError("it is not running")

    def _boot(self) -> Device:
        scenario = self._scenario
        program = (shipped(scenario.words) / PROGRAM).read_bytes()
        tick = round(1000 * min(1, _MICROSECOND_RATE / scenario.link.rate))
        device = Device(pipeline(scenario.words).info, program, tick_ns=max(1, tick))
        for port, shaping in self._ports.items():
            device.shape(port, shaping)
        return device


class Network:
    """A scenario's switches, hosts and links, and their clock.

    SimPy orders the jobs' and the controller's events. Between two, the C loop runs packets.
    """

    topology: Topology
    """As the controller is told of it."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.clock = simpy.Environment()
        """In nanoseconds."""
        self.c = allocated(lib.sim_network_new(calls(), scenario.words))
        self.switches: dict[str, Switch] = {}
        """Those of the topology."""
        self.hosts: list[Host] = []
        """In order of address."""
        self.links: dict[tuple[str, str], Any] = {}
        """By the names of their ends, from and to."""
        self.listeners: dict[int, Callable[[], None]] = {}
        """What to call when a rank has finished tensors, by the rank's address."""
        self._scenario, self._random = scenario, Random(seed)
        self._nodes: dict[str, Any] = {}
        self._plugs: dict[tuple[str, str], tuple[int, Cable]] = {}
        """For each link that leaves a switch, its port there."""

    def all_switches(self) -> list[Switch]:
        return [*self.switches.values()]

    def run(self, until: simpy.Event) -> None:
        while not until.processed:
            finished = lib.sim_advance(self.c, int(min(self.clock.peek(), _NEVER)))
            allocated(finished >= 0)
            for _ in range(finished):
                self.listeners[address(lib.sim_take_finished(self.c))]()
            if not finished:
                self.clock.step()

    def frames(self) -> int:
        return sum(lib.sim_link_counts(link).frames for link in self.links.values())

    def carried(self, source: str, target: str) -> int:
        """The bytes of the frames that were sent, whether or not they arrived."""
        return int(lib.sim_link_counts(self.links[source, target]).bytes)

    def set_cable(self, one: str, other: str, works: bool) -> None:
        loss = self._scenario.cable(one, other).loss if works else 1
        for ends in ((one, other), (other, one)):
            lib.sim_link_set_loss(self.links[ends], loss)

    def set_loss(self, source: str, target: str, loss: float) -> None:
        """Of one direction of a link."""
        lib.sim_link_set_loss(self.links[source, target], loss)

    def set_link_rate(self, one: str, other: str, rate: float) -> None:
        """Of both directions, in bits a second."""
        for source, target in ((one, other), (other, one)):
            lib.sim_link_set_rate(self.c, self.links[source, target], rate)
            if source in self.switches:
                port, cable = self._plugs[source, target]
                self.switches[source].plug(port, cable._replace(rate=rate))

    def close(self) -> None:
        lib.sim_network_free(self.c)

    def _cable(
        self, one: tuple[str, int], other: tuple[str, int], link: Cable, **own: float
    ) -> None:
        scenario, hosts = self._scenario, {host.name for host in self.hosts}
        for (source, out), (target, into) in ((one, other), (other, one)):
            cable = {
                "rate": link.rate,
                "loss": link.loss,
                "delay": round(link.delay * SECOND),
                "lag": round(scenario.lag * SECOND) if target in hosts else 0,
                "seed": self._random.getrandbits(64),
            }
            self.links[source, target] = allocated(
                lib.sim_link_new(
                    self._nodes[source],
                    out,
                    self._nodes[target],
                    into,
                    ffi.new("struct sim_cable *", cable | own),
                )
            )
            if source in self.switches:
                self._plugs[source, target] = out, link
                self.switches[source].plug(out, link)


class CabledNetwork(Network):
    """Hosts on the ports of a star, or of leaves and spines. A host's name is its address."""

    def __init__(self, scenario: Scenario, topology: Topology, seed: int) -> None:
        super().__init__(scenario, seed)
        self.topology = topology
        self.switches = {wiring.name: Switch(self, scenario) for wiring in topology.switches}
        self._nodes = {name: switch.node for name, switch in self.switches.items()}
        ips = sorted(IPv4Address(port.ip) for leaf in topology.leaves for port in leaf.ports)
        cables = {str(ip): scenario.cable_of(host) for host, ip in enumerate(ips)}
        for leaf in topology.leaves:
            for port in leaf.ports:
                ip = str(port.ip)
                node = lib.sim_host_new(self.c, int(IPv4Address(ip)), cables[ip].queue)
                self._nodes[ip] = allocated(node)
                self.hosts.append(Host(ip, ip, str(port.mac), node))
                self._cable((ip, 0), (leaf.name, port.number), cables[ip])
        self.hosts.sort(key=lambda host: IPv4Address(host.ip))
        for trunk in topology.links:
            cable = scenario.cable(trunk.leaf, trunk.spine)
            self._cable((trunk.leaf, trunk.leaf_port), (trunk.spine, trunk.spine_port), cable)
