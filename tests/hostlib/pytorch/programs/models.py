"""Ordinary training programs that ask more of a backend than its sums."""

import copy
import warnings

import torch
import torch.distributed as dist
from bounded import fully_shard
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel


def same_gradients(ours, theirs):
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(a.grad.to_dense(), b.grad.to_dense())


class Squared(nn.Linear):
    """The compiler passes over a model with none of the user's own code."""

    def forward(self, batch):
        return super().forward(batch).square()


def compiled(rank, gloo):
    torch.manual_seed(rank)
    model, graphs = Squared(4, 4), []
    model.register_buffer("shared", torch.ones(4))  # DDP broadcasts it in every forward pass.
    theirs = DistributedDataParallel(copy.deepcopy(model), process_group=gloo)
    ours = DistributedDataParallel(model)
    ours = torch.compile(ours, backend=lambda graph, _: graphs.append(graph) or graph)
    for batch in torch.randn(3, 2, 4):
        for each in (ours, theirs):
            each(batch).sum().backward()
    same_gradients(ours, theirs)
    assert len(graphs) == 1

    @torch.compile(backend="eager")
    def total(values):
        dist.all_reduce(values := values + 1, async_op=True).wait()
        dist.all_reduce(values)
        return 2 * values

    assert total(torch.full((2,), float(rank))).tolist() == [36, 36]


def quantization_aware(rank):
    """Observers resize their buffers in the first forward pass, after DDP has broadcast them."""
    from torch.ao import quantization

    torch.manual_seed(rank)
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 4), quantization.DeQuantStub())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
        model = quantization.prepare_qat(model)
    for buffer in model.buffers():
        dist.broadcast(buffer, 0)
    ours = DistributedDataParallel(model)
    for batch in torch.randn(2, 8, 4):
        ours(batch).sum().backward()
    assert model[1].weight_fake_quant.scale.shape == (4,)


def resharded(rank):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))
    batch, mesh = torch.randn(2, 6), DeviceMesh.from_group(dist.group.WORLD, "cpu")
    expected = model(batch)
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    for _ in range(2):
        model[0].unshard()
        dist.broadcast(model[0].weight.detach(), 0)
        model[0].reshard()
        found = model(batch)
        assert torch.equal(found, expected)
        found.sum().backward()


def sparse(rank, gloo):
    model = nn.Embedding(9, 4, sparse=True)
    theirs = DistributedDataParallel(copy.deepcopy(model), process_group=gloo)
    ours = DistributedDataParallel(model)
    for each in (ours, theirs):
        each(torch.tensor([rank, 5])).square().sum().backward()
    same_gradients(ours, theirs)
