"""Fills the tables and draws the figure of docs/simulator.md."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.performance.page import fill, markdown_table
from benchmarks.simulator.studies import STUDIES
from netsum_sim.contenders import BUILT_IN, COMPARED, DEFAULT
from netsum_sim.plots import panel
from netsum_sim.report import COLUMNS, Record, spell

Results = Mapping[str, Mapping[str, Any]]
_ELSEWHERE = ("whole", "mixes", "short-prompt", "memory", "jobs", "workers", "jitter")
_HELD_OUT = ("smoke", "shared", "models", "unseen")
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


def _ratios(results: Results, names: Sequence[str]) -> str:
    def cell(row: Record | None) -> str:
        return spell(row, "ratio") + ("" if row["tuned"] == "here" else " †") if row else "-"

    lines = []
    for name in (name for name in names if name in results):
        swept = [key for key, values in STUDIES[name].sweep.items() if len(values) > 1]
        for point, rows in groupby(results[name]["rows"], lambda row: row["point"]):
            found = {row["policy"]: row for row in rows}
            label = ", ".join(f"{key}={point[key]}" for key in swept) or name
            own = spell(found[DEFAULT], "mean", 1e3)
            lines.append((f"`{label}`", own, *(cell(found.get(p)) for p in COMPARED[:-1])))
    headings = ("study", "netsum ms", *(f"`{p}`" for p in COMPARED[:-1]))
    return markdown_table(headings, lines) if lines else "Not run."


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


def rewrite(page: Path, results: Results) -> None:
    tables = ("paper", "short", "ablation", "candidates")
    parts = {name: _metrics(results.get(name, {}).get("rows", ())) for name in tables}
    parts |= {"sweeps": _ratios(results, _ELSEWHERE), "held-out": _ratios(results, _HELD_OUT)}
    fill(page, parts | {"cost": _cost(results)})
    _draw(results, page.parent / "images/policies.png")
