"""Time against size and against workers. A band spans the fastest and the slowest run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.performance.cases import NAMES, Case, cases, largest, scaling
from benchmarks.performance.results import Results
from netsum_cli.bench.plan import Row
from netsum_protocol.units import format_size

_STYLES = {"netsum": ("#0072b2", "o"), "gloo": ("#d55e00", "s"), "mpi": ("#009e73", "^")}


def _series(axes: Axes, rows: Sequence[Row], along: str, label: str, dashed: bool = False) -> None:
    if not rows:
        return
    colour, marker = _STYLES[rows[0].backend]
    places, times = [getattr(row, along) for row in rows], [row.seconds * 1e3 for row in rows]
    axes.plot(places, times, "--" if dashed else "-", color=colour, marker=marker, label=label)
    low, high = ([pick(row.runs) * 1e3 for row in rows] for pick in (min, max))
    axes.fill_between(places, low, high, color=colour, alpha=0.12, linewidth=0)


def _panel(axes: Axes, found: Sequence[Case], along: str) -> None:
    builds = sorted({case.words for case in found})
    for words in builds:
        ours = [case.ours for case in found if case.words == words]
        _series(axes, ours, along, f"netsum, {words} words", dashed=words != builds[0])
    for peer in ("gloo", "mpi"):
        rows = [case.peers.get((peer, "float32")) for case in found if case.words == builds[0]]
        _series(axes, [row for row in rows if row], along, NAMES[peer])
    row, places = found[0].ours, sorted({getattr(case.ours, along) for case in found})
    axes.set_xscale("log")
    axes.set_xticks(places, [(format_size if along == "bytes" else str)(at) for at in places])
    if along == "workers" and row.link:
        axes.set_ylim(bottom=0)
    else:
        axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.minorticks_off()
    fixed = f"{row.workers} workers" if along == "bytes" else format_size(row.bytes)
    path = f"{row.link / 1e6:g} Mbit/s links" if row.link else "loopback"
    label = "tensor size" if along == "bytes" else along
    axes.set(title=f"{fixed}, {path}", xlabel=label, ylabel="time (ms)")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def _figure(path: Path, along: str, *panels: Sequence[Case]) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, found in zip(figure.subplots(1, len(panels)), panels, strict=True):
        if found:
            _panel(axes, found, along)
        else:
            axes.set_axis_off()
            axes.text(0.5, 0.5, "not measured", horizontalalignment="center")
    figure.savefig(path, dpi=110)


def draw(results: Results, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    on_links = [case for case in cases(results, "sizes", "links") if case.plain]
    _figure(folder / "time-by-size.png", "bytes", on_links, cases(results, "loopback"))
    small = largest(cases(results, "latency"))
    _figure(folder / "time-by-workers.png", "workers", scaling(results), small)
