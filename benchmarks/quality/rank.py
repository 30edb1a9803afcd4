"""One rank, which lives through a list of runs. Rank 0 saves each as it ends."""

import gc
import json
import os
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import netsum.torch
from benchmarks.quality import models, runs
from benchmarks.quality.data import Data
from benchmarks.quality.runs import TASKS, Run
from netsum_cli.bench.meters import link_bytes

INTERFACE = "eth0"
_WARM_UP = 0.1
"""The share of the steps in which the learning rate rises. It then falls to zero."""


def _distribute(model: nn.Module, run: Run, group: Any) -> DistributedDataParallel:
    setting = runs.powersgd(run.method)
    ddp = DistributedDataParallel(
        model,
        process_group=group,
        init_sync=False,
        broadcast_buffers=False,
        gradient_as_bucket_view=True,
        # PowerSGD's callbacks wait on Gloo's threads, so several buckets could deadlock.
        bucket_cap_mb=1000 if setting else None,
    )
    if setting:
        state = powerSGD_hook.PowerSGDState(
            group,
            *setting,
            use_error_feedback=True,
            warm_start=True,
            orthogonalization_epsilon=1e-8,
            random_seed=run.seed,
        )
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    elif run.method == "float16":
        ddp.register_comm_hook(group, default_hooks.fp16_compress_hook)
    elif run.method == "quarter":
        netsum.torch.quarter(ddp)
    return ddp


def _batches(run: Run, samples: int) -> Tensor:
    """This rank's samples at each step. Every epoch has a new order."""
    task, generator = TASKS[run.model], torch.Generator().manual_seed(run.seed)
    needed = task.steps * dist.get_world_size() * task.batch
    epochs = [torch.randperm(samples, generator=generator) for _ in range(-(-needed // samples))]
    return torch.cat(epochs)[:needed].view(task.steps, -1, task.batch)[:, dist.get_rank()]


def _from_all(value: int, gloo: Any) -> list[int]:
    values = torch.zeros(dist.get_world_size(), dtype=torch.int64)
    values[dist.get_rank()] = value
    dist.all_reduce(values, group=gloo)
    return values.tolist()


@torch.no_grad()
def _accuracy(model: nn.Module, data: Data, gloo: Any) -> float:
    """The ranks share the held-out data."""
    model.eval()
    batches = zip(
        torch.split(data.held_out_inputs, 50), torch.split(data.held_out_labels, 50), strict=True
    )
    own = list(batches)[dist.get_rank() :: dist.get_world_size()]
    right = sum(int((model(inputs).argmax(1) == labels).sum()) for inputs, labels in own)
    model.train()
    return 100 * sum(_from_all(right, gloo)) / len(data.held_out_labels)


def _train(run: Run, data: Data, gloo: Any) -> None:
    """Fills in the run's measurements. A seed fixes the weights, the batches and the dropout."""
    task = TASKS[run.model]
    torch.manual_seed(run.seed)
    model, optimizer = models.build(run.model, data.pretrained)
    ddp = _distribute(model, run, dist.group.WORLD if run.method == "quarter" else gloo)
    rising = _WARM_UP * task.steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / rising, (task.steps - step) / (task.steps - rising)),
    )
    batches = _batches(run, len(data.labels))[: run.timed_steps or None]
    torch.manual_seed(run.seed * dist.get_world_size() + dist.get_rank())
    half, sent = len(batches) // 2, 0.0
    dist.barrier(gloo)
    for step, batch in enumerate(batches, 1):
        start = time.monotonic()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(ddp(data.inputs[batch]), data.labels[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if run.timed_steps:
            run.seconds.append(round(time.monotonic() - start, 4))
        elif step % task.interval == 0:
            run.accuracy[step] = _accuracy(model, data, gloo)
        if step == half:
            sent = link_bytes(INTERFACE)["sent"]
    sent = link_bytes(INTERFACE)["sent"] - sent
    run.step_bytes = max(_from_all(int(sent), gloo)) // (len(batches) - half)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    if len(set(_from_all(zlib.crc32(weights.numpy().data), gloo))) > 1:
        raise SystemExit(f"the ranks' weights differ after {run.method}")
    if run.method == "quarter":
        _check_carrier(run, weights.numel())


def _check_carrier(run: Run, values: int) -> None:
    """A pool's host sends 1.75 times the tensor, which in 16 bits is 3.5 bytes a value."""
    stats = netsum.torch.stats()
    if stats.gloo_calls or stats.shared_memory_calls or not stats.switch_chunks:
        raise SystemExit(f"the switches did not make the sums: {stats}")
    if run.step_bytes > 3 * values:
        raise SystemExit(f"a step of {values} values sent {run.step_bytes} bytes")


def main() -> None:
    job = json.loads(sys.argv[1])
    planned = [Run.model_validate(run) for run in job["runs"]]
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE
    dist.init_process_group("netsum" if any(r.method == "quarter" for r in planned) else "gloo")
    gloos = {}
    for devices in sorted({run.gloo_devices for run in planned}):
        os.environ["GLOO_SOCKET_IFNAME"] = ",".join([INTERFACE] * devices)
        gloos[devices] = dist.new_group(backend="gloo")
    for run in planned:
        data = Data(*torch.load(Path(job["data"], run.model), mmap=True))
        _train(run, data, gloos[run.gloo_devices])
        if dist.get_rank() == 0:
            runs.save(Path(job["results"]), run)
        gc.collect()
    dist.destroy_process_group()
