"""Does a batch 32 times larger keep the accuracy? LARS and SGD on the digits, at equal epochs.

    netsum run -n 2 -- examples/large_batch.py

The small batch trains in one process. The large batch is split between the ranks by DDP, and its
gradients cross the switch in half precision. Each arm first picks its learning rate from the same
grid, on validation images. The test images are used only after that.
"""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import digits
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

import netsum.torch
from netsum.torch.lars import LARS
from netsum_cli.display.tables import format_table

IMAGES, LABELS, TEST = map(torch.from_numpy, (digits.IMAGES, digits.LABELS, digits.TEST))
TRAIN, VALIDATION = torch.from_numpy(digits.TRAIN).tensor_split([1024])
RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
MOMENTUM, WEIGHT_DECAY, TRUST_COEFFICIENT = 0.9, 5e-4, 0.02
MOST_POINTS_LOST = 1.0


def sgd(model: nn.Module, rate: float) -> torch.optim.Optimizer:
    groups: list[dict[str, object]] = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1]},
    ]
    return torch.optim.SGD(groups, rate, MOMENTUM)


def lars(model: nn.Module, rate: float) -> torch.optim.Optimizer:
    return LARS(
        model,
        rate,
        momentum=MOMENTUM,
        weight_decay=WEIGHT_DECAY,
        trust_coefficient=TRUST_COEFFICIENT,
    )


@dataclass(frozen=True)
class Arm:
    """One arm of the comparison: an optimizer and a batch size."""

    optimizer: Callable[[nn.Module, float], torch.optim.Optimizer]
    batch: int


ARMS = SMALL, LARGE_SGD, LARGE_LARS = Arm(sgd, 32), Arm(sgd, 1024), Arm(lars, 1024)


def network() -> nn.Module:
    """With LayerNorm, unlike BatchNorm, it makes no difference how a batch is split."""
    return nn.Sequential(
        *(nn.Linear(64, 128), nn.LayerNorm(128), nn.ReLU()),
        *(nn.Linear(128, 128), nn.LayerNorm(128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def train(arm: Arm, rate: float, seed: int, epochs: int, *, together: bool = False) -> nn.Module:
    torch.manual_seed(seed)
    model = network()
    forward = DistributedDataParallel(model) if together else model
    mine = slice(dist.get_rank(), None, dist.get_world_size()) if together else slice(None)
    optimizer = arm.optimizer(model, rate)
    steps = epochs * len(TRAIN) // arm.batch
    # A linear warm-up over the first tenth, under a cosine decay.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min(1, 10 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2,
    )
    for _ in range(epochs):
        for batch in TRAIN[torch.randperm(len(TRAIN))].view(-1, arm.batch):
            optimizer.zero_grad()
            loss = cross_entropy(forward(IMAGES[batch[mine]]), LABELS[batch[mine]])
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
    return model


@torch.no_grad()
def accuracy(model: nn.Module, samples: Tensor) -> float:
    """In percent."""
    return 100 * float((model(IMAGES[samples]).argmax(1) == LABELS[samples]).double().mean())


def alone(arm: Arm, rates: Sequence[float], seeds: int, epochs: int, samples: Tensor) -> Tensor:
    """The accuracy of one process, by rate and seed. The ranks share out the runs."""
    found = torch.zeros(len(rates), seeds, dtype=torch.float64)
    for run in range(dist.get_rank(), found.numel(), dist.get_world_size()):
        row, seed = divmod(run, seeds)
        found[row, seed] = accuracy(train(arm, rates[row], seed, epochs), samples)
    dist.all_reduce(found)
    return found


def tuned_rate(arm: Arm, epochs: int) -> float:
    means = alone(arm, RATES, 3, epochs, VALIDATION).mean(1)
    if dist.get_rank() == 0:
        tried = ", ".join(f"{rate:g}: {mean:.1f}%" for rate, mean in zip(RATES, means, strict=True))
        print(f"{arm.optimizer.__name__.upper()} at {arm.batch} validates at {tried}", flush=True)
    return RATES[int(means.argmax())]


def held_out(arm: Arm, rate: float, seeds: int, epochs: int) -> Tensor:
    """The test accuracy, by seed."""
    if arm is SMALL:
        return alone(arm, [rate], seeds, epochs, TEST)[0]
    models = (train(arm, rate, seed, epochs, together=True) for seed in range(seeds))
    return torch.tensor([accuracy(model, TEST) for model in models])


def report(rates: Sequence[float], results: dict[Arm, Tensor], lost: float) -> None:
    rows = [
        (
            *(arm.optimizer.__name__.upper(), str(arm.batch), f"{rate:g}"),
            *(f"{value:.2f}%" for value in (found.mean(), found.min(), found.max())),
        )
        for rate, (arm, found) in zip(rates, results.items(), strict=True)
    ]
    header = ("optimizer", "batch", "rate", "test accuracy", "worst seed", "best seed")
    print("\n" + format_table(header, rows, "<>>>>>") + "\n")
    print(f"LARS at the large batch is {-lost:+.2f} points from SGD at the small one.")
    if (stats := netsum.torch.stats()).switch_calls:
        print(f"The switch summed {stats.switch_chunks} chunks. Rank 0 sent {stats.bytes_sent} B.")


def main() -> int:
    parser = argparse.ArgumentParser(description="A large batch with LARS, beside SGD.")
    parser.add_argument("--backend", default="netsum")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--rates", type=float, nargs=len(ARMS), help="each row's learning rate, in place of tuning"
    )
    args = parser.parse_args()
    if min(args.epochs, args.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")
    if "RANK" not in os.environ:
        parser.error("start it with: netsum run -n 2 -- examples/large_batch.py")

    os.environ.setdefault("NETSUM_PRECISION", "half")
    dist.init_process_group(args.backend)
    rates = args.rates or [tuned_rate(arm, args.epochs) for arm in ARMS]
    results = {
        arm: held_out(arm, rate, args.seeds, args.epochs)
        for arm, rate in zip(ARMS, rates, strict=True)
    }
    lost = float(results[SMALL].mean() - results[LARGE_LARS].mean())
    if dist.get_rank() == 0:
        report(rates, results, lost)
    dist.destroy_process_group()
    return int(lost > MOST_POINTS_LOST)


if __name__ == "__main__":
    sys.exit(main())
