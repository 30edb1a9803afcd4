"""Guaranteed shares that leave no slot idle."""

from dataclasses import replace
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
from netsum_controller.policies.dividing import divide, limit, pack, reserved

_BEST_BORROWER = 127
"""Far enough below an owner that its chunks never decay to a borrower's priority."""


class Fair(Policy):
    """A range for each job by weight, which others borrow until its owner needs it."""

    name: ClassVar[str] = "fair"

    borrow: bool = Field(default=True, description="Jobs may use each other's idle slots.")

    def borrows(self) -> bool:
        return self.borrow

    def allocate(self, view: View) -> Allocation:
        parts = divide(replace(view, slots=reserved(view)) if self.borrow else view)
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
