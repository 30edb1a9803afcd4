"""What PyTorch's tools add to a short blocking all-reduce of one rank, when idle and when active.

python -m benchmarks.observers
"""

import os
import time
from statistics import median
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore

from netsum.torch.backend import ProcessGroupNetsum
from netsum.torch.untraced import _untraced

CALLS, ROUNDS = 500, 100


def microseconds(group: Any = None) -> float:
    tensor, began = torch.ones(16), time.perf_counter()
    for _ in range(CALLS):
        dist.all_reduce(tensor, group=group)
    return (time.perf_counter() - began) / CALLS * 1e6


def main() -> None:
    dist.init_process_group("netsum", store=HashStore(), rank=0, world_size=1)
    observed: Any = ProcessGroupNetsum.allreduce
    plain, pairs = _untraced(observed.__wrapped__), []
    for _ in range(ROUNDS):
        with mock.patch.object(ProcessGroupNetsum, "allreduce", plain):
            without = microseconds()
        pairs.append((without, microseconds()))
    print(f"unobserved: {median(a for a, _ in pairs):.1f} µs")
    print(f"no tool active: {median(b - a for a, b in pairs):+.1f} µs")
    with torch.profiler.profile(record_shapes=True) as profile:
        profiled = microseconds()
    event = median(e.cpu_time for e in profile.events() or () if e.name.startswith("netsum:"))
    print(f"profiled: {profiled:.0f} µs, with an event of {event:.0f} µs")
    os.environ["TORCH_FR_BUFFER_SIZE"] = "2000"
    print(f"in the flight record: {microseconds(dist.new_group()):.0f} µs")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
