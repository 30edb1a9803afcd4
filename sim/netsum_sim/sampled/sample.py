"""A sample: a few iterations of the jobs that run at one moment, packet by packet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from netsum_protocol.v1 import controller_pb2 as pb
from netsum_sim.contenders import Contender
from netsum_sim.network import SECOND
from netsum_sim.ranks import Process, Rank
from netsum_sim.scenario import Scenario
from netsum_sim.simulation import Simulation
from netsum_sim.timeline import JobPlan

_ITERATIONS = 3
"""A sample lasts until every job has had this many measured."""
_PERIODS = 6
"""Fewer will do for a job that is held up, once they span this many of the longest period."""
SUMMED = ("seconds", "busy", "chunks", "reducer_chunks", "partials", "retransmits")
"""The fields of a JobOutcome that grow with each iteration."""
SECONDS, BUSY = 0, 1
Sums = NDArray[np.float64]
"""A value for each of SUMMED."""


@dataclass(eq=False)
class Job:
    """A job, and how far it has come."""

    plan: JobPlan
    """It has the steps of one iteration, and the time alone of them all."""
    draws: Sequence[JobPlan]
    """Single iterations, which differ in their jitter."""
    left: float
    """Iterations."""
    sums: Sums
    began: float = 0.0
    verified: int = 0

    @property
    def age(self) -> float:
        return float(self.sums[SECONDS])

    @property
    def period(self) -> float:
        """The least seconds that an iteration takes, on average."""
        return fmean(draw.alone for draw in self.draws)


class Measured(NamedTuple):
    """What a sample found."""

    paces: list[Sums]
    """What one iteration adds, for each job."""
    verified: list[int]
    occupancy: float
    frames: int


class Sample(Simulation):
    """The jobs join in their order, and each starts at a random point of its period.

    The policy sees their ages, busy times and remaining times as they are in the long run. No
    iteration is measured until all jobs have started and the policy has had their reports.
    """

    def __init__(
        self, scenario: Scenario, contender: Contender, seed: int, jobs: Sequence[Job]
    ) -> None:
        plans = [replace(job.plan, arrival=0, queued=0, after=()) for job in jobs]
        super().__init__(scenario.model_copy(update={"interval": None}), contender, seed, plans)
        self._long = {job.plan.name: job for job in jobs}
        self._period = max(job.period for job in jobs)
        self._shortest = _PERIODS * self._period
        self._random, self._warm = Random(seed), False
        self._marks: dict[str, list[Sums]] = {name: [] for name in self._long}
        """Each job's sums, as they were at the end of each iteration."""
        self._enough = {name: self._clock.event() for name in self._long}
        self._verified: dict[str, int] = {}

    def measure(self) -> Measured:
        """Raises ScenarioError or SimulationError."""
        self._start(None)
        self.network.run(self._clock.timeout(0))
        for _ in range(2):
            self._tick()
            self.network.run(self._clock.timeout(round(self._period * SECOND / 2)))
        self._tick()
        self._warm = True
        self._in_use.clear()
        self.network.run(self._clock.all_of(self._enough.values()))
        return Measured(
            paces=[(marks[-1] - marks[0]) / (len(marks) - 1) for marks in self._marks.values()],
            verified=[self._verified[name] for name in self._long],
            occupancy=self._occupancy,
            frames=self.network.frames(),
        )

    def _work(self, job: JobPlan, ranks: Sequence[Rank]) -> simpy.Event:
        """It never ends, so that the slowest job is measured among all the others."""
        long = self._long[job.name]
        self.core.state.jobs[job.name].started -= long.age
        phase, first = self._random.uniform(0, long.period), self._random.randrange(len(long.draws))

        def iterate(number: int) -> Process:
            yield self._clock.timeout(round(phase * SECOND))
            for turn in count(first):
                steps = long.draws[turn % len(long.draws)].steps[number]
                yield from ranks[number].work(steps, job.layers)
                if self._warm and not number:
                    self._mark(job, ranks)

        return self._clock.all_of(self._clock.process(iterate(n)) for n in range(len(job.hosts)))

    def _mark(self, job: JobPlan, ranks: Sequence[Rank]) -> None:
        outcome, marks = self._outcome(job, ranks, self._now), self._marks[job.name]
        marks.append(np.array([getattr(outcome, name) for name in SUMMED]))
        self._verified[job.name] = outcome.verified
        spanned = (marks[-1] - marks[0])[SECONDS] / self._period
        enough = self._enough[job.name]
        if (len(marks) > _ITERATIONS or spanned > _PERIODS) and not enough.triggered:
            enough.succeed()

    def _renew(self, lease: str, job: JobPlan, report: pb.Report) -> None:
        long = self._long[job.name]
        self._began[job.name] = self._now - long.age
        report.busy_seconds += long.sums[BUSY]
        super()._renew(lease, job, report)
