"""SwitchML's way to share a switch."""

from typing import ClassVar

from pydantic import Field

from netsum_controller.pipeline import PAGE
from netsum_controller.policies.base import Allocation, Policy, Range, Share, View
from netsum_controller.policies.dividing import divide, limit, minimums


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
        sizes = self._sizes(view)
        # A job keeps its range while the size stays, so most joins move nobody.
        kept = {job.name: job.share for job in view.jobs if _is_private(job.share, sizes[job.name])}
        return _pack(view.slots, sizes, kept) or _pack(view.slots, sizes, {}) or {}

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


def _is_private(share: Share, size: int) -> bool:
    return share.window == size and len(share.ranges) == 1 and share.ranges[0].slots == size


def _pack(slots: int, sizes: dict[str, int], kept: dict[str, Share]) -> dict[str, Share] | None:
    """Fits the other jobs into the gaps between the kept ranges, or gives None."""
    gaps, end = [], 0
    for first, size in [
        *sorted((s.ranges[0].first_slot, sizes[n]) for n, s in kept.items()),
        (slots, 0),
    ]:
        if first < end:
            return None
        if first > end:
            gaps.append(range(end, first))
        end = first + size
    shares = dict(kept)
    for name, size in sizes.items():
        if size and name not in kept:
            at = next((at for at, gap in enumerate(gaps) if len(gap) >= size), None)
            if at is None:
                return None
            shares[name] = Share((Range(gaps[at].start, size),), window=size)
            gaps[at] = gaps[at][size:]
    return shares


def _usable(slots: int) -> int:
    """Rounds down to whole pages, or below a page to a power of two."""
    return slots - slots % PAGE if slots >= PAGE else (1 << slots.bit_length()) >> 1
