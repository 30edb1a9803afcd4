"""Gloo as a peer, in each of the settings that may be its fastest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed
from numpy.typing import NDArray

dist: Any = torch.distributed
"""Gloo's options are private, and so untyped."""

SETTINGS = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (4, 4))
"""Devices, each with its own sockets and I/O thread, and buckets reduced at the same time."""


def _group(store: Any, rank: int, world_size: int, devices: int, threads: int) -> Any:
    gloo = dist.ProcessGroupGloo
    options = gloo._Options()
    # Left alone, Gloo uses the address of the host's name, which may be a slower interface.
    options._devices = [gloo.create_device(interface="lo") for _ in range(devices)]
    options._threads = threads
    return gloo(store, rank, world_size, options)


def _in_buckets(group: Any, buckets: int) -> Callable[[NDArray[np.float32]], None]:
    def all_reduce(array: NDArray[np.float32]) -> None:
        tensor = torch.from_numpy(array)
        parts = tensor.chunk(buckets) if buckets > 1 else (tensor,)
        for work in [group.allreduce([part]) for part in parts]:
            work.wait()

    return all_reduce


def gloo_settings(
    rendezvous: str, rank: int, world_size: int
) -> dict[str, Callable[[NDArray[np.float32]], None]]:
    """An in-place all-reduce for each setting, by its description."""
    store = dist.FileStore(rendezvous, world_size)
    groups = {
        devices: _group(
            dist.PrefixStore(str(devices), store),
            rank,
            world_size,
            devices,
            threads=max(buckets for count, buckets in SETTINGS if count == devices),
        )
        for devices in sorted({devices for devices, _ in SETTINGS})
    }
    return {
        f"devices={devices} buckets={buckets}": _in_buckets(groups[devices], buckets)
        for devices, buckets in SETTINGS
    }
