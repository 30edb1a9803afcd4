"""One rank of steps.py. A copy of one model trains on each backend, and the copies take turns."""

import json
import os
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import netsum.torch
from netsum_cli.bench.meters import link_bytes

VOCABULARY, BATCH, LENGTH, HEADS = 512, 2, 32, 4
GLOO_DEVICES = (1, 2)
WARM_UP = 2
"""DDP arranges its buckets anew in its second step."""
MOST_DISTANCE = 1e-3
"""Between two copies' weights, as a share of how far training has moved them."""


class Transformer(nn.Module):
    """A causal language model."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(LENGTH, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, HEADS, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each next token."""
        x = self.tokens(text[:, :-1]) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), text[:, 1:].flatten())


def _bytes(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def least_bytes(kind: str, model: Transformer, ranks: int) -> float:
    """What a step through a switch must put through a link, in each call's busier direction.

    A sum sends the gradients once. FSDP2 also receives the other ranks' shards of every weight, and
    those of the blocks again for the backward pass. On CPUs its calls do not overlap.
    """
    gathered = _bytes(model) + _bytes(model.blocks) if kind == "fsdp" else 0
    return _bytes(model) + gathered * (ranks - 1) / ranks


class Copy:
    """The model on one group, with its optimizer and the readings of each step."""

    def __init__(self, kind: str, group: Any, layers: int, width: int) -> None:
        torch.manual_seed(0)
        model = Transformer(layers, width)
        self.least_bytes = least_bytes(kind, model, dist.get_world_size())
        self.model: nn.Module = model
        if kind == "ddp":
            self.model = DistributedDataParallel(model, process_group=group, init_sync=False)
        else:
            mesh = DeviceMesh.from_group(group, "cpu")
            for module in (*model.blocks, model):
                fully_shard(module, mesh=mesh)
        # Unlike Adam, SGD shows a gradient of the wrong scale in the weights.
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
        self.initial = self.weights()
        self.seconds: list[float] = []
        self.bridge_bytes: list[float] = []

    def weights(self) -> Tensor:
        """This rank's."""
        local = (p.to_local() if isinstance(p, DTensor) else p for p in self.model.parameters())
        return torch.cat([part.detach().flatten() for part in local])

    def step(self, text: Tensor, interface: str) -> None:
        dist.barrier()
        before, start = link_bytes(interface)["sent"], time.monotonic()
        self._optimizer.zero_grad()
        self.model(text).backward()
        self._optimizer.step()
        end = time.monotonic()
        dist.barrier()  # Until then, this rank's last bytes may still be on their way.
        own = [start, end, link_bytes(interface)["sent"] - before]
        everyone = [torch.empty(3, dtype=torch.float64) for _ in range(dist.get_world_size())]
        dist.all_gather(everyone, torch.tensor(own, dtype=torch.float64))
        starts, ends, sent = zip(*(each.tolist() for each in everyone), strict=True)
        self.seconds.append(max(ends) - min(starts))
        self.bridge_bytes.append(max(sent))


def _check(kind: str, ours: Copy, theirs: Copy) -> None:
    moved = torch.dist(theirs.weights(), theirs.initial)
    distance = float(torch.dist(ours.weights(), theirs.weights()) / moved)
    if not distance <= MOST_DISTANCE:
        raise SystemExit(
            f"{kind} on netsum is off Gloo's weights by {distance:.2g} of their change"
        )


def _compare(kind: str, gloos: list[Any], job: dict[str, Any]) -> dict[str, list[float]]:
    ours, *peers = copies = [
        Copy(kind, group, job["layers"], job["width"]) for group in (dist.group.WORLD, *gloos)
    ]
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(WARM_UP + job["runs"]):
        text = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), generator=generator)
        for copy in copies:
            copy.step(text, job["interfaces"][dist.get_rank()])
    theirs = min(peers, key=lambda copy: statistics.median(copy.seconds[WARM_UP:]))
    _check(kind, ours, theirs)
    return {
        f"{kind} netsum": ours.seconds[WARM_UP:],
        f"{kind} netsum bytes": [ours.least_bytes],
        f"{kind} gloo": theirs.seconds[WARM_UP:],
        f"{kind} gloo bytes": theirs.bridge_bytes[WARM_UP:],
    }


def main() -> None:
    job = json.loads(sys.argv[1])
    dist.init_process_group("netsum")
    gloos = []
    for devices in GLOO_DEVICES:
        os.environ["GLOO_SOCKET_IFNAME"] = ",".join([job["interfaces"][dist.get_rank()]] * devices)
        gloos.append(dist.new_group(backend="gloo"))
    samples = {k: v for kind in job["kinds"] for k, v in _compare(kind, gloos, job).items()}
    if handed := netsum.torch.stats().gloo_calls:
        raise SystemExit(f"netsum handed calls to Gloo: {handed}")
    print(json.dumps(samples), flush=True)
    dist.destroy_process_group()
