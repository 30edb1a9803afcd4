"""2D tensor parallelism, as in Colossal-AI: on a square grid of ranks, each has one tile of an
MLP's weights and one of its activations. The SUMMA algorithm multiplies them, with broadcasts
along rows and columns in the forward pass and reduces in the backward. Attention is not split.

    netsum run -n 4 -- python examples/parallel/tensor_2d.py
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from launch import main
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from transformer import batches, blocks, build, fit, sgd

TILES = (Shard(0), Shard(2))
"""The grid's rows cut the batch, and its columns the features."""


class Broadcast(torch.autograd.Function):
    """Gives a group the tile of its rank `source`, which gets the sum of the gradients back."""

    @staticmethod
    def forward(ctx: Any, tile: Tensor, group: dist.ProcessGroup, source: int) -> Tensor:
        ctx.group, ctx.source = group, source
        tile = tile.clone(memory_format=torch.contiguous_format)
        dist.broadcast(tile, dist.get_global_rank(group, source), group)
        return tile

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.reduce(gradient, dist.get_global_rank(ctx.group, ctx.source), group=ctx.group)
        return (gradient if ctx.group.rank() == ctx.source else gradient.zero_()), None, None


class Linear2D(nn.Module):
    """Rank (i, j) has X[i, j] and W[i, j], and computes the sum of X[i, k] @ W[k, j] over k."""

    def __init__(self, whole: nn.Module, grid: DeviceMesh) -> None:
        super().__init__()
        self.side = grid.size(0)
        self.column, self.row = grid.get_all_groups()
        strip = whole.get_parameter("weight").detach().T.chunk(self.side)[grid.get_local_rank(0)]
        self.weight = nn.Parameter(strip.chunk(self.side, 1)[grid.get_local_rank(1)].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        broadcast: Callable[..., Tensor] = Broadcast.apply
        products = [
            broadcast(x, self.row, k) @ broadcast(self.weight, self.column, k)
            for k in range(self.side)
        ]
        return torch.stack(products).sum(0)


class Tiled(nn.Module):
    """Runs a module on this rank's tile of its input, and all-gathers the output."""

    def __init__(self, module: nn.Module, grid: DeviceMesh) -> None:
        super().__init__()
        self.module, self.grid = module, grid

    def forward(self, x: Tensor) -> Tensor:
        whole = DTensor.from_local(x, self.grid, (Replicate(), Replicate()))
        tile = self.module(whole.redistribute(placements=TILES).to_local())
        return DTensor.from_local(tile, self.grid, TILES).full_tensor()


def train() -> list[float]:
    side = math.isqrt(dist.get_world_size())
    grid = init_device_mesh("cpu", (side, side))
    model = build()
    for block in blocks(model):
        up, activation, down = block.mlp
        mlp = nn.Sequential(Linear2D(up, grid), activation, Linear2D(down, grid))
        block.set_submodule("mlp", Tiled(mlp, grid))
    return fit(model, sgd(model), batches())


if __name__ == "__main__":
    main(train, world_sizes=(1, 4, 16))
