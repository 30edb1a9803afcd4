"""Runs whose hosts, links and switches a script changes while the jobs go on."""

from netsum_sim.errors import SimulationError
from netsum_sim.network import SECOND, Switch
from netsum_sim.pool.bridge import BRIDGE, HostSwitch
from netsum_sim.pool.simulation import PoolSimulation
from netsum_sim.ranks import Process, Rank
from netsum_sim.simulation import Simulation


class Scripted(Simulation):
    """On a star or on racks. Hosts go by their numbers, and switches by the controller's names."""

    def play(self, script: Process, limit: float) -> None:
        """Runs until the script ends. Raises SimulationError after limit, or if a sum is wrong."""
        self._troubled = True
        self._start(limit)
        self.network.run(self._clock.process(script))
        if any(rank.checked()[1] for _, rank in self._running.values()):
            raise SimulationError("a job got wrong sums")

    def until(self, seconds: float) -> Process:
        yield self._clock.timeout(max(0, round(seconds * SECOND) - self._clock.now))

    def ranks(self, job: str) -> list[Rank]:
        return [rank for plan, rank in self._running.values() if plan.name == job]

    def link(self, host: int) -> tuple[str, str]:
        """The host's name, and that of what it is plugged into."""
        name = self.network.hosts[host].name
        return next(ends for ends in self.network.links if ends[0] == name)

    def switch_of(self, host: int, job: str) -> str:
        return self.link(host)[1]

    def switch(self, name: str) -> Switch:
        return self.network.switches[name]

    def stop(self, name: str) -> None:
        self.switch(name).running = False
        self._set_cables(name, works=False)

    def restart(self, name: str) -> None:
        self.switch(name).restart()
        self._set_cables(name, works=True)
        self.core.resync(name, self._now)

    def _set_cables(self, name: str, works: bool) -> None:
        for source, target in self.network.links:
            if source == name:
                self.network.set_cable(source, target, works)


class ScriptedPool(Scripted, PoolSimulation):
    """On a pool, where a switch that has stopped does not start again."""

    def link(self, host: int) -> tuple[str, str]:
        return self.network.hosts[host].name, BRIDGE

    def switch_of(self, host: int, job: str) -> str:
        lenders = self._lenders.on(host, job)
        return lenders[0].name if lenders else next(iter(self.network.switches))

    def switch(self, name: str) -> HostSwitch:
        lent = {lender.name: lender.switch for lender in self._lenders}
        return lent.get(name, self.network.home)

    def stop(self, name: str) -> None:
        self.switch(name).stop()
        for lender in self._lenders:
            if lender.name == name:
                lender.kill(self._now)
