"""The guard's CPU time, as a share of a ResNet-18 step on one core."""

import time
from collections.abc import Callable
from statistics import median

import torch
from torch import nn
from transformers import ResNetConfig, ResNetForImageClassification

from benchmarks.guard.workload import OPTIMIZERS
from netsum.torch.guard.bounds import Bounds, extremes
from netsum.torch.guard.snapshots import RandomState, Snapshot, copied
from netsum_cli.display.tables import format_table

MOST_DETECTION = 0.01


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _measure(model: nn.Module, name: str, batch: int, pixels: int, steps: int) -> list[float]:
    """The medians of a step, of its checks, of the look at its gradients, and of its copies."""
    optimizer = OPTIMIZERS[name](model)
    bounds = Bounds([model], [optimizer], growth=5, tolerance=100)
    images, labels = torch.randn(batch, 3, pixels, pixels), torch.randint(1000, (batch,))
    snapshot = None

    def step(samples: int = batch) -> None:
        optimizer.zero_grad()
        model(images[:samples], labels=labels[:samples]).loss.backward()
        optimizer.step()

    def check() -> None:
        bounds.measure(history=True, weights=False)
        bounds.accept()

    def attribute() -> None:
        for parameter in model.parameters():
            assert parameter.grad is not None
            extremes(parameter.grad)

    def keep() -> None:
        nonlocal snapshot
        snapshot = Snapshot([model], [optimizer], [], snapshot)
        copied((images, labels))
        RandomState([])

    # These allocate the history and the copies.
    step(2)
    keep()
    whole = median(_seconds(step) for _ in range(steps))
    rounds = [[*map(_seconds, (check, attribute, keep))] for _ in range(5)]
    return [whole, *(median(column) for column in zip(*rounds, strict=True))]


def cost(batch: int, pixels: int, steps: int) -> bool:
    """Whether detection, with naming the rank, is within its share for every optimizer."""
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    config.num_labels = 1000
    rows, met = [], True
    for name in OPTIMIZERS:
        step, *parts = _measure(ResNetForImageClassification(config), name, batch, pixels, steps)
        rows.append([name, f"{step:.2f} s", *(f"{1e3 * s:.1f} ms, {s / step:.2%}" for s in parts)])
        met &= sum(parts[:2]) < MOST_DETECTION * step
    header = ("optimizer", "step", "checks", "naming the rank", "rollback state")
    print(format_table(header, rows, "<>>>>"))
    return met
