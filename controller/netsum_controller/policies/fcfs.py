"""ATP's way to share a switch."""

from typing import ClassVar

from pydantic import Field

from netsum_controller.policies.base import (
    Allocation,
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
    for_fcfs,
)
from netsum_controller.policies.dividing import pooled


class Fcfs(Policy):
    """One pool, where the chunk that comes first keeps its slot (ATP)."""

    name: ClassVar[str] = "fcfs"
    independent: ClassVar[bool] = True

    atp: bool = Field(
        default=False,
        description="Our reading of ATP: no tracker, and every sum goes through its reducer.",
    )
    tracker: Tracker = True
    hashed: Hashed = False
    reminder: Reminder = DEFAULT_REMINDER

    def runs_baseline(self) -> Baseline | None:
        return for_fcfs(atp=self.atp, tracker=self.tracker, reminder=self.reminder)

    def allocate(self, view: View) -> Allocation:
        pool = Range(0, view.slots, hold=True)
        return pooled(view, lambda _: pool, self.runs_baseline(), self.hashed)
