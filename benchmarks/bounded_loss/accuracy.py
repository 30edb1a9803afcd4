"""Trains a convolutional net while one rank's uplink is slow, with a loss bound and without."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.bounded_loss.hosts import RANKS, RATE, ROOT, slow_uplink
from netsum_testbed import Plan, Testbed, star

_MOST_SECONDS_A_SEED = 1800


def table(seeds: Sequence[int], folder: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.bounded_loss.trainer", str(folder)]
    command += map(str, seeds)
    variables = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    with Testbed(Plan(topology=star(RANKS, rate=f"{4 * RATE}mbit"))) as testbed:
        slow_uplink(testbed.hosts["h2"], RATE / 2)
        outputs = testbed.run(command, env=variables, timeout=_MOST_SECONDS_A_SEED * len(seeds))
    runs = json.loads(outputs[0])
    yield "| Seed | Accuracy | Bounded | Left out | Error, by size | Error, at random |"
    yield "|---|--:|--:|--:|--:|--:|"
    for seed, row in (*zip(seeds, runs, strict=True), ("Mean", np.mean(runs, axis=0))):
        yield f"| {seed} | {' | '.join(f'{share:.2%}' for share in row)} |"
