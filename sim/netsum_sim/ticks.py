"""When ranks report and the policy is asked, and what ranks report."""

from collections.abc import Callable

import simpy

from netsum.control.comm_ratio import CommRatioMeter
from netsum_controller.server.service import TICK_SECONDS
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim.network import SECOND
from netsum_sim.pool.callers import PoolCaller
from netsum_sim.ranks import Process, Rank
from netsum_sim.timeline import JobPlan

TICKS_A_JOB = 20


class Ticks:
    """A real controller's half second is longer than many a simulated job.

    So unless the tick is fixed, each running job sees TICKS_A_JOB of them in the time that it would
    take alone. One that is held up for longer sees as many in the time that it has run.
    """

    def __init__(self, clock: simpy.Environment, fixed: float | None) -> None:
        self._clock, self._fixed = clock, fixed
        self._jobs: dict[str, tuple[float, float]] = {}
        """The running ones: when each began, and its time alone."""
        self._meters: dict[str, dict[Rank, CommRatioMeter]] = {}
        self._changed = clock.event()

    def add(self, job: JobPlan) -> None:
        self._jobs[job.name], self._meters[job.name] = (self._clock.now / SECOND, job.alone), {}
        changed, self._changed = self._changed, self._clock.event()
        changed.succeed()

    def remove(self, job: JobPlan) -> None:
        del self._jobs[job.name], self._meters[job.name]

    def run(self, tick: Callable[[], None], failing: Callable[[], bool]) -> Process:
        """A tick finds a switch that has stopped, so while failing() they keep the real pace."""
        last = self._clock.now
        while True:
            spans = [max(alone, last / SECOND - began) for began, alone in self._jobs.values()]
            seconds = min(map(self._seconds, spans), default=TICK_SECONDS)
            if (wait := last + max(1, round(seconds * SECOND)) - self._clock.now) > 0:
                yield self._clock.timeout(wait) | self._changed
                continue
            if failing() and not self._fixed:
                yield self._clock.timeout(-self._clock.now % round(TICK_SECONDS * SECOND))
            last = self._clock.now
            tick()

    def report(self, job: JobPlan, rank: Rank) -> pb.Report:
        """The library's meter is made for a real tick, so its time runs faster by as much."""
        if not (busy := rank.busy_seconds):
            return pb.Report()
        meter = self._meters[job.name].setdefault(rank, CommRatioMeter())
        faster = TICK_SECONDS / self._seconds(job.alone)
        elapsed = (self._clock.now - rank.first_call) / SECOND
        ratio = meter.ratio(busy * faster, elapsed * faster)
        # A pool's ranks report on their switches at a pace of their own.
        return rank.report(ratio, switches=not isinstance(rank, PoolCaller))

    def _seconds(self, span: float) -> float:
        return self._fixed or min(TICK_SECONDS, span / TICKS_A_JOB)
