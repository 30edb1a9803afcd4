"""Which of a training step's sums use the loss bound."""

import contextlib
import os
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

import netsum.torch

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:  # PyTorch 2.5, whose private FSDP2 needs a GPU.
    fully_shard = None


class SumsOnTheWayBack(torch.autograd.Function):
    """As SyncBatchNorm does, which itself needs a GPU."""

    @staticmethod
    def forward(context, values, group):
        context.group = group
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(gradient := gradient.clone(), group=context.group)
        return gradient, None


def layers():
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))


def run(rank):
    with mock.patch.dict(os.environ, NETSUM_LOSS_BOUND="0.1"):
        group = dist.new_group()

    @contextlib.contextmanager
    def bounded(expected):
        before = netsum.torch.stats(group).contributions
        yield
        assert (netsum.torch.stats(group).contributions > before) == expected

    batch = torch.randn(8, 64)
    with bounded(False):
        model = DistributedDataParallel(layers(), process_group=group, find_unused_parameters=True)
        dist.all_reduce(torch.ones(1000), group=group)
        SumsOnTheWayBack.apply(torch.ones(1000, requires_grad=True), group).sum().backward()
    with bounded(True):
        model(batch).sum().backward()
    with bounded(False), netsum.torch.complete() if rank == 1 else contextlib.nullcontext():
        model(batch).sum().backward()
    with bounded(True), netsum.torch.gradients():
        dist.all_reduce(torch.ones(1000), group=group)
    with bounded(False), netsum.torch.gradients():
        dist.all_reduce(torch.ones(1000, dtype=torch.int32), group=group)

    if not fully_shard:
        return
    sharded, mesh = layers(), DeviceMesh.from_group(group, "cpu")
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    with bounded(False):
        loss = sharded(batch).sum()
    with bounded(True):
        loss.backward()
