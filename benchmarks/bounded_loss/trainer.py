"""One rank of accuracy.py. It divides its gradient by the ranks and sums that, as DDP does."""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

import netsum
from benchmarks.bounded_loss.hosts import BOUND
from benchmarks.quality import data, models
from benchmarks.quality.runs import TASKS
from netsum.codec.dtypes import Array
from netsum_pipelines import DEFAULT_WORDS

TASK = TASKS["convnet"]
_JUDGED_EVERY = 20


def _sum_and_errors(group: netsum.Group, own: Array, rng: np.random.Generator) -> list[float]:
    """Sums own in place. Returns that sum's relative error, and that of one which lacks as many of
    each rank's chunks, taken at random."""
    exact, thinned = group.all_reduce(own.copy(), complete=True), own.copy()
    before = group.stats().left_out.get(group.rank, 0)
    group.all_reduce(own)
    count, length = group.stats().left_out.get(group.rank, 0) - before, DEFAULT_WORDS - 1
    for chunk in rng.choice(own.size // length, count, replace=False):
        thinned[chunk * length : (chunk + 1) * length] = 0
    group.all_reduce(thinned, complete=True)
    return [float(np.linalg.norm(sum_ - exact) / np.linalg.norm(exact)) for sum_ in (own, thinned)]


@torch.no_grad()
def _accuracy(group: netsum.Group, model: nn.Module, images: data.Data) -> float:
    weights = zlib.crc32(nn.utils.parameters_to_vector(model.parameters()).numpy().data)
    if group.all_reduce(weights, "min") != weights:
        sys.exit("the ranks' weights differ")
    model.eval()
    own = torch.arange(group.rank, len(images.held_out_labels), group.world_size)
    right = sum(
        int((model(images.held_out_inputs[part]).argmax(1) == images.held_out_labels[part]).sum())
        for part in own.chunk(50)
    )
    return float(group.all_reduce(right) / len(images.held_out_labels))


def _train(bound: float, seed: int, images: data.Data) -> list[float]:
    """Returns the accuracy, and with a bound the share left out and the two mean errors."""
    torch.manual_seed(seed)
    model, optimizer = models.build("convnet", {})
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / TASK.steps, 1, TASK.steps // 10)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, TASK.steps)
    parameters, errors = list(model.parameters()), []
    with netsum.join(group=f"{bound}-{seed}", loss_bound=bound, timeout=300) as group:
        rng = np.random.default_rng([seed, group.rank])
        batches = torch.split(torch.randperm(len(images.labels)), TASK.batch)
        for step, batch in enumerate(batches[group.rank :: group.world_size][: TASK.steps], 1):
            loss = nn.functional.cross_entropy(model(images.inputs[batch]), images.labels[batch])
            parts = torch.autograd.grad(loss / group.world_size, parameters)
            flat = torch.cat([part.reshape(-1) for part in parts])
            if bound and step % _JUDGED_EVERY == 0:
                errors.append(_sum_and_errors(group, flat.numpy(), rng))
            else:
                group.all_reduce(flat.numpy())
            for parameter, part in zip(
                parameters, torch.split(flat, [*map(torch.numel, parts)]), strict=True
            ):
                parameter.grad = part.view_as(parameter)
            optimizer.step()
            schedule.step()
            decay.step()
        accuracy = _accuracy(group, model, images)
        return (
            [accuracy, group.stats().left_out_share, *np.mean(errors, 0)] if bound else [accuracy]
        )


if __name__ == "__main__":
    fashion = data.fashion_mnist(Path(sys.argv[1]))
    seeds = map(int, sys.argv[2:])
    print(json.dumps([_train(0, seed, fashion) + _train(BOUND, seed, fashion) for seed in seeds]))
