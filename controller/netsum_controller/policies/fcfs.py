"""ATP's way to share a switch."""

from typing import ClassVar

from netsum_controller.policies.base import Allocation, Policy, Range, View
from netsum_controller.policies.dividing import pooled


class Fcfs(Policy):
    """One pool, where the chunk that comes first keeps its slot (ATP)."""

    name: ClassVar[str] = "fcfs"
    independent: ClassVar[bool] = True

    def allocate(self, view: View) -> Allocation:
        pool = Range(0, view.slots, hold=True)
        return pooled(view, lambda _: pool)
