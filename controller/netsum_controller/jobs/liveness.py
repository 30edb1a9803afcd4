"""What the controller knows of a group's processes, beyond their leases. None of it is stored."""

import math
from collections import Counter
from dataclasses import dataclass, field

HELD_LEASES = 12
"""For how many leases a rank keeps its place while it is silent and its connection is open."""


@dataclass(eq=False)
class Liveness:
    """The signs of life of one group's ranks."""

    holds: Counter[int] = field(default_factory=Counter)
    """The open Keep calls, by rank."""
    ended: frozenset[int] = frozenset()
    """The ranks that have called Leave, or whose last hold was cut off. Any thread may read it."""
    cut_off: list[int] = field(default_factory=list)
    """The ranks whose last hold was cut off, in that order."""
    failed: bool = False
    """A rank has left with a failure, so nobody waits for the silent ones."""
    heard: float = -math.inf
    """When the switches last showed new heartbeats. They are asked only if renewals are overdue."""
    counted: set[int] = field(default_factory=set)
    """The ranks of a resumed group whose next report repeats totals that the job has already."""
    busy_until: float = math.inf
    """Its ranks have reported no work since a little before this. Only Keep can tell."""
    removed: bool = False
    """The group is gone. Any thread may read it."""

    def hold(self, rank: int) -> None:
        self.holds[rank] += 1
        self.ended -= {rank}
        if rank in self.cut_off:
            self.cut_off.remove(rank)

    def cut(self, rank: int) -> None:
        self.holds[rank] -= 1
        if not self.holds[rank]:
            self.ended |= {rank}
            self.cut_off.append(rank)

    def leases(self, rank: int) -> int:
        """For how many leases the rank may be silent."""
        return HELD_LEASES if self.holds[rank] and not self.failed else 1
