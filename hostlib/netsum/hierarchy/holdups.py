"""Finds the rank of a host that the others there have waited for of late."""

from collections.abc import Sequence

_HALF_LIFE_SECONDS = 3.0
_LONGEST_WAIT = 1.0
"""No one wait counts for more seconds, so a pause is soon forgotten."""
_LEAST_PART = 0.03
"""Of the time. With less, the host's ranks are alike."""


class Holdups:
    """For each rank of a host, the seconds that the others have waited for it alone, fading."""

    def __init__(self, ranks: int) -> None:
        self._waits = [0.0] * ranks
        self._seconds = self._last = 0.0

    def add(self, times: Sequence[float]) -> int | None:
        """Takes when each came to a call, and returns the place of the one that stands out."""
        *earlier, last = sorted(times)
        passed, self._last = last - self._last if self._last else 0.0, last
        kept = 0.5 ** (passed / _HALF_LIFE_SECONDS)
        self._waits = waits = [kept * wait for wait in self._waits]
        self._seconds = kept * self._seconds + min(passed, _LONGEST_WAIT)
        if earlier and passed:
            waits[times.index(last)] += (last - earlier[-1]) * min(1, _LONGEST_WAIT / passed)
        most = max(waits)
        stands_out = most > _LEAST_PART * self._seconds and 2 * most > sum(waits)
        return waits.index(most) if stands_out else None
