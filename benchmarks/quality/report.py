"""Joins accuracy by step to seconds by step, and makes the table."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.performance.page import markdown_table
from benchmarks.quality.runs import SEEDS, TASKS, Run, powersgd, title

NEAR = 1.0
"""The second goal lies this many points below the first."""


def seconds_until(timed: Run, step: int) -> float:
    """A timed step costs what it took. A later one costs the mean of the timed run's last half."""
    later = fmean(timed.seconds[len(timed.seconds) // 2 :])
    return sum(timed.seconds[:step]) + later * max(0, step - len(timed.seconds))


@dataclass(frozen=True)
class Curve:
    """One method on one model."""

    method: str
    seeds: list[Run]
    timed: Run

    @property
    def finals(self) -> list[float]:
        return [run.accuracy[max(run.accuracy)] for run in self.seeds]

    def points(self) -> list[tuple[float, list[float]]]:
        """Seconds, and each seed's accuracy then."""
        return [
            (seconds_until(self.timed, step), [run.accuracy[step] for run in self.seeds])
            for step in self.seeds[0].accuracy
        ]

    def seconds_to(self, goal: float) -> float | None:
        """Until the seeds' mean is first measured at the goal or above it."""
        return next((at for at, each in self.points() if round(fmean(each) - goal, 6) >= 0), None)


def curves(runs: Sequence[Run], model: str) -> list[Curve]:
    """Of the methods with both kinds of run, each at its fastest. float32 is first, or none is."""
    found, steps = [], TASKS[model].steps
    order = ("float32", "float16", "powersgd", "quarter")
    methods = dict.fromkeys(run.method for run in runs)
    for method in sorted(methods, key=lambda m: (order.index(m.partition("-")[0]), powersgd(m))):
        own = [run for run in runs if (run.model, run.method) == (model, method)]
        seeds = sorted((run for run in own if run.accuracy), key=lambda run: run.seed)
        if seeds and (timed := [run for run in own if run.seconds]):
            found.append(Curve(method, seeds, min(timed, key=lambda r: seconds_until(r, steps))))
    return found if found and found[0].method == "float32" else []


def goal(found: Sequence[Curve]) -> float:
    """The lowest of float32's final accuracies."""
    return min(found[0].finals)


def _place(curve: Curve, exact: Curve) -> str:
    if curve is exact or len(curve.seeds) < len(SEEDS):
        return ""
    mean = round(fmean(curve.finals), 6)
    if mean < min(exact.finals):
        return "**below**"
    return "above" if mean > max(exact.finals) else "within"


def table(runs: Sequence[Run], model: str) -> str:
    if not (found := curves(runs, model)):
        return "This has not been measured."
    goals, steps = (goal(found), goal(found) - NEAR), TASKS[model].steps
    header = TASKS[model].title, "Final accuracy (%)", "Mean", "float32's spread", "MB a step"
    lines = [
        (
            title(curve.method),
            ", ".join(f"{final:.2f}" for final in curve.finals),
            f"{fmean(curve.finals):.2f}",
            _place(curve, found[0]),
            f"{fmean(run.step_bytes for run in curve.seeds) / 1e6:.2f}",
            *(f"{at:.0f} s" if at else "never" for at in map(curve.seconds_to, goals)),
            f"{seconds_until(curve.timed, steps):.0f} s",
        )
        for curve in found
    ]
    return markdown_table((*header, *(f"To {g:.2f}%" for g in goals), f"{steps} steps"), lines)
