"""A study's figures, which read in black and white at the width of a paper's column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from netsum_os.files import replacing
from netsum_sim.contenders import CEILING, COMPARED, DEFAULT
from netsum_sim.report import Record, write_completions, write_csv

_AXES = {
    "mean": "mean completion time",
    "tail": "95th percentile time",
    "slowdown": "time over time alone",
    "utilisation": "slot utilisation (%)",
    "occupancy": "slots held (%)",
    "fairness": "fairness (Jain's index)",
    "reducer_traffic": "traffic to reducers (%)",
}
_TIMES = ("mean", "tail")
_WITH_A_CEILING = (*_TIMES, "slowdown")
_FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"dpi": 300},
}
"""With no dates, so that the same study gives the same bytes."""
_SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "pdf.fonttype": 42,  # Embedded TrueType. Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "netsum",
    "hatch.linewidth": 0.5,
    "axes.prop_cycle": "cycler(color=['k'])",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLUMN, _PAGE, _HEIGHT, _BAR, _LETTER = 3.4, 7.0, 2.4, 0.16, 0.068
"""Inches."""
_UNTUNED = "\N{DAGGER}"
_CEILING_LABEL = f"{CEILING} (ceiling)"


class _Style(NamedTuple):
    fill: str
    hatch: str
    line: str
    marker: str


_STYLES = (
    _Style("1", "/////", ":", "s"),
    _Style("1", "....", "-.", "^"),
    _Style("0.75", "", "--", "D"),
    _Style("1", "xxxxx", ":", "v"),
    _Style("0.8", "-----", "-.", "<"),
    _Style("1", "", ":", "x"),
    _Style("0.25", "", "-", "o"),
    _Style("0.8", "\\\\\\\\\\", "-", "*"),
    _Style("1", "ooo", "-.", "P"),
    _Style("0.55", "", ":", ">"),
    _Style("1", "+++++", "-", "p"),
    _Style("0.8", "|||||", "-.", "+"),
)
"""The first are those of COMPARED, so that each looks the same in every figure."""


def _literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula, and skip a leading _."""
    return text.replace("$", r"\$").lstrip("_")


def _by_policy(found: Sequence[Record]) -> dict[str, list[Record]]:
    grouped: dict[str, list[Record]] = {}
    for record in found:
        grouped.setdefault(record["policy"], []).append(record)
    return grouped


def _styles(policies: Sequence[str]) -> dict[str, _Style]:
    places = {name: COMPARED.index(name) for name in policies if name in COMPARED}
    spare = (n for n in count(len(COMPARED)) if n - len(_STYLES) not in places.values())
    return {
        p: _STYLES[(places[p] if p in places else next(spare)) % len(_STYLES)] for p in policies
    }


def _label(own: Sequence[Record]) -> str:
    name = _literal(own[0].get("name") or own[0]["policy"])
    return name + _UNTUNED * any(record.get("untuned") for record in own)


def _swept(found: Sequence[Record]) -> list[str]:
    return [key for key in found[0]["point"] if len({r["point"][key] for r in found}) > 1]


def _unit(seconds: float) -> tuple[str, float]:
    """One that suits times of up to this, and how many of it make a second."""
    return ("ms", 1e3) if seconds < 2 else ("s", 1) if seconds < 7200 else ("h", 1 / 3600)


def panel(axes: Axes, found: Sequence[Record], metric: str) -> None:
    """Bars by policy at each point, with 95% intervals. The ceiling is a line across them."""
    label, factor = _AXES[metric], 100.0 if "%" in _AXES[metric] else 1.0
    if metric in _TIMES:
        unit, factor = _unit(max(record[metric] for record in found))
        label = f"{label} ({unit})"
    keys, policies = _swept(found), _by_policy(found)
    ceiling = policies.pop(CEILING, []) if len(policies) > 1 else []

    def tick(record: Record) -> str:
        return _literal("\n".join(record["point"][key] for key in keys))

    points = list(dict.fromkeys(map(tick, found)))
    width, styles = 0.84 / len(policies), _styles([*policies])
    offsets = [(place + 0.5) * width - 0.42 for place in range(len(policies))]
    for offset, (policy, own) in zip(offsets, policies.items(), strict=True):
        intervals = [(record[f"{metric}_interval"] or 0) * factor for record in own]
        bars = axes.bar(
            [points.index(tick(record)) + offset for record in own],
            [record[metric] * factor for record in own],
            width * (1 if keys else 0.75),
            yerr=intervals if any(intervals) else None,
            error_kw={"linewidth": 0.7, "capsize": 1.5, "capthick": 0.7},
            color=styles[policy].fill,
            hatch=styles[policy].hatch,
            edgecolor="black",
            linewidth=0.6,
            label=_label(own),
        )
        if keys:
            axes.bar_label(bars, [_UNTUNED * bool(r.get("untuned")) for r in own], padding=1)
    if ceiling and metric in _WITH_A_CEILING:
        places = [points.index(tick(record)) for record in ceiling]
        axes.hlines(
            [record[metric] * factor for record in ceiling],
            [place - 0.47 for place in places],
            [place + 0.47 for place in places],
            colors="black",
            linestyles="--",
            linewidth=0.9,
            path_effects=[withStroke(linewidth=1.9, foreground="white")],
            label=_CEILING_LABEL,
        )
    names = points if keys else [*map(_label, policies.values())]
    longest = max(len(line) for name in names for line in name.split("\n"))
    crowded = longest * len(names) * _LETTER > axes.bbox.width / axes.figure.dpi
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(points)) if keys else offsets, names, **(slant if crowded else {}))
    axes.set(xlabel=_literal(", ".join(keys)), ylabel=label, axisbelow=True)
    axes.margins(x=0.02, y=0.1)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", color="0.88", linewidth=0.5)


