"""One run on a pool: hosts lend switches, and ranks follow the controller's shares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from netsum_controller import policies
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import MAX_RANKS
from netsum_sim.contenders import Contender
from netsum_sim.network import SECOND, Switch
from netsum_sim.outcome import JobOutcome, Outcome
from netsum_sim.pool import loads
from netsum_sim.pool.bridge import BridgedNetwork
from netsum_sim.pool.callers import PoolCaller
from netsum_sim.pool.lenders import Lenders
from netsum_sim.pool.spec import PoolSpec
from netsum_sim.ranks import Process
from netsum_sim.scenario import Scenario
from netsum_sim.simulation import Simulation
from netsum_sim.timeline import JobPlan


class PoolSimulation(Simulation):
    """Orders to lent switches, reports and pools cross no link and take no time."""

    network: BridgedNetwork
    _caller = PoolCaller

    def __init__(
        self,
        scenario: Scenario,
        pool: PoolSpec,
        contender: Contender,
        seed: int,
        jobs: Sequence[JobPlan] = (),
    ) -> None:
        self._pool = pool
        super().__init__(scenario, contender, seed, jobs)
        self._troubled = bool(pool.changes)
        wide = max(scenario.world_sizes) > MAX_RANKS
        self._lenders = Lenders(pool, self.network, self.core, wide)

    def run(self, limit: float | None = None) -> Outcome:
        outcome = super().run(limit)
        found = loads.measure(self._scenario, self._pool, self.network, self._jobs, outcome.jobs)
        return replace(outcome, pool=found)

    def _start(self, limit: float | None) -> None:
        self._clock.process(self._lenders.changes(self._settle))
        self._clock.process(self._report_on_switches())
        super()._start(limit)

    def _report_on_switches(self) -> Process:
        """At the library's own pace, for which the controller's balancing is made."""
        while True:
            yield self._clock.timeout(round(self._pool.reports * SECOND))
            for lease, (job, rank) in self._running.items():
                self._renew(lease, job, cast(PoolCaller, rank).report())
            self._settle()

    def _tick(self) -> None:
        # No built-in policy needs fresh counts, and there may be hundreds of switches to read.
        if type(self.core.policy) not in policies.BUILT_IN.values():
            self.core.read_counters(self._now, lambda: None)
        super()._tick()

    def _connect(self) -> BridgedNetwork:
        return BridgedNetwork(self._scenario, self._pool, self._seed)

    def _job(self, number: int) -> Any:
        outcome = yield from super()._job(number)
        self._lenders.end(self._jobs[number].name)
        return outcome

    def _join(self, job: JobPlan, hosts: list[int], first_port: int) -> list[pb.Membership]:
        self._lenders.start(job.name, hosts, wide=len(hosts) > MAX_RANKS)
        return super()._join(job, hosts, first_port)

    def _complete(self, request: pb.JoinRequest, host: int) -> pb.JoinRequest:
        request.path.CopyFrom(self.core.get_path())
        request.ticket = self._lenders.ticket(request.job, host)
        return request

    def _outcome(self, job: JobPlan, ranks: Sequence[Any], seconds: float) -> JobOutcome:
        calls = zip(*(rank.calls for rank in ranks), strict=True)
        return replace(
            super()._outcome(job, ranks, seconds),
            calls=tuple(max(each) / SECOND for each in calls),
            shares=ranks[0].shares(),
        )

    def _sampled(self, turn: int) -> list[Switch]:
        """One at a time, since there may be hundreds."""
        running = [switch for switch in self.network.all_switches() if switch.running]
        return [running[turn % len(running)]]
