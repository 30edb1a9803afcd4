"""The studies' full report, and the tables and the figures of docs/simulator.md."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.performance.page import fill, markdown_table
from benchmarks.simulator import pools, traces
from benchmarks.simulator.pools import Results
from benchmarks.simulator.studies import POOLS, STUDIES
from netsum_sim.contenders import BUILT_IN, CEILING
from netsum_sim.plots import panel
from netsum_sim.report import COLUMNS, Record, spell

_BASELINES = ("static", "fcfs", "dsa", "always", CEILING)
_SHOWN = {
    "paper": "`dsa`: 5 MB",
    "paper-openings": "The same, `openings` for all",
    "short": "Short: 256 KiB, 3 µs `lag`",
    "short-prompt": "Short, no `lag`",
    "jitter=0": "Short, no `jitter`",
    "jobs=16": "Short, 16 jobs",
    "shared": "`shared`: links too",
    "models": "`models`",
    "hosts=23": "`unseen`",
    "hosts=12": "`unseen`, hosts shared",
}
"""The points that the page shows, each with its title there."""
_PANELS = {"paper": "5 MB", "short": "256 KiB, hosts lag", "shared": "shared links"}


def _setting(row: Record) -> str:
    window = f"{row['window']:g}" if row["window"] else "own"
    setting = f"{window}, {row['reminder']:g}" if row["reminder"] else window
    searched = row["policy"] in BUILT_IN and BUILT_IN[row["policy"]].tune
    return f"{setting} †" if searched and row["tuned"] != "here" else setting


def _metrics(rows: Sequence[Record]) -> str:
    lines = [
        (f"`{row['policy']}`", _setting(row), *(spell(row, *how) for how in COLUMNS.values()))
        for row in rows
    ]
    return markdown_table(("policy", "window, reminder", *COLUMNS), lines) if rows else "Not run."


def _points(results: Results) -> dict[str, dict[str, Record]]:
    """The rows of each point by policy. A point is named by its swept values, or by its study."""
    points = {}
    for name in (name for name in STUDIES if name in results and name not in POOLS):
        swept = [key for key, values in STUDIES[name].sweep.items() if len(values) > 1]
        for point, rows in groupby(results[name]["rows"], lambda row: row["point"]):
            label = ", ".join(f"{key}={point[key]}" for key in swept) or name
            points[label] = {row["policy"]: row for row in rows}
    return points


def _ratios(results: Results) -> str:
    def cell(row: Record | None) -> str:
        if not row:
            return ""
        tuned = row["tuned"] == "here" or row["policy"] == CEILING
        return spell(row, "ratio").replace(" ", "") + ("" if tuned else "†")

    points = _points(results)
    lines = [
        (title, *(cell(points[label].get(policy)) for policy in _BASELINES))
        for label, title in _SHOWN.items()
        if label in points
    ]
    return markdown_table(("Scenario", *(f"`{policy}`" for policy in _BASELINES)), lines)


def _cost(results: Results) -> str:
    seconds = sum(result["cpu_seconds"] for result in results.values())
    text = f"The stored studies took {seconds / 60:.0f} CPU-minutes."
    if whole := results.get("whole"):
        text += (
            f" `netsum sim dsa`, the study `whole`, is {whole['frames'] / 1e6:.0f} million frames"
            f" and took {whole['cpu_seconds']:.0f} CPU-seconds:"
            f" {whole['cpu_seconds'] / whole['frames'] * 1e6:.2f} µs a frame, with everything."
        )
    missing = ", ".join(f"`{name}`" for name in STUDIES if name not in results)
    return f"{text} Not run: {missing}." if missing else text


def _draw(results: Results, path: Path) -> None:
    names = [name for name in _PANELS if name in results]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        panel(axes, results[name]["rows"], "mean")
        axes.set_title(_PANELS[name])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def report(results: Results) -> str:
    """Every metric of every stored point, and what the studies cost."""
    tables = [f"{name}\n\n{_metrics([*rows.values()])}" for name, rows in _points(results).items()]
    return "\n\n".join([*tables, pools.table(results), _cost(results)])


def rewrite(page: Path, results: Results) -> None:
    tables = {"traces": traces.table, "ratios": _ratios, "pools": pools.table}
    fill(page, {name: table(results) for name, table in tables.items()})
    _draw(results, page.parent / "images/policies.png")
    pools.draw(results, page.parent / "images/pool-spares.png")
