"""`make testbed-demo`: two jobs with Scapy workers in Mininet, and a change of policy midway.

Each job is digits.py. They start with private ranges of the slots, and go on in one shared pool.
The demo fails unless their weights are, byte for byte, those that native workers reach on the
embedded switch.
"""

import argparse
import contextlib
import hashlib
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from demo import TrainingJob

from netsum.control.client import JobStatus as Counts
from netsum_cli.arguments import ENGINES
from netsum_cli.display.tables import format_table
from netsum_cli.errors import CommandError
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import counts_of
from netsum_cli.launch.testbeds import SWITCH_NAMES, require, running_testbed, workers_on
from netsum_cli.main import exit_status
from netsum_cli.operator.connection import connect
from netsum_testbed import SwitchKind, default_switch, star

SLOTS = 8
WORDS = 32
FIRST_POLICY, SECOND_POLICY = "static", "preempt"
JOBS = (
    TrainingJob("long", world_size=2, hidden=(16,), epochs=2, remaining_time=60),
    TrainingJob("short", world_size=2, hidden=(14,), epochs=2, remaining_time=5),
)


class Result(NamedTuple):
    """One job's counts, and a digest of its final weights."""

    counts: Counts
    digest: str


def chunks(job: Counts) -> int:
    return job.switch_chunks + job.reducer_chunks


def digest(saved: Path) -> str:
    with np.load(saved) as weights:
        return hashlib.sha256(b"".join(each.tobytes() for each in weights.values())).hexdigest()


def change_policy(controller: str, after: int, over: threading.Event) -> None:
    """Changes the policy over gRPC, once the jobs have finished that many chunks."""
    with connect(controller) as client:
        while not over.wait(0.1):
            status = client.status()
            if (done := sum(map(chunks, status.jobs + status.recent))) >= after and status.jobs:
                preempted = sum(job.preempted for job in status.jobs + status.recent)
                client.set_policy(SECOND_POLICY)
                change = f"the policy changes from {FIRST_POLICY} to {SECOND_POLICY}"
                print(f"After {done:,} chunks and {preempted} preemptions, {change}.", flush=True)
                return
    raise CommandError("the jobs ended before the policy could be changed")


def train(switch: SwitchKind, engine: str, change_after: int | None = None) -> list[Result]:
    """Runs both jobs, and changes the policy once they have finished that many chunks."""
    topology = star(sum(job.world_size for job in JOBS), rate="200mbit")
    free = iter(topology.hosts)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = FabricOptions(slots=SLOTS, words=WORDS, policy=FIRST_POLICY)
        testbed = stack.enter_context(running_testbed(topology, switch, options))
        launches = [
            workers_on(
                testbed,
                [next(free) for _ in range(job.world_size)],
                job.command(folder / f"{job.name}.npz"),
                job=job.name,
                environment={"NETSUM_ENGINE": engine},
            )
            for job in JOBS
        ]
        for workers in launches:
            stack.enter_context(workers)
        with ThreadPoolExecutor() as pool:
            over = threading.Event()
            if change_after:
                change = pool.submit(change_policy, testbed.controller, change_after, over)
            try:
                for workers in launches:
                    workers.wait()
            finally:
                over.set()
        if change_after:
            change.result()
        return [Result(counts_of(w)[0], digest(folder / f"{w.job}.npz")) for w in launches]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--switch", choices=SWITCH_NAMES, default=default_switch())
    parser.add_argument("--engine", choices=ENGINES, default="scapy")
    args = parser.parse_args()
    tried = f"{args.engine} workers on {SWITCH_NAMES[args.switch]}"
    require(args.switch)
    print(f"Two jobs of {tried}, with {SLOTS} slots for both.")
    print("\nFirst, the reference: native workers on the embedded switch.", flush=True)
    references = train("embedded", "native")
    print(f"\nNow {tried}.", flush=True)
    results = train(args.switch, args.engine, sum(chunks(r.counts) for r in references) // 3)

    header = ("job", "switch chunks", "reducer chunks", "preemptions", "weights", "reference")
    rows = [
        (job.name, job.switch_chunks, job.reducer_chunks, job.preempted, got[:12], wanted[:12])
        for (job, got), (_, wanted) in zip(results, references, strict=True)
    ]
    print("\n" + format_table(header, rows, "<>>>>>") + "\n")
    if [result.digest for result in results] != [result.digest for result in references]:
        raise CommandError("the weights differ from the reference")
    print("The weights have the same SHA-256 as the reference.")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
