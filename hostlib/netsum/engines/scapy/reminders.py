"""Reminders, which only the ATP and DSA baselines use.

Their switches have no tracker, so a chunk can be split between a slot and its reducer. The reducer
then flushes the slot, on a timer.
"""


class Reminders:
    """The reminder timers of one rank's open sums, by level and position."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        """In seconds, and 0 while the switch tracks arrivals. It follows the policy."""
        self._due: dict[tuple[int, int], float] = {}

    @property
    def enabled(self) -> bool:
        return bool(self.interval)

    def start(self, level: int, position: int, now: float) -> None:
        if self.enabled:
            self._due.setdefault((level, position), now + self.interval)

    def take_due(self, now: float) -> list[tuple[int, int]]:
        due = [key for key, when in self._due.items() if now >= when]
        for key in due:
            del self._due[key]
        return due

    def delay_first_probe(self, wait: float) -> float:
        """The wait, lengthened until a reminder could have finished the chunk."""
        return wait + 2 * self.interval

    def delay_next_probe(self, wait: float) -> float:
        return max(wait, self.interval)
