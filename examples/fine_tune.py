"""Fine-tunes a pretrained model under DDP. Only the backend's name is netsum's.

    netsum run -n 2 -- examples/fine_tune.py resnet18 --against gloo

Every backend gets the same weights, batches and dropout, so losses can be compared step by step.
"""

import argparse
import json
import os
import time
from dataclasses import asdict, dataclass, field

import torch
import torch.distributed as dist
from pretrained import TASKS
from torch.nn.parallel import DistributedDataParallel

import netsum.torch
from netsum_cli.display.tables import format_table


@dataclass
class Run:
    """What one fine-tuning measured."""

    backend: str
    gradient_bytes: int
    losses: list[float] = field(default_factory=list)
    """Each step's mean over the ranks."""
    final_loss: float = 0.0
    """The first step's again, with the final weights."""
    times: list[float] = field(default_factory=list)
    """When each step began, and the last ended, on the machine's monotonic clock."""
    switch_chunks: int = 0
    reducer_chunks: int = 0


def fine_tune(name: str, steps: int, group: dist.ProcessGroup | None = None) -> Run:
    rank, world_size = dist.get_rank(group), dist.get_world_size(group)
    torch.manual_seed(0)
    task = TASKS[name]()
    # The ranks have loaded the same weights, so there is no need to broadcast them.
    model = DistributedDataParallel(task.model, process_group=group, init_sync=False)
    optimizer = torch.optim.SGD(model.parameters(), task.learning_rate, momentum=0.9)
    batches = torch.randint(len(task.labels), (steps, world_size, task.batch))[:, rank]

    def loss_at(step: int) -> torch.Tensor:
        torch.manual_seed(step * world_size + rank)
        batch = batches[step]
        loss: torch.Tensor = model(task.inputs[batch], labels=task.labels[batch]).loss
        return loss

    run = Run(dist.get_backend(group), sum(weights.nbytes for weights in model.parameters()))
    losses = torch.zeros(steps + 1, dtype=torch.float64)
    dist.barrier(group)
    before = netsum.torch.stats()
    run.times.append(time.monotonic())
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_at(step)
        torch.autograd.backward(loss)
        optimizer.step()
        losses[step] = loss.item()
        run.times.append(time.monotonic())
    after = netsum.torch.stats()
    run.switch_chunks = after.switch_chunks - before.switch_chunks
    run.reducer_chunks = after.reducer_chunks - before.reducer_chunks
    with torch.no_grad():
        losses[-1] = loss_at(0)
    dist.all_reduce(losses, group=group)
    *run.losses, run.final_loss = (losses / world_size).tolist()
    return run


def report(runs: list[Run]) -> None:
    header = ["step", *(f"{run.backend} {what}" for run in runs for what in ("loss", "seconds"))]
    rows = []
    for step in range(len(runs[0].losses)):
        rows.append([str(step + 1)])
        for run in runs:
            rows[-1] += [f"{run.losses[step]:.6f}", f"{run.times[step + 1] - run.times[step]:.2f}"]
    print(format_table(header, rows, ">" * len(header)))
    for run in runs:
        print(f"{run.backend}: the first batch's loss is now {run.final_loss:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a pretrained model under DDP.")
    parser.add_argument("model", choices=TASKS)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--backend", default="netsum")
    parser.add_argument("--against", metavar="BACKEND", help="then train again on this backend")
    parser.add_argument("--json", action="store_true", help="print a list with each backend's run")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if "RANK" not in os.environ:
        parser.error(f"start it with: netsum run -n 2 -- examples/fine_tune.py {args.model}")

    dist.init_process_group(args.backend)
    runs = [fine_tune(args.model, args.steps)]
    if args.against:
        runs.append(fine_tune(args.model, args.steps, dist.new_group(backend=args.against)))
    if dist.get_rank() == 0 and args.json:
        print(json.dumps([asdict(run) for run in runs]))
    elif dist.get_rank() == 0:
        report(runs)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
