"""SwitchML's way to share a switch."""

from typing import ClassVar

from pydantic import Field

from netsum_controller.policies.base import PAGE, Allocation, Policy, Range, Share, View
from netsum_controller.policies.dividing import divide, limit, minimums, pack


class Static(Policy):
    """Private ranges by weight, with each job's window fitted to its range (SwitchML)."""

    name: ClassVar[str] = "static"

    slots_per_job: int = Field(
        default=0,
        ge=0,
        description="Slots in each range; later jobs wait for one on their reducers. "
        "0 divides the memory among the running jobs.",
    )

    def borrows(self) -> bool:
        return False

    def allocate(self, view: View) -> Allocation:
        sizes = self._sizes(view)
        starts, shares = pack(view, sizes), {}
        for job in view.jobs:
            if size := sizes[job.name]:
                shares[job.name] = Share((Range(starts[job.name], size),), window=size)
        return shares

    def _sizes(self, view: View) -> dict[str, int]:
        if not self.slots_per_job:
            parts = zip(view.jobs, divide(view), strict=True)
            return {j.name: max(_usable(n), min(n, j.settings.min_slots)) for j, n in parts}
        promised = minimums(view)
        left, sizes = view.slots - sum(promised), {}
        for job, least in zip(view.jobs, promised, strict=True):
            more = max(0, min(self.slots_per_job, limit(job, view.slots)) - least)
            more = more if more <= left else 0
            sizes[job.name], left = least + more, left - more
        return sizes


def _usable(slots: int) -> int:
    """Rounds down to whole pages, or below a page to a power of two."""
    return slots - slots % PAGE if slots >= PAGE else (1 << slots.bit_length()) >> 1
