"""Time against size and against ranks. A band spans the fastest and the slowest run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.performance.cases import NAMES, PLAIN, Case, cases
from benchmarks.performance.results import Results
from netsum_protocol.units import format_size

_STYLES = {"netsum": ("#0072b2", "o"), "gloo": ("#d55e00", "s"), "mpi": ("#009e73", "^")}
_MOST_TICKS = 5


def _panel(axes: Axes, found: Sequence[Case], along: str, path: str) -> None:
    every = [row for case in found for row in (case.ours, *case.rivals)]
    for backend, (colour, marker) in _STYLES.items():
        if rows := [row for row in every if row.backend == backend]:
            places = [getattr(row, along) for row in rows]
            times = [row.seconds * 1e3 for row in rows]
            axes.plot(places, times, color=colour, marker=marker, label=NAMES[backend])
            low, high = ([pick(row.runs) * 1e3 for row in rows] for pick in (min, max))
            axes.fill_between(places, low, high, color=colour, alpha=0.12, linewidth=0)
    first, by_size = found[0].ours, along == "bytes"
    fixed = f"{first.workers} ranks" if by_size else format_size(first.bytes)
    axes.set(title=f"{fixed}, {path}", xscale="log", ylabel="time (ms)")
    axes.set_xlabel("tensor size" if by_size else "ranks")
    if first.link and not by_size:
        axes.set_ylim(bottom=0)
    else:
        axes.set_yscale("log")
    ticks = [getattr(case.ours, along) for case in found][:: -(-len(found) // _MOST_TICKS)]
    axes.set_xticks(ticks, [format_size(at) if by_size else str(at) for at in ticks])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def _figure(file: Path, along: str, panels: Mapping[str, Sequence[Case]]) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (path, found) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        if found:
            _panel(axes, found, along, path)
        else:
            axes.set_axis_off()
            axes.text(0.5, 0.5, "not measured", horizontalalignment="center")
    figure.savefig(file, dpi=110)


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    on_links = "through a switch on 200 Mbit/s links"
    by_size = {
        on_links: cases(results, "sizes", "links", **PLAIN),
        "in shared memory": cases(results, "shared", workers=4),
    }
    by_ranks = {
        on_links: cases(results, "workers", "links", **PLAIN),
        "through a switch on loopback": cases(results, "latency", bytes=256),
    }
    _figure(folder / "time-by-size.png", "bytes", by_size)
    _figure(folder / "time-by-workers.png", "workers", by_ranks)
