"""Data parallelism: each rank takes part of the batch, and DDP all-reduces the gradients.

netsum run -n 4 -- python examples/parallel/ddp.py
"""

import torch.distributed as dist
from launch import main
from torch.nn.parallel import DistributedDataParallel
from transformer import batches, build, fit, sgd


def train() -> list[float]:
    model = DistributedDataParallel(build())
    return fit(model, sgd(model), batches(dist.get_rank(), dist.get_world_size()))


if __name__ == "__main__":
    main(train, world_sizes=(1, 2, 4, 8, 16))
