"""FSDP2, or ZeRO stage 3: each rank keeps a shard of every parameter. A block's parameters are
all-gathered when it runs, and its gradients are reduce-scattered.

    netsum run -n 4 -- python examples/parallel/fsdp.py
"""

import torch.distributed as dist
from launch import main
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformer import batches, blocks, build, fit, sgd


def train() -> list[float]:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = build()
    for module in (*blocks(model), model):
        fully_shard(module, mesh=mesh)
    return fit(model, sgd(model), batches(mesh.get_local_rank(), mesh.size()))


if __name__ == "__main__":
    main(train, world_sizes=(1, 2, 4, 8, 16))
