"""What refinement adds to the bytes of real gradients: `python -m benchmarks.refinement`.

Ranks are threads on an embedded switch. Each takes one batch's gradient in DDP's buckets, and every
sum is held to its bound.
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import netsum
from netsum.codec.dtypes import Array
from netsum.collectives import plans
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import pretrained

_BUCKET = (25 << 20) // 4


def tasks() -> Iterator[tuple[str, pretrained.Task]]:
    """Loads each model in turn."""
    torch.manual_seed(0)
    return ((name, load()) for name, load in pretrained.TASKS.items())


def gradients(task: pretrained.Task, ranks: int, kept: Array | None = None) -> Array:
    """A row for each rank's batch. kept lists the elements to keep, if not all."""
    size = sum(p.numel() for p in task.model.parameters()) if kept is None else len(kept)
    rows = np.empty((ranks, size), np.float32)
    for rank, row in enumerate(rows):
        batch = slice(rank * task.batch, (rank + 1) * task.batch)
        loss = task.model(task.inputs[batch], labels=task.labels[batch]).loss
        parts = torch.autograd.grad(loss, list(task.model.parameters()))
        row[:] = torch.cat([part.reshape(-1) for part in parts]).numpy()[
            ... if kept is None else kept
        ]
    return rows


def measure(rows: Array) -> tuple[int, float]:
    """A rank's chunks, and the worst error as a share of the magnitudes of an element's inputs."""
    with embedded_fabric(FabricOptions()) as address, ThreadPoolExecutor(len(rows)) as threads:
        ranks, worst = range(len(rows)), 0.0
        groups = list(threads.map(lambda r: netsum.join("job", r, len(rows), address), ranks))
        for start in range(0, rows.shape[1], _BUCKET):
            bucket = rows[:, start : start + _BUCKET]
            total, *_ = threads.map(netsum.Group.all_reduce, groups, bucket.copy())
            error = np.abs(total - bucket.sum(axis=0, dtype=np.float64))
            worst = max(worst, np.max(error / np.abs(bucket).sum(axis=0).clip(1e-38)))
        chunks = groups[0].stats().chunks
        list(threads.map(netsum.Group.close, groups))
    return chunks, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8, 32])
    sizes = parser.parse_args().ranks
    print(
        "| Model | Ranks | Bytes added | Worst error | Without refinement |\n|---|--:|--:|--:|--:|"
    )
    for name, task in tasks():
        rows = gradients(task, max(sizes))
        for ranks in sizes:
            chunks, worst = measure(rows[:ranks])
            with mock.patch.object(plans, "REFINED", False):
                plain_chunks, plain_worst = measure(rows[:ranks])
            if worst > 2.0**-16:
                sys.exit(f"{name} on {ranks} ranks is out by {worst:.3g}, which is over 2^-16")
            added = chunks / plain_chunks - 1
            print(
                f"| {name} | {ranks} | {added:.1%} | {worst:.1e} | {plain_worst:.1e} |", flush=True
            )


if __name__ == "__main__":
    main()
