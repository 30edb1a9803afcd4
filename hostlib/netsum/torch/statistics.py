"""What went through the switch, through shared memory, and to Gloo."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from netsum.group import Group
from netsum.session import backend


@dataclass
class Stats(backend.Stats):
    """A group's totals, with the backend's counts of calls."""

    switch_calls: dict[str, int] = field(default_factory=dict)
    """Calls that went through the switch, by collective."""
    shared_memory_calls: dict[str, int] = field(default_factory=dict)
    """Calls of groups that lie on one host and use no switch."""
    gloo_calls: dict[str, int] = field(default_factory=dict)
    """Calls that were handed to Gloo."""
    layers: int = 0
    """Gradient reductions in the last whole backward pass, by which the next are ranked."""


class GroupCounters:
    """One group's counts, which outlive it."""

    def __init__(self, members: Group, global_ranks: Sequence[int] = ()) -> None:
        self._global_ranks = global_ranks or range(members.world_size)
        self.layers = 0
        self.over_gloo = False
        """The group was meant for a switch and found none, so Gloo has had all its calls."""
        self._source: Group | backend.Stats = members
        self._calls = {name: Counter[str]() for name in ("switch", "shared_memory", "gloo")}
        self._lock = threading.Lock()
        _every_group.append(self)

    def count(self, collective: str, carrier: str) -> None:
        with self._lock:
            self._calls[carrier][collective] += 1

    @property
    def calls(self) -> int:
        with self._lock:
            return sum(each.total() for each in self._calls.values())

    def close(self) -> None:
        self._source = self._counts()

    def stats(self) -> Stats:
        with self._lock:
            if self.over_gloo:
                self._calls["gloo"] += self._calls["switch"]
                self._calls["switch"].clear()
            calls = {f"{name}_calls": dict(each) for name, each in self._calls.items()}
        counts: dict[str, Any] = vars(self._counts()) | calls
        counts["left_out"] = {self._global_ranks[r]: n for r, n in counts["left_out"].items()}
        return Stats(**counts, layers=self.layers)

    def _counts(self) -> backend.Stats:
        return self._source.stats() if isinstance(self._source, Group) else self._source


_every_group: list[GroupCounters] = []


def total() -> Stats:
    """Returns the sum over all the groups that this process has had."""
    result, parts = Stats(), [counters.stats() for counters in _every_group]
    for name in (each.name for each in fields(Stats)):
        values = [getattr(part, name) for part in parts]
        if isinstance(getattr(result, name), dict):
            setattr(result, name, dict(sum(map(Counter, values), Counter())))
        else:
            setattr(result, name, max(values, default=0) if name == "layers" else sum(values))
    return result
