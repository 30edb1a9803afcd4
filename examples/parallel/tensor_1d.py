"""1D tensor parallelism, as in Megatron-LM: each rank has some of the attention heads and some of
the MLP's hidden units. The partial outputs are all-reduced.

    netsum run -n 4 -- python examples/parallel/tensor_1d.py
"""

import torch.distributed as dist
from launch import main
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformer import batches, blocks, build, fit, sgd


def split_blocks(model: nn.Module, mesh: DeviceMesh) -> None:
    plan = {
        "query": ColwiseParallel(),
        "key": ColwiseParallel(),
        "value": ColwiseParallel(),
        "out": RowwiseParallel(),
        "mlp.0": ColwiseParallel(),
        "mlp.2": RowwiseParallel(),
    }
    for block in blocks(model):
        # Every rank built the same weights. Otherwise rank 0 would scatter them, through Gloo.
        parallelize_module(block, mesh, plan, src_data_rank=None)


def train() -> list[float]:
    model = build()
    split_blocks(model, init_device_mesh("cpu", (dist.get_world_size(),)))
    return fit(model, sgd(model), batches())


if __name__ == "__main__":
    main(train, world_sizes=(1, 2, 4))
