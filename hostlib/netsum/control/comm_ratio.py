"""Measures communication over computation, for a job that gives no hint of it."""

_HALF_LIFE_SECONDS = 10.0
_LEAST_SECONDS = 0.5
_BOUND = 64.0
"""A job that only communicates, or only computes, is not infinitely urgent or patient."""
IDLE_RATIO = 1 / _BOUND


class CommRatioMeter:
    """Time in collectives over time between them. The recent past counts most."""

    def __init__(self) -> None:
        self._last = (0.0, 0.0)
        self._busy = self._idle = 0.0

    def ratio(self, busy: float, elapsed: float) -> float:
        """The ratio of late.

        Takes totals since the first collective began. Zero while it is too early to say.
        """
        passed = max(0.0, elapsed - self._last[1])
        more = min(max(0.0, busy - self._last[0]), passed)
        kept = 0.5 ** (passed / _HALF_LIFE_SECONDS)
        self._last = (busy, elapsed)
        self._busy, self._idle = kept * self._busy + more, kept * self._idle + passed - more
        if elapsed < _LEAST_SECONDS:
            return 0.0
        return min(max(self._busy / self._idle, IDLE_RATIO), _BOUND) if self._idle else _BOUND
