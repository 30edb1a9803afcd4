"""Pipeline parallelism: two stages, each with half the layers, pass micro-batches on a 1F1B
schedule. Those sends have nothing to sum, and go through Gloo. With more than two ranks there are
several pipelines, and each stage's gradients are all-reduced through the switch.

    netsum run -n 4 -- python examples/parallel/pipeline.py
"""

import torch
import torch.distributed as dist
from launch import main
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from transformer import batches, build, criterion, sgd

STAGES = 2
MICRO_BATCHES = 2


def train() -> list[float]:
    shape = (dist.get_world_size() // STAGES, STAGES)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "stage"))
    data, index = mesh["data"], mesh.get_local_rank("stage")
    model = build()
    size = len(model) // STAGES
    layers = model[index * size : (index + 1) * size]
    stage = PipelineStage(layers, index, STAGES, torch.device("cpu"), group=mesh.get_group("stage"))
    schedule = Schedule1F1B(stage, MICRO_BATCHES, loss_fn=criterion)
    optimizer = sgd(layers)

    losses = []
    for tokens, labels in batches(data.get_local_rank(), data.size()):
        optimizer.zero_grad()
        if stage.is_first:
            schedule.step(tokens)
        else:
            micro_losses: list[torch.Tensor] = []
            schedule.step(target=labels, losses=micro_losses)
            losses.append(torch.stack(micro_losses).mean().item())
        for parameter in layers.parameters():
            dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, data.get_group())
        optimizer.step()
    return losses


if __name__ == "__main__":
    main(train, world_sizes=(2, 4, 8, 16))
