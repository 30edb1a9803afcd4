"""Runs an example on the netsum backend, and says what carried its calls."""

import os
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from transformer import show

import netsum.torch

Train = Callable[[], list[float]]


@dataclass
class Run:
    """What one training measured."""

    losses: list[float]
    """Each step's mean over the ranks that compute a loss."""
    switch_chunks: int
    """This rank's, as are the calls."""
    switch_calls: dict[str, int]
    shared_memory_calls: dict[str, int]
    gloo_calls: dict[str, int]


def measure(train: Train) -> Run:
    """Counts the training alone, without the gathering of its losses."""
    before = netsum.torch.stats()
    mine = train()
    after = netsum.torch.stats()
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, mine)
    return Run(
        [statistics.fmean(step) for step in zip(*filter(None, ranks), strict=True)],
        after.switch_chunks - before.switch_chunks,
        dict(Counter(after.switch_calls) - Counter(before.switch_calls)),
        dict(Counter(after.shared_memory_calls) - Counter(before.shared_memory_calls)),
        dict(Counter(after.gloo_calls) - Counter(before.gloo_calls)),
    )


def _listed(calls: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(calls.items())) or "nothing"


def main(*trainings: Train, world_sizes: tuple[int, ...]) -> None:
    """Runs each training on the netsum backend, and prints its losses and its calls.

    world_sizes are those that cut the model and the batch evenly.
    """
    sizes = [str(size) for size in world_sizes]
    if os.environ.get("WORLD_SIZE") not in sizes:
        commands = f"`torchrun --nproc-per-node N {sys.argv[0]}` or `netsum run -n N`"
        print(f"use {commands}, with N one of {', '.join(sizes)}", file=sys.stderr)
        sys.exit(2)
    dist.init_process_group("netsum")
    for train in trainings:
        run = measure(train)
        if dist.get_rank() == 0:
            show(run.losses)
            if run.switch_calls:
                print(f"switch: {run.switch_chunks} chunks in {_listed(run.switch_calls)}")
            if run.shared_memory_calls:
                print(f"shared memory: {_listed(run.shared_memory_calls)}")
            print(f"Gloo: {_listed(run.gloo_calls)}", flush=True)
    dist.destroy_process_group()
