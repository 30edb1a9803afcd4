"""Which of a training step's sums use the loss bound. Two ranks, with NETSUM_LOSS_BOUND set."""

import contextlib

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import netsum.torch

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:  # PyTorch 2.5
    from torch.distributed._composable.fsdp import fully_shard


class SumsOnTheWayBack(torch.autograd.Function):
    """As SyncBatchNorm does, which itself needs a GPU."""

    @staticmethod
    def forward(_, values):
        return values.clone()

    @staticmethod
    def backward(_, gradient):
        dist.all_reduce(gradient := gradient.clone())
        return gradient


@contextlib.contextmanager
def bounded(expected):
    before = netsum.torch.stats().contributions
    yield
    assert (netsum.torch.stats().contributions > before) == expected


def layers():
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))


dist.init_process_group("netsum")
batch = torch.randn(8, 64)
with bounded(False):
    model = DistributedDataParallel(layers(), find_unused_parameters=True)
    dist.all_reduce(torch.ones(1000))
    SumsOnTheWayBack.apply(torch.ones(1000, requires_grad=True)).square().sum().backward()
with bounded(True):
    model(batch).sum().backward()
with bounded(False), netsum.torch.complete() if dist.get_rank() else contextlib.nullcontext():
    model(batch).sum().backward()
with bounded(True), netsum.torch.gradients():
    dist.all_reduce(torch.ones(1000))
with bounded(False), netsum.torch.gradients():
    dist.all_reduce(torch.ones(1000, dtype=torch.int32))

sharded, mesh = layers(), init_device_mesh("cpu", (2,))
for module in (*sharded, sharded):
    fully_shard(module, mesh=mesh)
with bounded(False):
    loss = sharded(batch).sum()
with bounded(True):
    loss.backward()
print("passed")
dist.destroy_process_group()
