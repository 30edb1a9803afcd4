"""Guaranteed shares that leave no slot idle."""

from dataclasses import replace
from math import ceil, frexp, ldexp
from typing import ClassVar

from pydantic import Field

from netsum_controller.policies.base import (
    MAX_PRIORITY,
    MIN_PRIORITY,
    Allocation,
    JobView,
    Policy,
    Range,
    Share,
    View,
)
from netsum_controller.policies.dividing import divide, limit, minimums, pack

_FEW_JOBS = 16
_BEST_BORROWER = 127
"""Far enough below an owner that its chunks never decay to a borrower's priority."""


class Fair(Policy):
    """A range for each job by weight, which others borrow until its owner needs it."""

    name: ClassVar[str] = "fair"

    borrow: bool = Field(default=True, description="Jobs may use each other's idle slots.")

    def allocate(self, view: View) -> Allocation:
        parts = divide(replace(view, slots=_reserved(view)) if self.borrow else view)
        sizes = {job.name: size for job, size in zip(view.jobs, parts, strict=True)}
        starts = pack(view, sizes)
        return {
            job.name: self._share(job, starts.get(job.name, 0), sizes[job.name], view.slots)
            for job in view.jobs
        }

    def _share(self, job: JobView, first: int, size: int, slots: int) -> Share:
        ranges = [Range(first, size, MAX_PRIORITY)] if size else []
        more = limit(job, slots) - size if self.borrow else 0
        priority = min(job.settings.priority or MIN_PRIORITY, _BEST_BORROWER)
        for start, stop in ((first + size, slots), (0, first)):
            if count := min(more, stop - start):
                ranges.append(Range(start, count, priority, borrowed=True))
                more -= count
        return Share(tuple(ranges))


def _reserved(view: View) -> int:
    """The slots that have an owner. All may borrow the rest.

    Among many jobs, the slots for each unit of weight are rounded down to 2 or 3 times a power of
    two. That keeps the ratios, and most joins then move nobody.
    """
    if len(view.jobs) <= _FEW_JOBS or view.slots < 2 * len(view.jobs):
        return view.slots
    weight = sum(job.settings.weight for job in view.jobs)
    fraction, exponent = frexp(view.slots / weight)
    rate = ldexp(0.75 if fraction >= 0.75 else 0.5, exponent)
    floors = zip(view.jobs, minimums(view), strict=True)
    beyond = sum(max(0.0, least - rate * job.settings.weight) for job, least in floors)
    return min(view.slots, ceil(rate * weight + beyond))
