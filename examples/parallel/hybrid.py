"""A hybrid on a device mesh: tensor parallelism inside each pair of ranks, and FSDP2 across the
pairs. Every row and column of the mesh is a group with sums of its own.

    netsum run -n 4 -- python examples/parallel/hybrid.py
"""

import torch.distributed as dist
from launch import main
from tensor_1d import split_blocks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformer import batches, blocks, build, fit, sgd


def train() -> list[float]:
    shape = (dist.get_world_size() // 2, 2)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
    data = mesh["data"]
    model = build()
    split_blocks(model, mesh["tensor"])
    for module in (*blocks(model), model):
        fully_shard(module, mesh=data)
    return fit(model, sgd(model), batches(data.get_local_rank(), data.size()))


if __name__ == "__main__":
    main(train, world_sizes=(2, 4, 8, 16))
