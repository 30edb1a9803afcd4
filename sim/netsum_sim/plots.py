"""A figure for each metric: bars by policy, at each point of the sweep, with 95% intervals."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netsum_os.files import replacing
from netsum_sim.report import Record, write_csv

_AXES = {
    "mean": ("mean completion time (ms)", 1e3),
    "tail": ("95th percentile of completion time (ms)", 1e3),
    "slowdown": ("completion time over time alone", 1),
    "utilisation": ("slot utilisation (%)", 100),
    "occupancy": ("slots held (%)", 100),
    "fairness": ("fairness (Jain's index)", 1),
    "reducer_traffic": ("reducer traffic (% of contributions)", 100),
}


def _literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def panel(axes: Axes, found: Sequence[Record], metric: str) -> None:
    label, factor = _AXES[metric]
    keys = [key for key in found[0]["point"] if len({r["point"][key] for r in found}) > 1]
    ticks = [", ".join(record["point"][key] for key in keys) for record in found]
    points, policies = (list(dict.fromkeys(v)) for v in (ticks, [r["policy"] for r in found]))
    width = 0.84 / len(policies)
    for place, policy in enumerate(policies):
        own = [(t, r) for t, r in zip(ticks, found, strict=True) if r["policy"] == policy]
        axes.bar(
            [points.index(tick) + (place + 0.5) * width - 0.42 for tick, _ in own],
            [record[metric] * factor for _, record in own],
            width * 0.92,
            yerr=[(record[f"{metric}_interval"] or 0) * factor for _, record in own],
            error_kw={"linewidth": 0.8},
            label=_literal(policy),
        )
    axes.set_xticks(range(len(points)), [_literal(point) for point in points])
    axes.set(xlabel=_literal(", ".join(keys)), ylabel=label, axisbelow=True)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.25)


def draw(found: Sequence[Record], folder: Path) -> None:
    """Writes results.csv, and METRIC.png for each metric."""
    write_csv(found, folder / "results.csv")
    for metric in _AXES:
        figure = Figure(figsize=(8, 3.8), layout="constrained")
        panel(figure.subplots(), found, metric)
        figure.legend(loc="outside right upper", frameon=False)
        with replacing(folder / f"{metric}.png") as file:
            figure.savefig(file, format="png", dpi=110)
