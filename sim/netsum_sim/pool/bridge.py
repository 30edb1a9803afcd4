"""Hosts on one bridge, each behind one link, and the switches that run on them."""

from collections import Counter
from ipaddress import IPv4Address

from netsum_controller import Port, Topology, Wiring
from netsum_controller.switches.entries import mac_number
from netsum_protocol import wire
from netsum_sim.native import allocated, ffi, lib
from netsum_sim.network import Host, Network, Switch
from netsum_sim.pool.spec import PoolSpec
from netsum_sim.scenario import Scenario

BRIDGE = "bridge"
_FIRST_IP = IPv4Address("10.0.0.1")
_FIRST_UDP_PORT = 1024
_LOOPBACK = {"delay": 1000}
_NEVER_BLOCKS = 1 << 48
"""A full queue drops a rank's packets as it does a switch's."""
_RECEIVE_BUFFER = 8 << 20
"""What a switch's UDP port asks Linux for."""


class HostSwitch(Switch):
    """A device whose ports are UDP sockets of a host."""

    def __init__(
        self, network: "BridgedNetwork", scenario: Scenario, host: int, ports: int
    ) -> None:
        super().__init__(network, scenario)
        self.host = network.hosts[host]
        self.udp_ports = network.open_ports(host, ports)
        self.window = wire.window_for(_RECEIVE_BUFFER, scenario.words)
        self._bind(ports)

    def stop(self) -> None:
        self.running = False
        self._bind(0)

    def _bind(self, count: int) -> None:
        fields = self.udp_ports.start, count, wire.UDP_PORT, mac_number(wire.SWITCH_MAC)
        lib.sim_switch_bind(self.node, self.host.node, ffi.new("struct sim_sockets *", fields))


class BridgedNetwork(Network):
    """The workers' hosts and then the spares. The fabric's one switch runs on the first."""

    def __init__(self, scenario: Scenario, pool: PoolSpec, seed: int) -> None:
        super().__init__(scenario, seed)
        names = pool.host_names(scenario.worker_hosts)
        self._nodes[BRIDGE] = allocated(lib.sim_bridge_new(self.c, int(_FIRST_IP), len(names)))
        self._opened: Counter[int] = Counter()
        for number, name in enumerate(names):
            ip = _FIRST_IP + number
            node = self._nodes[name] = allocated(lib.sim_host_new(self.c, int(ip), _NEVER_BLOCKS))
            self.hosts.append(Host(name, str(ip), wire.SWITCH_MAC, node))
            rate = pool.rates.get(name, scenario.link.rate) * scenario.scale
            self._cable(
                (name, 0), (BRIDGE, number), scenario.cable(), rate=rate, queue=scenario.queue
            )
            allocated(lib.sim_link_new(node, 1, node, 1, ffi.new("struct sim_cable *", _LOOPBACK)))
        self._on_hosts: list[HostSwitch] = []
        self.home = home = self.start_switch(0, wire.MAX_RANKS)
        ports = tuple(Port(number=n, udp_port=udp) for n, udp in enumerate(home.udp_ports, 1))
        wiring = Wiring(host=home.host.ip, window=home.window, ports=ports)
        self.topology, self.switches[wiring.name] = Topology(switches=(wiring,)), home

    def start_switch(self, host: int, ports: int) -> HostSwitch:
        self._on_hosts.append(switch := HostSwitch(self, self._scenario, host, ports))
        return switch

    def open_ports(self, host: int, count: int) -> range:
        first = _FIRST_UDP_PORT + self._opened[host]
        self._opened[host] += count
        return range(first, first + count)

    def all_switches(self) -> list[Switch]:
        return [*self._on_hosts]

    def set_rate(self, host: str, rate: float) -> None:
        self.set_link_rate(host, BRIDGE, rate * self._scenario.scale)

    def overflowed(self) -> int:
        """The frames that found a queue full."""
        return sum(lib.sim_link_counts(link).overflowed for link in self.links.values())
