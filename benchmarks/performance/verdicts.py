"""A target, and the line that says how a figure stands against it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.performance.results import Results

_BOUNDS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_MOST_DIGITS = 6

Figure = Callable[[Results], tuple[float, str]]
"""Gives a value and the readings behind it. Raises LookupError if they were not measured."""


class Line(NamedTuple):
    work: str
    target: str
    measured: str
    verdict: str
    """met, missed, why there is no figure, or nothing where there is no limit."""
    readings: str
    part: str


@dataclass(frozen=True)
class Target:
    part: str
    work: str
    figure: Figure
    unit: str
    """With {} where the value goes. Before a per cent sign, a share is multiplied by 100."""
    bound: str = ""
    limit: float = 0.0

    def _scaled(self, value: float) -> float:
        return value * 100 if "{}%" in self.unit else value

    def _show(self, value: float) -> str:
        """A miss gets as many digits as tell it from the limit."""
        shown, limit = self._scaled(value), self._scaled(self.limit)
        digits = 1 if abs(shown) >= 10 else 2
        while not self._met(value) and digits < _MOST_DIGITS and round(shown - limit, digits) == 0:
            digits += 1
        return self.unit.format(f"{shown:,.{digits}f}")

    def _met(self, value: float) -> bool:
        return not self.bound or _BOUNDS[self.bound](value, self.limit)

    def judge(self, results: Results) -> Line:
        limit = self.unit.format(f"{self._scaled(self.limit):g}")
        target = f"{self.bound} {limit}" if self.bound else "none"
        try:
            value, readings = self.figure(results)
        except (LookupError, ZeroDivisionError):
            gaps = results[self.part].gaps if self.part in results else []
            return Line(self.work, target, "", "; ".join(gaps) or "not measured", "", self.part)
        verdict = self.bound and ("met" if self._met(value) else "missed")
        return Line(self.work, target, self._show(value), verdict, readings, self.part)
