"""A study's rows as plain records, for tables, JSON, CSV and figures."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

from netsum_os.files import write_whole
from netsum_sim import series, yardsticks
from netsum_sim.contenders import CEILING, DEFAULT
from netsum_sim.outcome import METRICS, Outcome
from netsum_sim.study import Row, estimate

Record = dict[str, Any]
COLUMNS = {
    "mean ms": ("mean", 1e3, 3),
    "tail ms": ("tail", 1e3, 3),
    "ratio": ("ratio", 1, 2),
    "utilisation %": ("utilisation", 100, 0),
    "fairness": ("fairness", 1, 3),
    "to reducers %": ("reducer_traffic", 100, 1),
}
"""A table's headings, each with the arguments of spell."""
YARDSTICK_COLUMNS = {
    "gap closed %": ("gap_closed", 100, 0),
    "worst / fair": ("over_fair", 1, 2),
}
"""Records have these only beside the contenders that they are measured by."""
RACK_COLUMNS = {
    "uplink": ("uplink", 1, 3),
    "imbalance %": ("imbalance", 100, 1),
    "leaf preemptions": ("leaf_preemptions", 1, 0),
    "spine preemptions": ("spine_preemptions", 1, 0),
}
"""Records have these only over several racks."""
POOL_COLUMNS = {
    "x ring": ("speed", 1, 3),
    "last call": ("last_speed", 1, 3),
    "formula": ("formula", 1, 3),
    "to spares %": ("to_spares", 100, 1),
    "overflowed": ("overflowed", 1, 0),
}
"""Records have these only on a pool."""


def records(rows: Sequence[Row]) -> list[Record]:
    """ratio is the mean completion time over netsum's at that point, or else the last policy's."""
    found = []
    for row in rows:
        peers = {other.policy: other for other in rows if other.point == row.point}
        limited = [other for name, other in peers.items() if name != CEILING] or [row]
        reference = peers.get(DEFAULT, limited[-1])
        record: Record = {
            "point": dict(row.point),
            "policy": row.policy,
            "name": row.name or row.policy,
            "seeds": len(row.outcomes),
            "window": row.contender.window,
            "reminder": row.contender.reminder,
            "tuned": row.tuned,
            "untuned": row.untuned,
        }
        estimates = {name: row.metric(name) for name in METRICS} | {"ratio": row.over(reference)}
        against = yardsticks.measure(row.outcomes, {n: p.outcomes for n, p in peers.items()})
        estimates |= {name: estimate(samples) for name, samples in against.items()}
        for part, columns in (("racks", RACK_COLUMNS), ("pool", POOL_COLUMNS)):
            if all(loads := [getattr(outcome, part) for outcome in row.outcomes]):
                for name, *_ in columns.values():
                    estimates[name] = estimate([getattr(each, name) for each in loads])
        for name, (value, interval) in estimates.items():
            record |= {name: value, f"{name}_interval": interval}
        found.append(record | {"runs": [_run(outcome) for outcome in row.outcomes]})
        if fair := peers.get(yardsticks.FAIR):
            for run, mine, theirs in zip(
                found[-1]["runs"], row.outcomes, fair.outcomes, strict=True
            ):
                for job, ratio in zip(run["jobs"], yardsticks.over_fair(mine, theirs), strict=True):
                    job["over_fair"] = ratio
    return found


def _run(outcome: Outcome) -> Record:
    return {k: v for k, v in asdict(replace(outcome, series=None)).items() if k != "series"}


def spell(record: Mapping[str, Any], name: str, factor: float = 1, digits: int = 2) -> str:
    value, interval = record[name], record[f"{name}_interval"]
    within = "" if interval is None else f" \N{PLUS-MINUS SIGN} {interval * factor:,.{digits}f}"
    return f"{value * factor:,.{digits}f}{within}"


def write_csv(found: Sequence[Record], path: Path) -> None:
    flat = [
        record["point"] | {k: v for k, v in record.items() if k not in ("point", "runs")}
        for record in found
    ]
    _write_table(flat, path)


def write_completions(found: Sequence[Record], path: Path) -> None:
    """Each job's completion time. Runs count from 0, in the order of their seeds."""
    flat = [
        record["point"]
        | {"policy": record["policy"], "run": number, "job": job["name"]}
        | {key: job[key] for key in ("seconds", "waited", "alone")}
        for record in found
        for number, run in enumerate(record["runs"])
        for job in run["jobs"]
    ]
    _write_table(flat, path)


def _write_table(flat: Sequence[Record], path: Path) -> None:
    text, widest = io.StringIO(), max(flat, key=len)
    writer = csv.DictWriter(text, list(dict.fromkeys(chain(widest, *flat))), lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    write_whole(path, text.getvalue().encode())


def write_series(rows: Sequence[Row], seeds: Sequence[int], folder: Path) -> None:
    """Of recorded runs. Each line begins with the swept keys, the policy and the seed."""
    runs = [
        ({**row.point, "policy": row.policy, "seed": seed}, outcome.series)
        for row in rows
        for seed, outcome in zip(seeds, row.outcomes, strict=True)
        if outcome.series
    ]
    series.write(runs, folder)


def ties(rows: Sequence[Row]) -> list[list[str]]:
    """The sets of policies, one at least from a file, under which every job took the same time."""
    times: dict[str, list[float]] = {}
    for row in (row for row in rows if row.asked):
        times.setdefault(row.policy, []).extend(j.seconds for o in row.outcomes for j in o.jobs)
    same: dict[tuple[float, ...], list[str]] = {}
    for policy, seconds in times.items():
        same.setdefault(tuple(seconds), []).append(policy)
    own = {row.policy for row in rows if ":" in (row.contender.policy or "")}
    return [policies for policies in same.values() if len(policies) > 1 and own & {*policies}]
