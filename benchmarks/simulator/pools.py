"""The table and the figure that set the pool's studies against a ring and the formula."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from benchmarks.performance.page import markdown_table
from benchmarks.simulator.studies import POOLS
from netsum_protocol.wire import WORD_BYTES
from netsum_sim import scenario
from netsum_sim.pool.loads import formula, ring_seconds

Results = Mapping[str, Mapping[str, Any]]


class Point(NamedTuple):
    workers: int
    spares: int
    ring: float
    """A ring's seconds for one call."""
    speed: float


def _points(results: Results, name: str) -> Iterator[Point]:
    for row in results[name]["rows"] if name in results else ():
        run = scenario.changed(scenario.load(POOLS[name].scenario), row["point"])
        words = run.kinds["sum"].layers[0].size // WORD_BYTES
        ring = ring_seconds(run.workers, words, run.rate)
        yield Point(run.workers, int(row["point"]["pool.spares"]), ring, row["speed"])


def table(results: Results) -> str:
    lines = [
        (
            str(workers),
            str(spares),
            f"{1e3 * ring:,.0f}",
            f"{1e3 * ring / formula(workers, spares):,.0f}",
            f"{1e3 * ring / speed:,.0f}",
            f"{formula(workers, spares):.2f}",
            f"{speed:.2f}",
        )
        for name in POOLS
        for workers, spares, ring, speed in _points(results, name)
    ]
    times = (f"{what}, ms" for what in ("Ring", "Formula", "netsum"))
    return markdown_table(("Workers", "Spares", *times, "Formula's gain", "netsum's gain"), lines)


def draw(results: Results, path: Path) -> None:
    studies = [points for name in POOLS if (points := list(_points(results, name)))]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(studies), sharey=True, squeeze=False)[0]
    for axes, points in zip(panels, studies, strict=True):
        workers, spares = points[0].workers, [point.spares for point in points]
        axes.plot(spares, [formula(workers, k) for k in spares], "k--", label="formula")
        axes.plot(spares, [point.speed for point in points], "ko-", label="netsum")
        axes.axhline(1, color="black", linestyle=":", label="ring")
        axes.set(title=f"{workers} workers", xlabel="spares", xticks=spares, ylim=(0, 2.1))
        axes.grid(axis="y", alpha=0.25)
    panels[0].set_ylabel("speed over a ring's")
    panels[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
