"""The parts of PyTorch that stand on a process group, on three ranks."""

import copy
import itertools
import shutil
import tempfile

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from matrix import ramp, ramp_sum
from quarter import from_rank_0
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import netsum.torch

WHOLE = torch.arange(70.0 * 50).view(70, 50)
"""Neither side divides among three ranks."""


def carried(group):
    """The collectives that netsum itself carried."""
    counts = netsum.torch.stats(group)
    return {*counts.switch_calls, *counts.shared_memory_calls}


def compiled_collectives(rank):
    name = (group := dist.new_group()).group_name

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(values):
        shard = functional.reduce_scatter_tensor(2 * values, "sum", 0, name)
        return functional.all_reduce(functional.all_gather_tensor(shard + 1, 0, name), "sum", name)

    assert torch.equal(step(ramp(rank, 3000)), 3 * (2 * ramp_sum(3000) + 1))
    assert carried(group) == {"reduce_scatter", "all_gather", "all_reduce"}


def redistributed(rank):
    grid = init_device_mesh("cpu", (3, 1), mesh_dim_names=("data", "tensor"))
    mesh, places = grid["data"], [Shard(0), Shard(1), Replicate()]
    # Only rank 0's values count.
    sources = [distribute_tensor(WHOLE + rank, mesh, [place]) for place in places]
    sources.append(DTensor.from_local((2 * rank - 1) * WHOLE, mesh, [Partial("avg")]))
    sources.append(DTensor.from_local(WHOLE - rank, mesh, [Partial("max")]))
    for source, place in itertools.product(sources, places):
        expected = WHOLE.chunk(3, place.dim)[rank] if place.is_shard() else WHOLE
        assert torch.equal(source.redistribute(mesh, [place]).to_local(), expected), (source, place)
    assert carried(mesh.get_group()) >= {"all_gather", "all_reduce", "reduce_scatter"}
    assert torch.equal(distribute_tensor(WHOLE, grid, places[:2]).full_tensor(), WHOLE)


def checkpoints(rank):
    """Three ranks save, two load and save again, and three load that."""
    folder = from_rank_0(rank or tempfile.mkdtemp())
    everyone, pair = dist.new_group(), dist.new_group([0, 1])

    def state(values, group, dim):
        return {"w": distribute_tensor(values, DeviceMesh.from_group(group, "cpu"), [Shard(dim)])}

    def load(name, group):
        loaded = state(torch.zeros_like(WHOLE), group, 1)
        dcp.load(loaded, checkpoint_id=f"{folder}/{name}", process_group=group)
        assert torch.equal(loaded["w"].full_tensor(), WHOLE)
        return loaded

    saved = state(WHOLE, everyone, 0)
    saving = dcp.async_save(saved, checkpoint_id=f"{folder}/three", process_group=everyone)
    for _ in range(5):  # Training goes on meanwhile, in the default group.
        dist.all_reduce(total := ramp(rank, 3000))
        assert torch.equal(total, ramp_sum(3000))
    saving.result()
    if rank < 2:
        dcp.save(load("three", pair), checkpoint_id=f"{folder}/two", process_group=pair)
    dist.barrier()
    load("two", everyone)
    dist.barrier()
    if rank == 0:
        shutil.rmtree(folder)


def uneven_inputs(rank, gloo):
    torch.manual_seed(rank)
    layers, batches = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(1 + rank, 4, 8)
    trained = []
    for group in (dist.group.WORLD, gloo):
        model = DistributedDataParallel(copy.deepcopy(layers), process_group=group)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, group, lr=0.01)
        with Join([model, optimizer]):
            for batch in batches:
                optimizer.zero_grad()
                model(batch).square().sum().backward()
                optimizer.step()
        trained.append(nn.utils.parameters_to_vector(model.parameters()).detach())
    torch.testing.assert_close(*trained)
    assert torch.equal(trained[0], from_rank_0(trained[0]))


def data_loaders(rank):
    """Rank 0's call is pending as its workers start and end. Others outlive the group."""
    group, total = dist.new_group(), ramp(rank, 30_000)
    lasting = DataLoader(range(2), num_workers=1, persistent_workers=True)
    if rank == 0:
        work = dist.all_reduce(total, group=group, async_op=True)
        assert [int(item) for item in DataLoader(range(4), num_workers=2)] == [0, 1, 2, 3]
        assert len(list(lasting)) == 2 and not work.is_completed()
    dist.barrier()
    work.wait() if rank == 0 else dist.all_reduce(total, group=group)
    assert torch.equal(total, ramp_sum(30_000))
    dist.destroy_process_group(group)
    for item in lasting:
        dist.all_reduce(total := item + rank)
        assert total == 3 * item + 3
