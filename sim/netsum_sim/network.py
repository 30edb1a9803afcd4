"""The compiled P4 on embedded switches, and hosts, joined by links in simulated time."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from random import Random
from typing import Any

import simpy

from netsum_controller import Pipeline, Port, Topology, Wiring
from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_protocol import wire
from netsum_sim.errors import ScenarioError
from netsum_sim.native import address, allocated, calls, ffi, lib
from netsum_sim.scenario import Scenario
from netsum_softswitch import Device, Shaping

SECOND = 10**9
SWITCH_IP = "10.255.255.254"
_NEVER = (1 << 64) - 1
_MICROSECOND_RATE = 1e9
"""Above this rate the P4's clock runs faster, so that it marks a queue of as many bytes."""


@cache
def pipeline(words: int) -> Pipeline:
    return Pipeline.load(shipped(words) / P4INFO)


def _port(host: int, number: int) -> Port:
    high, low = divmod(host, 250)
    return Port(number=number, ip=f"10.0.{high}.{low + 1}", mac=f"02:00:00:00:{high:02x}:{low:02x}")


def star(scenario: Scenario, hosts: int) -> Topology:
    if hosts > wire.CPU_PORT:
        raise ScenarioError(f"a switch has room for {wire.CPU_PORT} hosts, not {hosts}")
    window = max(1, scenario.queue // scenario.frame_bytes)
    ports = tuple(_port(host, host) for host in range(hosts))
    path = math.ceil(scenario.path_chunks)
    return Topology(switches=(Wiring(host=SWITCH_IP, window=window, path=path, ports=ports),))


class Switch:
    """A device, as the controller sees it."""

    def __init__(self, network: "Network", scenario: Scenario) -> None:
        program = (shipped(scenario.words) / PROGRAM).read_bytes()
        tick = round(1000 * min(1, _MICROSECOND_RATE / scenario.link.rate))
        self.device = Device(pipeline(scenario.words).info, program, tick_ns=max(1, tick))
        self.node = allocated(lib.sim_switch_new(network.c, self.device.core.address))
        self._clock = network.clock

    def write(self, updates: Sequence[Any]) -> None:
        self.device.write(updates)

    def read(self, entities: Sequence[Any]) -> Iterable[Any]:
        return self.device.read(entities)

    def packet_out(self, frame: bytes) -> None:
        lib.sim_inject(self.node, wire.CPU_PORT, frame, len(frame), self._clock.now)


class Network:
    """SimPy orders the jobs' and the controller's events. Between two, the C loop runs packets."""

    def __init__(self, scenario: Scenario, topology: Topology, seed: int) -> None:
        self.clock = simpy.Environment()
        """In nanoseconds."""
        self.c = allocated(lib.sim_network_new(calls(), scenario.words))
        self.switches = {wiring.name: Switch(self, scenario) for wiring in topology.switches}
        self.hosts: list[tuple[Port, Any]] = []
        self.links: dict[tuple[str, str], Any] = {}
        """By the names of their ends, from and to. A host's name is its address."""
        self.listeners: dict[int, Callable[[], None]] = {}
        """What to call when a rank has finished tensors, by the rank's address."""
        self._scenario, self._random = scenario, Random(seed)
        self._nodes = {name: switch.node for name, switch in self.switches.items()}
        for leaf in topology.leaves:
            for port in leaf.ports:
                host = self._nodes[str(port.ip)] = lib.sim_host_new(self.c, scenario.queue)
                self.hosts.append((port, allocated(host)))
                self._cable((str(port.ip), 0), (leaf.name, port.number))
        for trunk in topology.links:
            self._cable((trunk.leaf, trunk.leaf_port), (trunk.spine, trunk.spine_port))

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

    def close(self) -> None:
        lib.sim_network_free(self.c)

    def _cable(self, one: tuple[str, int], other: tuple[str, int]) -> None:
        scenario = self._scenario
        for (source, out), (target, into) in ((one, other), (other, one)):
            cable = {
                "rate": scenario.rate,
                "loss": scenario.link.loss,
                "delay": round(scenario.link.delay * SECOND),
                "lag": 0 if target in self.switches else round(scenario.lag * SECOND),
                "seed": self._random.getrandbits(64),
            }
            self.links[source, target] = allocated(
                lib.sim_link_new(
                    self._nodes[source],
                    out,
                    self._nodes[target],
                    into,
                    ffi.new("struct sim_cable *", cable),
                )
            )
            if source in self.switches:
                shaping = Shaping(scenario.rate, scenario.queue, batch=0)
                self.switches[source].device.shape(out, shaping)
