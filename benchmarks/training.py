"""ResNet-18 and distilgpt2 fine-tune as two jobs: on netsum, then on Gloo over a Linux bridge.

python benchmarks/training.py [-n RANKS] [--link RATE] [--steps N]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from netsum_cli.display.tables import switch_share
from netsum_cli.main import exit_status
from netsum_testbed import Plan, Testbed, TestbedError, star

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
STEPS_FACTOR = {"resnet18": 6, "distilgpt2": 1}
"""So that the jobs last about as long as each other."""
MODELS = tuple(STEPS_FACTOR)
BACKENDS = ("netsum", "gloo")

Run = dict[str, Any]


def train_together(testbed: Testbed, backend: str, steps: int) -> dict[str, Run]:
    """Each job has hosts of its own."""
    stop = threading.Event()

    def train(number: int, model: str) -> Run:
        options = f"--backend={backend}", f"--steps={steps * STEPS_FACTOR[model]}", "--json"
        outputs = testbed.run(
            [sys.executable, str(EXAMPLES / "fine_tune.py"), model, *options],
            hosts=list(testbed.hosts)[number :: len(MODELS)],
            job=model,
            env={"HF_HUB_OFFLINE": "1"},
            timeout=3600,
            stop=stop,
            bypass=backend == "gloo",
        )
        (run,) = json.loads(outputs[0])
        return dict(run)

    with ThreadPoolExecutor() as pool:
        try:
            return dict(zip(MODELS, pool.map(train, itertools.count(), MODELS), strict=True))
        finally:
            stop.set()  # A signal reaches neither the pool's threads nor their workers.


def shared_steps(runs: dict[str, Run], model: str) -> list[float]:
    """The seconds of each step whose middle came while both jobs were training."""
    first = max(run["times"][0] for run in runs.values())
    last = min(run["times"][-1] for run in runs.values())
    steps = itertools.pairwise(runs[model]["times"])
    if seconds := [end - start for start, end in steps if first <= (start + end) / 2 <= last]:
        return seconds
    sys.exit(f"{model} took no step while the other job trained: raise --steps")


def column(results: dict[str, dict[str, Run]], model: str) -> dict[str, str]:
    ours, theirs = (results[backend][model] for backend in BACKENDS)
    steps = [shared_steps(results[backend], model) for backend in BACKENDS]
    our_step, their_step = map(median, steps)
    losses = ([*run["losses"], run["final_loss"]] for run in (ours, theirs))
    gap = max(abs(a - b) for a, b in zip(*losses, strict=True))
    return {
        "Gradient": f"{ours['gradient_bytes'] / 1e6:.0f} MB",
        "Steps": str(len(ours["losses"])),
        "Steps beside the other job, netsum and Gloo": " and ".join(str(len(s)) for s in steps),
        "Median of those, netsum": f"{our_step:.2f} s",
        "Median of those, Gloo": f"{their_step:.2f} s",
        "Gloo's time over netsum's": f"{their_step / our_step:.2f}",
        "Chunks summed by the switch": switch_share(ours["switch_chunks"], ours["reducer_chunks"]),
        "First batch's loss at the start": f"{ours['losses'][0]:.4f}",
        "The same at the end, netsum": f"{ours['final_loss']:.4f}",
        "The same at the end, Gloo": f"{theirs['final_loss']:.4f}",
        "Largest difference in any loss": f"{gap:.1e}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="Step times of two real models, beside Gloo.")
    parser.add_argument("-n", type=int, default=4, choices=range(2, 33), metavar="RANKS")
    parser.add_argument("--link", default="200mbit", metavar="RATE")
    parser.add_argument("--steps", type=int, default=3, help="of distilgpt2")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        topology = star(len(MODELS) * args.n, rate=args.link)
    except ValueError:
        parser.error(f"--link {args.link} is not a rate from 100kbit to 100Gbit")

    load = os.getloadavg()[0]
    # The hosts have no route out, and find the models in the cache.
    if subprocess.run([sys.executable, EXAMPLES / "pretrained.py"]).returncode:
        sys.exit("the models could not be loaded")
    try:
        with Testbed(Plan(topology=topology, switch="embedded", bypass=True)) as testbed:
            results = {name: train_together(testbed, name, args.steps) for name in BACKENDS}
    except TestbedError as error:
        sys.exit(str(error))

    columns = [column(results, model) for model in MODELS]
    print(f"| {args.n} ranks a job, {args.link} links | {' | '.join(MODELS)} |")
    print("|---|" + "--:|" * len(columns))
    for row in columns[0]:
        print(f"| {row} | {' | '.join(cells[row] for cells in columns)} |")
    cores = len(os.sched_getaffinity(0))
    print(f"\nMeasured on {cores} cores, with a load average of {load:.1f} beforehand.")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
