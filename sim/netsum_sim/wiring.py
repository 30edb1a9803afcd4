"""A scenario's switches, as the controller is told of them."""

import math
from functools import partial

from netsum_controller import Port, Topology, Trunk, Wiring
from netsum_protocol import wire
from netsum_sim.errors import ScenarioError
from netsum_sim.scenario import Scenario

SWITCH_IP = "10.255.255.254"


def _port(host: int, number: int) -> Port:
    high, low = divmod(host, 250)
    return Port(number=number, ip=f"10.0.{high}.{low + 1}", mac=f"02:00:00:00:{high:02x}:{low:02x}")


def topology(scenario: Scenario, servers: int) -> Topology:
    """Addresses rise with the hosts' numbers. The jobs' servers come after all workers' hosts."""
    window = max(1, min(cable.queue for cable in scenario.cables) // scenario.frame_bytes)
    path = math.ceil(scenario.path_chunks) if scenario.known_path else 0
    switch = partial(Wiring, host=SWITCH_IP, window=window, path=path, embedded=True)
    spines = scenario.racks.spine_names
    leaves: dict[str, list[Port]] = {}
    for host in range(scenario.worker_hosts + servers):
        ports = leaves.setdefault(scenario.leaf_of(host) if spines else "switch", [])
        if len(ports) + len(spines) == wire.CPU_PORT:
            raise ScenarioError(f"a switch has room for {len(ports)} hosts: use more racks.leaves")
        ports.append(_port(host, len(ports)))
    switches = [
        switch(
            name=name,
            ports=tuple(ports),
            trunks=tuple(
                Trunk(port=port, to=spine, to_port=rack)
                for port, spine in enumerate(spines, len(ports))
            ),
        )
        for rack, (name, ports) in enumerate(leaves.items())
    ]
    switches += [switch(name=spine) for spine in spines]
    return Topology(switches=tuple(switches), spraying=scenario.racks.spraying)
