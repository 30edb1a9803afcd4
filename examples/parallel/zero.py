"""ZeRO stage 1: under DDP, each rank keeps the optimizer's state for only some parameters. It
updates those, and broadcasts them.

    netsum run -n 4 -- python examples/parallel/zero.py
"""

import torch
import torch.distributed as dist
from launch import main
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from transformer import batches, build, fit, sgd


def train() -> list[float]:
    model = DistributedDataParallel(build())
    optimizer = ZeroRedundancyOptimizer(
        model.parameters(),
        torch.optim.SGD,
        parameters_as_bucket_view=True,  # one broadcast from each rank, not one for each parameter
        **sgd(model).defaults,
    )
    return fit(model, optimizer, batches(dist.get_rank(), dist.get_world_size()))


if __name__ == "__main__":
    main(train, world_sizes=(1, 2, 4, 8, 16))
