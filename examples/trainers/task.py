"""The model and the data that every trainer's example shares, and the report that each prints.

    python examples/trainers/task.py

Run alone, it trains in one process, and prints the losses that the examples must match.
"""

import argparse
import statistics
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import Dataset

import netsum.torch

SAMPLES = 48
EPOCHS = 6
RATE = 0.5


class Points(Dataset[dict[str, Tensor]]):
    """Each epoch is one step over all the points, so no trainer's shuffling changes the losses."""

    def __init__(self) -> None:
        self.points = torch.randn(SAMPLES, 64, generator=torch.Generator().manual_seed(1))
        self.labels = self.points[:, :8].argmax(1)

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int | slice) -> dict[str, Tensor]:
        return {"points": self.points[index], "labels": self.labels[index]}


class Classifier(nn.Module):
    """It has the same weights in every process, and returns its loss as Transformers' models do."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8))

    def forward(self, points: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.cross_entropy(self.layers(points), labels)}


def sgd(model: nn.Module) -> torch.optim.SGD:
    """Unlike Adam, SGD shows a gradient of the wrong scale in the next loss."""
    return torch.optim.SGD(model.parameters(), lr=RATE)


def batch_size(ranks: int) -> int:
    if SAMPLES % ranks:
        raise SystemExit(f"the number of ranks must divide {SAMPLES}, and {ranks} does not")
    return SAMPLES // ranks


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", choices=("netsum", "gloo"), default="netsum")
    return parser


def _show(losses: list[float]) -> None:
    print("losses:", *(f"{loss:.5f}" for loss in losses), flush=True)


def report(losses: list[float]) -> None:
    """Prints each step's mean loss over the ranks, and what netsum has carried for rank 0."""
    stats = netsum.torch.stats()
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, losses)
    if dist.get_rank() == 0:
        _show([statistics.fmean(step) for step in zip(*ranks, strict=True)])
        print(f"shared memory: {stats.hierarchy_bytes} bytes in {stats.shared_memory_calls}")
        print(f"switch: {stats.switch_chunks} chunks in {stats.switch_calls}")
        print(f"handed to Gloo: {stats.gloo_calls}", flush=True)


def train() -> list[float]:
    model, losses = Classifier(), []
    optimizer = sgd(model)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        loss = model(**Points()[:])["loss"]
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    _show(train())
