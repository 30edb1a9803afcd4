"""A scenario's failures of links and spines, and the controller's probes that find them."""

from netsum_controller import PROBE_SECONDS, Core
from netsum_sim.network import SECOND, Network
from netsum_sim.ranks import Process
from netsum_sim.scenario import Scenario


def inflict(scenario: Scenario, network: Network, core: Core) -> Process:
    """Failures may overlap: a part works again when the last of them ends."""
    failures, leaves = scenario.failures, scenario.used_leaves
    for time in sorted({t for f in failures for t in (f.at, f.until) if t is not None}):
        yield network.clock.timeout(round(time * SECOND) - network.clock.now)
        broken = {(f.spine, f.leaf) for f in failures if f.at <= time < (f.until or time + 1)}
        for spine in scenario.racks.spine_names:
            switch, stopped = network.switches[spine], (spine, None) in broken
            for leaf in leaves:
                network.set_cable(leaf, spine, not stopped and (spine, leaf) not in broken)
            if stopped:
                switch.running = False
            elif not switch.running:
                switch.restart()
                core.resync(spine, time)


def probe(network: Network, core: Core) -> Process:
    while True:
        for switch in network.switches.values():
            for frame in switch.packets_in():
                core.packet_in(frame)
        core.probe(network.clock.now / SECOND)
        yield network.clock.timeout(round(PROBE_SECONDS * SECOND))
