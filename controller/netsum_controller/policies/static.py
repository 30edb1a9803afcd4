"""SwitchML's way to share a switch."""

from typing import ClassVar

from pydantic import Field

from netsum_controller.pipeline import PAGE
from netsum_controller.policies.base import Allocation, Policy, Range, Share, View


class Static(Policy):
    """Equal private ranges, with each job's window fitted to its range (SwitchML)."""

    name: ClassVar[str] = "static"

    slots_per_job: int = Field(
        default=0,
        ge=0,
        description="Slots in each range; later jobs wait for one on their reducers. "
        "0 divides the memory among the running jobs.",
    )

    def allocate(self, view: View) -> Allocation:
        if not view.jobs or not view.slots:
            return {}
        size = min(self.slots_per_job, view.slots) or _usable(view.slots // len(view.jobs))
        shares = [
            Share((Range(first, size),), window=size)
            for first in range(0, view.slots - size + 1, size)[: 2 * len(view.jobs)]
        ]
        # A job keeps its range while the size stays, so most joins move nobody.
        free = dict.fromkeys(shares)
        allocation = {}
        for job in view.jobs:
            if job.share in free:
                allocation[job.name] = job.share
                del free[job.share]
        newcomers = [job.name for job in view.jobs if job.name not in allocation]
        allocation.update(zip(newcomers, free, strict=False))
        return allocation


def _usable(slots: int) -> int:
    """Rounds down to whole pages, or below a page to a power of two. At least 1."""
    return slots - slots % PAGE if slots >= PAGE else 1 << max(slots.bit_length() - 1, 0)
