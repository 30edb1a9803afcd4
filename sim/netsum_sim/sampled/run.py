"""A sampled run: from each arrival or departure to the next, jobs keep the paces of samples."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from netsum_sim import timeline
from netsum_sim.contenders import Contender
from netsum_sim.errors import ScenarioError, UnfinishedError
from netsum_sim.links import Cable
from netsum_sim.outcome import JobOutcome, Outcome
from netsum_sim.sampled.sample import SECONDS, SUMMED, Job, Sample, Sums
from netsum_sim.scenario import Scenario

_DRAWS = 32
"""Of each job's jitter."""
_LEAST_ITERATIONS = 20
"""Of the longest job. Shorter runs never settle into the steady state that a sample measures."""


class _Likeness(NamedTuple):
    """Only jobs that have the same stand in for each other."""

    kind: str
    workers: int
    sharing: int
    """The jobs on its most crowded host."""
    cables: frozenset[Cable]


class _Pace(NamedTuple):
    """A job, as one sample found it."""

    job: Job
    likeness: _Likeness
    seniority: float
    each: Sums
    """What one iteration adds."""


class _Kept(NamedTuple):
    """A sample that may serve again."""

    until: float
    mix: Counter[_Likeness]
    paces: list[_Pace]
    occupancy: float


def _job(scenario: Scenario, number: int, seed: int) -> Job:
    draws = [timeline.job_plan(scenario, number, seed + (n << 40), 1) for n in range(_DRAWS)]
    iterations = timeline.iterations(scenario, number)
    plan = replace(draws[0], alone=iterations * fmean(draw.alone for draw in draws))
    return Job(plan, draws, iterations, np.zeros(len(SUMMED)))


def _mix(likenesses: Sequence[_Likeness]) -> Counter[_Likeness]:
    """The workers of each likeness."""
    return Counter(likeness for likeness in likenesses for _ in range(likeness.workers))


def _difference(one: Counter[_Likeness], other: Counter[_Likeness]) -> float:
    """The share of the larger mix's workers that have no match in the other."""
    return 1 - (one & other).total() / max(one.total(), other.total())


class SampledRun:
    """A sample serves for a share of the run, while the mix differs from its own by no more."""

    def __init__(self, scenario: Scenario, share: float, contender: Contender, seed: int) -> None:
        self._scenario, self._share, self._contender = scenario, share, contender
        self._kinds = {_job(scenario, n, seed): kind for n, kind in enumerate(scenario.job_kinds)}
        self._jobs = list(self._kinds)
        if (most := max(job.left for job in self._jobs)) < _LEAST_ITERATIONS:
            raise ScenarioError(
                f"resample: the longest job has {most} iterations, and a sampled run needs "
                f"{_LEAST_ITERATIONS}; leave the key out to simulate every packet"
            )
        self._span = max(_due(job) + job.plan.alone for job in self._jobs)
        self._seed, self._now = seed, 0.0
        self._kept: list[_Kept] = []
        """The latest first."""
        self._taken = self._frames = 0

    def run(self, limit: float | None = None) -> Outcome:
        """Raises UnfinishedError if the jobs still run after limit simulated seconds."""
        waiting, running, occupied = list(self._jobs), list[Job](), 0.0
        while waiting or running:
            free = [job for job in waiting if not any(self._jobs[n].left for n in job.plan.after)]
            for job in (job for job in free if _due(job) <= self._now):
                job.began = self._now
                waiting.remove(job)
                running.append(job)
            paces, occupancy = self._paces(running) if running else ([], 0.0)
            ends = [self._now + j.left * p[SECONDS] for j, p in zip(running, paces, strict=True)]
            later = [*map(_due, free), *(sample.until for sample in self._kept)]
            then = float(min(ends + [time for time in later if time > self._now]))
            if limit and then > limit:
                raise UnfinishedError(limit)
            for job, each, end in zip(running, paces, ends, strict=True):
                done = (
                    job.left if end == then else min(job.left, (then - self._now) / each[SECONDS])
                )
                job.left -= done
                job.sums += done * each
            occupied += occupancy * (then - self._now)
            self._now, running = then, [job for job in running if job.left]
        return Outcome(
            jobs=tuple(map(_outcome, self._jobs)),
            end=self._now,
            occupancy=occupied / self._now,
            frame_time=self._scenario.frame_time,
            frames=self._frames,
            samples=self._taken,
        )

    def _paces(self, running: Sequence[Job]) -> tuple[list[Sums], float]:
        """Each job's, and the occupancy. It takes a sample unless those that it has will do."""
        crowds = Counter(host for job in running for host in job.plan.hosts)
        likenesses = [
            _Likeness(
                self._kinds[job],
                len(hosts),
                max(crowds[host] for host in hosts),
                frozenset(map(self._scenario.cable_of, hosts)),
            )
            for job in running
            for hosts in [job.plan.hosts]
        ]
        mix = _mix(likenesses)
        self._kept = [sample for sample in self._kept if sample.until > self._now]
        near = [sample for sample in self._kept if _difference(sample.mix, mix) <= self._share]
        if set(likenesses) - {likeness for sample in near for likeness in sample.mix}:
            near = [self._take(running, likenesses)]
        near.sort(key=lambda sample: _difference(sample.mix, mix))
        known = [pace for sample in near for pace in sample.paces]
        paces = [
            self._nearest(job, [pace for pace in known if pace.likeness == likeness])
            for job, likeness in zip(running, likenesses, strict=True)
        ]
        return paces, near[0].occupancy

    def _nearest(self, job: Job, alike: Sequence[_Pace]) -> Sums:
        """Its own pace, or else that of the job which a policy would take for most like it."""
        seniority = self._seniority(job)
        return min(alike, key=lambda p: (p.job is not job, abs(p.seniority - seniority))).each

    def _seniority(self, job: Job) -> float:
        """The logarithm of its remaining time, or if it gives no hints, of its age."""
        seconds = abs(job.plan.alone - job.age) if self._scenario.hints else job.age
        return math.log(seconds + job.period)

    def _take(self, running: Sequence[Job], likenesses: Sequence[_Likeness]) -> _Kept:
        seed = self._seed * 100_003 + self._taken
        with closing(Sample(self._scenario, self._contender, seed, running)) as sample:
            found = sample.measure()
        self._taken += 1
        self._frames += found.frames
        for job, verified in zip(running, found.verified, strict=True):
            job.verified += verified
        paces = map(_Pace, running, likenesses, map(self._seniority, running), found.paces)
        until = self._now + self._share * max(self._span, self._now)
        self._kept.insert(0, _Kept(until, _mix(likenesses), list(paces), found.occupancy))
        return self._kept[0]


def _due(job: Job) -> float:
    return job.plan.arrival + job.plan.queued


def _outcome(job: Job) -> JobOutcome:
    seconds, busy, chunks, reducer_chunks, partials, retransmits = job.sums.tolist()
    waited = job.began - job.plan.arrival
    return JobOutcome(
        name=job.plan.name,
        workers=len(job.plan.hosts),
        seconds=waited + seconds,
        waited=waited,
        alone=job.plan.alone,
        busy=busy,
        chunks=round(chunks),
        reducer_chunks=round(reducer_chunks),
        partials=round(partials),
        retransmits=round(retransmits),
        verified=job.verified,
    )
