"""Guaranteed shares that leave no slot idle."""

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
from netsum_controller.policies.dividing import divide, limit

_BITS = 5
"""A size keeps this many leading bits, so that among many jobs most joins move nobody."""
_BEST_BORROWER = 127
"""Far enough below an owner that its chunks never decay to a borrower's priority."""


class Fair(Policy):
    """A range for each job by weight, which others borrow until its owner needs it."""

    name: ClassVar[str] = "fair"

    borrow: bool = Field(default=True, description="Jobs may use each other's idle slots.")

    def allocate(self, view: View) -> Allocation:
        shares, first = {}, 0
        for job, exact in zip(view.jobs, divide(view), strict=True):
            spare_bits = max(0, exact.bit_length() - _BITS)
            size = max(exact >> spare_bits << spare_bits, min(exact, job.settings.min_slots))
            shares[job.name] = self._share(job, first, size, view.slots)
            first += size
        return shares

    def _share(self, job: JobView, first: int, size: int, slots: int) -> Share:
        ranges = [Range(first, size, MAX_PRIORITY)] if size else []
        more = limit(job, slots) - size if self.borrow else 0
        priority = min(job.settings.priority or MIN_PRIORITY, _BEST_BORROWER)
        for start, stop in ((first + size, slots), (0, first)):
            if count := min(more, stop - start):
                ranges.append(Range(start, count, priority, borrowed=True))
                more -= count
        share = Share(tuple(ranges))
        return job.share if share == job.share else share
