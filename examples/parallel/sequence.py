"""Sequence parallelism: each rank takes a stretch of every sequence. Attention all-gathers the keys
and values, and reduce-scatters their gradients. DDP all-reduces the weights' gradients.

    netsum run -n 4 -- python examples/parallel/sequence.py
"""

import torch.distributed as dist
from launch import main
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.nn.parallel import DistributedDataParallel
from transformer import batches, blocks, build, fit, sgd


def train() -> list[float]:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def whole_sequence(_layer: nn.Module, _inputs: object, stretch: Tensor) -> Tensor:
        # Partial: each rank's queries give only a part of a key's or a value's gradient.
        return DTensor.from_local(stretch, mesh, [Shard(1)]).full_tensor(
            grad_placements=[Partial()]
        )

    model = build()
    for block in blocks(model):
        block.key.register_forward_hook(whole_sequence)
        block.value.register_forward_hook(whole_sequence)
    data = batches(mesh.get_local_rank(), mesh.size(), dim=1)
    return fit(DistributedDataParallel(model), sgd(model), data)


if __name__ == "__main__":
    main(train, world_sizes=(1, 2, 4, 8, 16))
