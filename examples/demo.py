"""`make demo`: two jobs train through one switch that has too few slots for both.

Each job is digits.py. Afterwards the same training is done in this process with no network, and
the demo fails unless the weights agree.
"""

import contextlib
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import digits
import numpy as np
from threadpoolctl import threadpool_limits

from netsum_cli.display.tables import format_table
from netsum_cli.errors import CommandError
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import counts_of
from netsum_cli.launch.workers import Workers
from netsum_cli.main import exit_status

SLOTS = 64
MOST_DISTANCE = 1e-5
"""Adding float32 in another order moves the weights by well under this; one lost chunk by more."""


@dataclass(frozen=True)
class TrainingJob:
    """One run of digits.py: its size, and its hint to the policy."""

    name: str
    world_size: int
    hidden: tuple[int, ...]
    epochs: int
    remaining_time: float
    """The policy favours the job that says it will finish sooner."""

    def command(self, weights: Path) -> list[str]:
        return [
            *(sys.executable, digits.__file__, "--hidden", *map(str, self.hidden)),
            *(f"--epochs={self.epochs}", f"--remaining-time={self.remaining_time}"),
            f"--save={weights}",
        ]


JOBS = (
    TrainingJob("large", world_size=4, hidden=(256, 256), epochs=20, remaining_time=60),
    TrainingJob("small", world_size=2, hidden=(512,), epochs=20, remaining_time=5),
)


def distance_from_one_process(job: TrainingJob, weights: list[digits.Array]) -> float:
    """The norm of the difference in weights, over the norm of the weights."""
    alone = digits.initial_weights(job.hidden)
    # On matrices this small, BLAS threads only wait for each other.
    with threadpool_limits(1):
        for _ in digits.train(alone, job.epochs):
            pass
    ours, theirs = (np.concatenate(layers, axis=None) for layers in (weights, alone))
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def train_together(controller: str, folder: Path) -> list[Workers]:
    launches = []
    with contextlib.ExitStack() as stack:
        for job in JOBS:
            size = sum(matrix.size for matrix in digits.initial_weights(job.hidden))
            print(f"Job {job.name}: {job.world_size} workers, {size:,} weights.", flush=True)
            command = job.command(folder / f"{job.name}.npz")
            workers = Workers(command, job.world_size, job=job.name, controller=controller)
            launches.append(stack.enter_context(workers))
        print(flush=True)
        for workers in launches:
            workers.wait()
    return launches


def main() -> int:
    rows, strayed = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_fabric(
            FabricOptions(slots=SLOTS, policy="preempt"), listed_as="demo"
        ) as controller,
    ):
        print(f"The embedded switch runs the P4 program, with {SLOTS} slots for both jobs.")
        for job, workers in zip(JOBS, train_together(controller, Path(folder)), strict=True):
            (counts,) = counts_of(workers)
            with np.load(Path(folder, f"{job.name}.npz")) as saved:
                weights = list(saved.values())
            distance = distance_from_one_process(job, weights)
            if not distance <= MOST_DISTANCE:
                strayed.append(job.name)
            quality = f"{digits.accuracy(weights):.1%}", f"{distance:.1e}"
            chunks = counts.switch_chunks, counts.reducer_chunks, counts.preempted
            rows.append((job.name, job.world_size, *quality, *chunks))

    header = ("job", "workers", "accuracy", "distance", "switch chunks", "reducer chunks")
    print("\n" + format_table((*header, "preemptions"), rows, "<>>>>>>") + "\n")
    print("distance: from the same training in one process, relative to the size of the weights")
    print(
        "preemptions: the job's partial sums that lost their slot, and were finished by a reducer"
    )
    if strayed:
        raise CommandError(f"the distance of {' and '.join(strayed)} is over {MOST_DISTANCE:g}")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
