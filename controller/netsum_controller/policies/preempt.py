"""The default policy: one pool with preemption by priority, after DSA."""

from dataclasses import replace
from itertools import groupby
from math import ceil, log2
from typing import Any, ClassVar, Literal

from pydantic import Field

from netsum_controller.policies.base import (
    MAX_PRIORITY,
    MIN_PRIORITY,
    NEUTRAL_PRIORITY,
    Allocation,
    JobView,
    Policy,
    Range,
    View,
)
from netsum_controller.policies.baselines import (
    DEFAULT_REMINDER,
    Baseline,
    Hashed,
    Reminder,
    Tracker,
    for_preempt,
)
from netsum_controller.policies.dividing import limit, pooled
from netsum_controller.policies.windows import behind, parts, paths
from netsum_protocol.wire import PRIORITY_STEPS_PER_DOUBLING


class Preempt(Policy):
    """One pool, where a more urgent chunk takes a slot from a less urgent one (DSA)."""

    name: ClassVar[str] = "preempt"
    independent: ClassVar[bool] = True

    layer_cap: int = Field(
        default=32, ge=0, le=64, description="The most steps that a front layer adds to a priority."
    )
    hysteresis: int = Field(
        default=2, ge=1, description="A job's priority changes only by this many steps or more."
    )
    min_service: float = Field(
        default=1.0, gt=0, description="Seconds of attained service that a new job starts with."
    )
    least_window: float = Field(
        default=1.0,
        ge=0,
        le=1000,
        description="A window is cut to the job's part of the slots, but not below this many of "
        "its paths. 0 leaves windows and spans alone.",
    )
    least_span: float = Field(
        default=0.25,
        ge=0,
        le=1000,
        description="A job keeps to its part of the slots, but takes at least this many of its "
        "paths.",
    )
    idle: float = Field(
        default=0.15,
        ge=0,
        le=1,
        description="A job gives way on a link that shorter jobs leave idle for less than this "
        "share of the time. 0 means never.",
    )
    trickle: float = Field(
        default=0.25, gt=0, le=1, description="The window of a job that gives way, in paths."
    )
    tracker: Tracker = True
    contest: Literal["priority", "always", "half", "halving"] = Field(
        default="priority",
        description="Who wins a slot: priority, always (the newcomer), half (of the newcomers), "
        "or halving (by priority, which halves with each win of the resident).",
    )
    hashed: Hashed = False
    reminder: Reminder = DEFAULT_REMINDER

    def runs_baseline(self) -> Baseline | None:
        return for_preempt(contest=self.contest, tracker=self.tracker, reminder=self.reminder)

    def allocate(self, view: View) -> Allocation:
        pools = {j.name: Range(0, view.slots, self._bounded(j), self.layer_cap) for j in view.jobs}
        if view.team:
            pools |= _heaviest_first(view, pools)
        shares = pooled(view, lambda job: pools[job.name], self.runs_baseline(), self.hashed)
        limits = self._limits(view)
        return {name: replace(share, **limits.get(name, {})) for name, share in shares.items()}

    def _limits(self, view: View) -> dict[str, dict[str, Any]]:
        """A rank holds a slot only while it is ahead of its peers, and with a window of one path it
        is only a few chunks ahead. Those fit a narrow span, in which they meet few other jobs'.
        """
        trickle = ceil(self.trickle * view.path)
        # Ranks that share a link take each other's queues for distance, and measure too much.
        waiting = behind(view, self.idle, trickle) if view.path else set()
        limits = {name: {"window": trickle} for name in waiting}
        if not (self.least_window and view.slots):
            return limits
        ahead = replace(view, jobs=tuple(job for job in view.jobs if job.name not in waiting))
        path_of, part_of = paths(view), parts(ahead)
        for job in ahead.jobs:
            path, part = path_of[job.name], part_of[job.name]
            if path and part < job.demand and limit(job, view.slots):
                span = 1 << (max(part, ceil(self.least_span * path), 1) - 1).bit_length()
                limits[job.name] = {
                    "window": max(part, ceil(self.least_window * path)),
                    "span": span,
                }
        return limits

    def _bounded(self, job: JobView) -> int:
        return min(max(self._priority(job), MIN_PRIORITY), MAX_PRIORITY - self.layer_cap)

    def _priority(self, job: JobView) -> int:
        if job.settings.priority is not None:
            return job.settings.priority
        # A job that does not say how long it has left is expected to need as much again.
        seconds = job.hints.remaining_time or max(job.usage.busy_seconds, self.min_service)
        doublings = log2(job.settings.weight) + log2(job.hints.comm_ratio or 1) - log2(seconds)
        exact = NEUTRAL_PRIORITY + PRIORITY_STEPS_PER_DOUBLING * doublings
        current = job.share.ranges[-1].priority if job.share.ranges else 0
        return current if current and abs(exact - current) < self.hysteresis else round(exact)


def _heaviest_first(view: View, pools: dict[str, Range]) -> dict[str, Range]:
    """Lowers each job to below all heavier ones, so that no hint outranks an operator's weight."""
    jobs = [job for job in view.jobs if job.settings.priority is None]
    jobs.sort(key=lambda job: -job.settings.weight)
    lowered, ceiling = {}, MAX_PRIORITY
    for _, equals in groupby(jobs, key=lambda job: job.settings.weight):
        least = ceiling
        for job in equals:
            pool = pools[job.name]
            if pool.priority + pool.layer_cap > ceiling:
                priority = max(ceiling - pool.layer_cap, MIN_PRIORITY)
                pool = lowered[job.name] = Range(0, pool.slots, priority, ceiling - priority)
            least = min(least, pool.priority)
        ceiling = max(least - PRIORITY_STEPS_PER_DOUBLING, MIN_PRIORITY)
    return lowered
