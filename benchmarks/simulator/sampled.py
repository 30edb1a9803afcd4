"""Checks sampled runs against packet-level runs of the same jobs, and runs a day of the trace."""

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.performance.page import fill, markdown_table
from netsum_sim import scenario, study

STORED = Path(__file__).with_suffix(".json")
PAGE = Path(__file__).parents[2] / "docs/simulator.md"
DAY = "philly-day"
COMPARED = ("dsa", "netsum", "unlimited")
CASES: Mapping[str, tuple[str, Mapping[str, object]]] = {
    "tuning": ("philly", {}),
    "shared-long": (
        "shared",
        {"kinds.long.iterations": 60, "kinds.short.iterations": 40, "scale": 0.25},
    ),
}
"""Each is a scenario, and the values that change in it."""
Runs = dict[str, dict[str, Any]]
"""By contender."""


def _runs(name: str, values: Mapping[str, object]) -> Runs:
    chosen, found = scenario.changed(scenario.load(name), values), {}
    for policy in COMPARED:
        began = time.process_time()
        (row,) = study.run(chosen, [policy], processes=1)
        (outcome,) = row.outcomes
        found[policy] = {
            "cpu_seconds": round(time.process_time() - began, 1),
            "samples": outcome.samples,
            "window": row.contender.window,
            "reminder": row.contender.reminder,
            "mean": outcome.mean,
            "slowdown": outcome.slowdown,
            "jobs": [float(f"{job.seconds:.5g}") for job in outcome.jobs],
        }
    return found


def _measure(case: str) -> dict[str, Runs]:
    if case == DAY:
        return {"sampled": _runs(DAY, {})}
    name, values = CASES[case]
    sampling = {"resample": scenario.load(DAY).resample}
    return {"full": _runs(name, values), "sampled": _runs(name, {**values, **sampling})}


def _errors(full: Runs, sampled: Runs) -> Iterator[str]:
    yield " / ".join(f"{100 * (sampled[p]['mean'] / full[p]['mean'] - 1):+.1f}" for p in COMPARED)
    pairs = (zip(sampled[p]["jobs"], full[p]["jobs"], strict=True) for p in COMPARED)
    jobs = [100 * abs(estimate / true - 1) for each in pairs for estimate, true in each]
    yield f"{median(jobs):.1f}, {max(jobs):.0f}"
    for slower, faster in (COMPARED[:2], COMPARED[1:]):
        yield ", ".join(f"{r[slower]['mean'] / r[faster]['mean']:.3f}" for r in (full, sampled))


def tables(results: Mapping[str, Mapping[str, Runs]]) -> dict[str, str]:
    errors = [(f"`{case}`", *_errors(**results[case])) for case in CASES if case in results]
    day: list[Sequence[str]] = [
        (
            f"`{policy}`",
            f"{run['mean'] / 3600:.2f}",
            f"{run['slowdown']:.2f}",
            str(run["samples"]),
            f"{run['cpu_seconds']:.0f}",
        )
        for policy, run in results.get(DAY, {}).get("sampled", {}).items()
    ]
    of_errors = (
        "Case",
        "Mean's error, %",
        "Jobs' error, %",
        "`dsa` / `netsum`",
        "`netsum` / `unlimited`",
    )
    of_day = ("Contender", "Mean completion, h", "Mean slowdown", "Samples", "CPU-seconds")
    return {"sampled": markdown_table(of_errors, errors), "day": markdown_table(of_day, day)}


def main() -> None:
    known = [*CASES, DAY]
    parser = argparse.ArgumentParser("python -m benchmarks.simulator.sampled", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(known)}")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(known):
        parser.error(f"no case is named {min(unknown)!r}")
    results = json.loads(STORED.read_bytes()) if STORED.exists() else {}
    for case in args.cases or known:
        results[case] = _measure(case)
        lines = ",\n".join(f'"{name}": {json.dumps(runs)}' for name, runs in results.items())
        STORED.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    print(*tables(results).values(), sep="\n\n")
    fill(PAGE, tables(results))


if __name__ == "__main__":
    main()
