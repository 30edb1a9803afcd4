"""Takes a simulated run's time series. It only reads, so the run is the same without it."""

from collections import Counter
from collections.abc import Callable, Sequence

from netsum_controller import Core
from netsum_controller.jobs import status
from netsum_sim import series
from netsum_sim.errors import ScenarioError
from netsum_sim.links import STAR, host_name
from netsum_sim.native import lib
from netsum_sim.network import SECOND, Network, Switch
from netsum_sim.pool.bridge import HostSwitch
from netsum_sim.ranks import Rank
from netsum_sim.series import JobSample, LinkSample, Series, SlotSample
from netsum_sim.timeline import JobPlan

MAX_ROWS = 2_000_000
"""Of slots and links, in one run."""


class Recorder:
    """Switches and hosts are named as in a scenario's file."""

    def __init__(self, network: Network, slots: int, in_use: Callable[[Switch], int]) -> None:
        self.series = Series()
        self._network, self._slots, self._in_use = network, slots, in_use
        hosts = enumerate(network.hosts)
        self._names = {"switch": STAR} | {h.ip: host_name(n) for n, h in hosts if h.name == h.ip}
        self._ports = {
            (leaf.name, str(port.ip)): port.number
            for leaf in network.topology.leaves
            for port in leaf.ports
        }
        for trunk in network.topology.links:
            self._ports[trunk.leaf, trunk.spine] = trunk.leaf_port
            self._ports[trunk.spine, trunk.leaf] = trunk.spine_port

    def job_ended(self, job: JobPlan, workers: Sequence[Rank]) -> None:
        for number, rank in enumerate(workers):
            found = series.iterations(job.name, number, job.iterations, rank.step_times)
            self.series.iterations.extend(found)

    def policy_asked(self, core: Core) -> None:
        now, jobs = self._now, self.series.jobs
        while jobs and jobs[-1].time == now:
            jobs.pop()
        jobs.extend(JobSample.of(now, status.job(job, now)) for job in core.state.jobs.values())

    def sample(self) -> None:
        """Raises ScenarioError."""
        now, slots, links = self._now, self.series.slots, self.series.links
        if links and links[-1].time == now:
            return
        if len(slots) + len(links) > MAX_ROWS:
            raise ScenarioError(
                f"interval: a run records up to {MAX_ROWS:,} rows; choose a longer one"
            )
        slots.extend(
            SlotSample(now, name, self._in_use(switch), self._slots)
            for name, switch in self._switches().items()
            if switch.running
        )
        links.extend(self._link(source, target) for source, target in self._network.links)

    @property
    def _now(self) -> float:
        return self._network.clock.now / SECOND

    def _switches(self) -> dict[str, Switch]:
        """A pool's switch is named for its host, with a number if it is not the first there."""
        named: dict[str, Switch] = {}
        seen: Counter[str] = Counter()
        for switch in self._network.all_switches():
            if isinstance(switch, HostSwitch):
                seen[host := switch.host.name] += 1
                named[host if seen[host] == 1 else f"{host}.{seen[host]}"] = switch
        return named or {self._name(n): switch for n, switch in self._network.switches.items()}

    def _link(self, source: str, target: str) -> LinkSample:
        counts = lib.sim_link_counts(self._network.links[source, target])
        dropped = counts.lost + counts.overflowed
        if (port := self._ports.get((source, target))) is not None:
            dropped += self._network.switches[source].device.queue_counts(port).overflowed
        ends = self._name(source), self._name(target)
        return LinkSample(self._now, *ends, counts.frames, counts.bytes, dropped)

    def _name(self, node: str) -> str:
        return self._names.get(node, node)
