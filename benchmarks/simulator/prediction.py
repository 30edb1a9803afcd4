"""The simulator's mean completion times beside a testbed's. It fails if they disagree.

python -m benchmarks.simulator.prediction [SCENARIO...]
"""

import json
import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from statistics import fmean

from netsum_cli.display.tables import format_table
from netsum_sim.report import Record
from netsum_sim.scenario import load

TARGET = 0.15
TIE = 0.05
"""Two policies that are this close in both runs have no order to get wrong."""
LOSSY_SEEDS = 12
"""A real link loses other packets than a simulated one, so single runs differ by chance."""
SCENARIOS = ("testbed", str(Path(__file__).with_name("held-out.yaml")))

Means = dict[str, float]


def records(*arguments: str) -> list[Record]:
    """What a netsum command prints with --json."""
    command = [sys.executable, "-m", "netsum_cli", *arguments, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return list(json.loads(done.stdout))


def means(*arguments: str) -> Means:
    return {row["policy"]: row["mean"] for row in records(*arguments)}


def testbed_means(scenario: str, seeds: int) -> Means:
    runs = [means("testbed", "--scenario", scenario, "--seed", str(seed)) for seed in range(seeds)]
    return {policy: fmean(run[policy] for run in runs) for policy in runs[0]}


def pairs_that_differ(simulated: Means, real: Means) -> dict[tuple[str, str], bool]:
    """Whether the two runs put each such pair of policies in the same order."""
    found = {}
    for pair in combinations(real, 2):
        ratios = [run[pair[0]] / run[pair[1]] for run in (simulated, real)]
        if any(max(ratio, 1 / ratio) > 1 + TIE for ratio in ratios):
            found[pair] = (ratios[0] > 1) == (ratios[1] > 1)
    return found


def compare(scenario: str) -> bool:
    seeds = LOSSY_SEEDS if any(cable.loss for cable in load(scenario).cables) else 1
    simulated = means("sim", scenario, "--seeds", str(seeds), "--sweep", "tick=500ms")
    real = testbed_means(scenario, seeds)
    errors = {name: simulated[name] / real[name] - 1 for name in real}
    rows = [
        (name, f"{simulated[name]:.2f}", f"{real[name]:.2f}", f"{errors[name]:+.1%}")
        for name in sorted(real, key=real.__getitem__)
    ]
    pairs, worst = pairs_that_differ(simulated, real), max(map(abs, errors.values()))
    met = worst <= TARGET and bool(pairs) and all(pairs.values())
    print(f"{Path(scenario).stem}, {seeds} seed(s), at a load average of {os.getloadavg()[0]:.1f}")
    print(format_table(("policy", "simulated s", "testbed s", "error"), rows, "<>>>"))
    print(
        f"worst error {worst:.1%} (target {TARGET:.0%}); {sum(pairs.values())} of {len(pairs)} "
        f"pairs over {TIE:.0%} apart are in the same order: {'met' if met else 'MISSED'}\n",
        flush=True,
    )
    return met


if __name__ == "__main__":
    verdicts = [compare(scenario) for scenario in sys.argv[1:] or SCENARIOS]
    sys.exit(not all(verdicts))
