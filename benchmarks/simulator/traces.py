"""The table of the studies on the Philly trace."""

from collections.abc import Iterator

from benchmarks.performance.page import markdown_table
from benchmarks.simulator.pools import Results
from benchmarks.simulator.studies import TRACES
from netsum_sim.contenders import CEILING, DEFAULT
from netsum_sim.report import Record

_POLICIES = ("static", "fcfs", "always", "fair", "dsa", DEFAULT, CEILING)
_WORST = {"Worst / `fair`": "over_fair", "Worst / alone": "worst_slowdown"}


def _window(row: Record) -> str:
    return str(row["point"].get("trace.start", "Tuning"))


def _line(means: dict[str, float], ours: Record) -> Iterator[str]:
    yield _window(ours) + (", no hints" if "hints" in ours["point"] else "")
    yield from (f"{means[policy]:.2f}" if policy in means else "" for policy in _POLICIES)
    yield f"{(means['dsa'] - means[DEFAULT]) / (means['dsa'] - means[CEILING]):.0%}"
    yield from (f"{ours[key]:.2f}" if key in ours else "" for key in _WORST.values())


def table(results: Results) -> str:
    rows = [row for name in TRACES if name in results for row in results[name]["rows"]]
    ceilings = {_window(row): row["mean"] for row in rows if row["policy"] == CEILING}
    lines = []
    for ours in (row for row in rows if row["policy"] == DEFAULT):
        means = {row["policy"]: row["mean"] for row in rows if row["point"] == ours["point"]}
        lines.append(tuple(_line({CEILING: ceilings[_window(ours)]} | means, ours)))
    policies = (f"`{policy}`" for policy in _POLICIES)
    return markdown_table(("Window", *policies, "Gap closed", *_WORST), lines)
