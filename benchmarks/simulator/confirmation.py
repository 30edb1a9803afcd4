"""A small window of the Philly trace with real processes, beside the simulator's prediction.

python -m benchmarks.simulator.confirmation [SEED...] [--page]
"""

import argparse
import json
import os
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.performance.page import fill, markdown_table
from benchmarks.simulator.prediction import records
from netsum_sim.contenders import CEILING, DEFAULT

SCENARIO = Path(__file__).with_name("philly-small.yaml")
RESULTS = SCENARIO.with_suffix(".json")
PAGE = Path(__file__).parents[2] / "docs/testbed.md"
_PLACES = {"testbed": "Testbed", "simulated": "Simulated"}

Run = dict[str, Any]


def measure(seed: int) -> list[Run]:
    found = records("testbed", "--scenario", str(SCENARIO), f"--seed={seed}")
    return [
        {
            "policy": record["policy"],
            "seed": seed,
            "netsum": metadata.version("netsum"),
            "testbed": round(record["mean"], 3),
            "simulated": round(record["predicted"], 3),
            "reducer_traffic": round(record["reducer_traffic"], 4),
            "load": round(os.getloadavg()[0], 1),
        }
        for record in found
    ]


def _stored() -> list[Run]:
    return json.loads(RESULTS.read_bytes()) if RESULTS.exists() else []


def _spell(samples: list[float], spec: str) -> str:
    """The mean, and the range over the seeds."""
    spread = f" ({min(samples):{spec}} to {max(samples):{spec}})" if len(samples) > 1 else ""
    return f"{fmean(samples):{spec}}{spread}"


def table(runs: list[Run]) -> str:
    """Ratios pair the runs by seed."""

    def means(policy: str, place: str) -> list[float]:
        return [run[place] for run in runs if run["policy"] == policy]

    def ratios(policy: str, place: str) -> str:
        pairs = zip(means(policy, place), means(DEFAULT, place), strict=True)
        return "1" if policy == DEFAULT else _spell([its / ours for its, ours in pairs], ".2f")

    def closed(place: str) -> str:
        triples = zip(*(means(policy, place) for policy in ("dsa", DEFAULT, CEILING)), strict=True)
        return _spell([(dsa - ours) / (dsa - best) for dsa, ours, best in triples], ".0%")

    lines = [
        (
            f"`{policy}`",
            *(_spell(means(policy, place), ".1f") for place in _PLACES),
            *(ratios(policy, place) for place in _PLACES),
        )
        for policy in dict.fromkeys(run["policy"] for run in runs)
    ]
    heads = [f"{place}, {unit}" for unit in ("s", "over netsum") for place in _PLACES.values()]
    return (
        f"{markdown_table(('Contender', *heads), lines)}\n\n"
        f"netsum closes {closed('testbed')} of the gap between `dsa` and `{CEILING}` on the "
        f"testbed, and {closed('simulated')} in the simulator."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 1], help="default: 0 1")
    parser.add_argument("--page", action="store_true", help="run nothing: use the stored results")
    args = parser.parse_args()
    for seed in () if args.page else args.seeds:
        runs = measure(seed) + [run for run in _stored() if run["seed"] != seed]
        rows = ",\n".join(map(json.dumps, sorted(runs, key=lambda run: run["seed"])))
        RESULTS.write_text(f"[\n{rows}\n]\n", encoding="utf-8")
    text = table(_stored())
    print(text)
    fill(PAGE, {"confirmation": text})


if __name__ == "__main__":
    main()