def cdf(axes: Axes, found: Sequence[Record]) -> None:
    """Of the completion times of all jobs and seeds, for the records of one point."""
    times = [sorted(job["seconds"] for run in r["runs"] for job in run["jobs"]) for r in found]
    least, most = min(each[0] for each in times), max(each[-1] for each in times)
    unit, factor = _unit(most)
    styles = _styles([record["policy"] for record in found if record["policy"] != CEILING])
    for place, (record, own) in enumerate(zip(found, times, strict=True)):
        look: dict[str, Any] = {
            "color": "0.7",
            "linewidth": 3,
            "label": _CEILING_LABEL,
            "zorder": 1,
        }
        if style := styles.get(record["policy"]):
            look = {
                "color": "black",
                "linewidth": 1.3 if record["policy"] == DEFAULT else 0.8,
                "linestyle": style.line,
                "marker": style.marker,
                "markersize": 4,
                "markeredgewidth": 0.6,
                "markerfacecolor": style.fill,
                "markevery": (0.2 * (place + 0.5) / len(found), 0.2),
                "label": _label([record]),
            }
        axes.plot(
            [seconds * factor for seconds in own for _ in range(2)],
            [(done + step) / len(own) for done in range(len(own)) for step in range(2)],
            **look,
        )
    axes.set_xscale("log" if most > 100 * least else "linear")
    axes.set(xlabel=f"completion time ({unit})", ylabel="fraction of jobs", ylim=(0, 1.03))
    axes.set_axisbelow(True)
    axes.grid(color="0.88", linewidth=0.5)


def _legend(figure: Figure, axes: Axes, found: Sequence[Record], policies: bool) -> None:
    """Above the axes. Without policies, it has only the ceiling and the note."""
    entries = [*zip(*axes.get_legend_handles_labels(), strict=True)]
    entries.sort(key=lambda entry: entry[1] == _CEILING_LABEL)
    entries = [entry for entry in entries if policies or entry[1] == _CEILING_LABEL]
    if any(record.get("untuned") for record in found):
        entries.append((Line2D([], [], linestyle=""), f"{_UNTUNED} not tuned"))
    if entries:
        handles, labels = zip(*entries, strict=True)
        each = 0.4 + _LETTER * sum(sorted(map(len, labels))[-3:]) / min(3, len(labels))
        columns = max(1, int(figure.get_figwidth() / each))
        figure.set_figheight(_HEIGHT + 0.16 * ((len(labels) - 1) // columns))
        spacing: dict[str, Any] = {"columnspacing": 1, "handletextpad": 0.4, "labelspacing": 0.3}
        figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, frameon=False, **spacing
        )


@contextmanager
def _figure(stem: Path, width: float) -> Iterator[tuple[Figure, Axes]]:
    """Saves it in each format."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(width, _HEIGHT), layout="constrained")
        yield figure, figure.subplots()
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        for kind, options in _FORMATS.items():
            with replacing(stem.with_suffix(f".{kind}")) as file:
                figure.savefig(file, format=kind, **options)


def draw(found: Sequence[Record], folder: Path) -> None:
    """Writes a figure for each metric, a CDF for each point, and their numbers."""
    write_csv(found, folder / "results.csv")
    write_completions(found, folder / "completions.csv")
    keys = _swept(found)
    width = _COLUMN if len(found) * _BAR <= _COLUMN else _PAGE
    for metric in _AXES:
        with _figure(folder / metric, width) as (figure, axes):
            panel(axes, found, metric)
            _legend(figure, axes, found, policies=bool(keys))
    points = [[*own] for _, own in groupby(found, lambda record: record["point"])]
    for number, own in enumerate(points, 1):
        with _figure(folder / (f"cdf-{number}" if keys else "cdf"), _COLUMN) as (figure, axes):
            cdf(axes, own)
            title = ", ".join(f"{key} = {own[0]['point'][key]}" for key in keys)
            axes.set_title(_literal(title), fontsize="medium")
            _legend(figure, axes, own, policies=True)
