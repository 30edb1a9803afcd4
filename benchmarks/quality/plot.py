"""Accuracy against time. A line is the seeds' mean, and its band spans them."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from benchmarks.quality import report
from benchmarks.quality.runs import TASKS, Run, title

_STYLES = {
    "float32": ("#555555", "s", ":"),
    "float16": ("#d55e00", "^", "--"),
    "powersgd": ("#009e73", "x", "-."),
    "quarter": ("#0072b2", "o", "-"),
}


def draw(runs: Sequence[Run], file: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (model, task) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        axes.set(title=task.title, xlabel="time (s)", ylabel="held-out accuracy (%)")
        found = [curve for curve in report.curves(runs, model) if curve.method in task.methods]
        for curve in found:
            colour, marker, dashes = _STYLES[curve.method.partition("-")[0]]
            times, seeds = zip(*curve.points(), strict=True)
            low, mean, high = ([pick(each) for each in seeds] for pick in (min, fmean, max))
            label = title(curve.method)
            axes.plot(times, mean, color=colour, marker=marker, ms=5, ls=dashes, label=label)
            axes.fill_between(times, low, high, color=colour, alpha=0.12, linewidth=0)
        if found:
            goal = report.goal(found)
            axes.axhline(
                goal, color="black", linewidth=0.6, label="float32's lowest final accuracy"
            )
            axes.set(xlim=(0, None), ylim=(goal - 8, goal + 1.5))
            axes.grid(alpha=0.25)
            axes.legend(loc="lower right", fontsize=8, handlelength=3.5)
    file.parent.mkdir(exist_ok=True)
    figure.savefig(file, dpi=110)
