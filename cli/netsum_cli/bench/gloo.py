"""Gloo as a peer, in each of the settings that may be its fastest."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
from numpy.typing import NDArray

from netsum_cli.bench.workload import Backend

dist: Any = torch.distributed
"""Gloo's options are private, and so untyped."""

SETTINGS = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (4, 4))
"""Devices, each with its own sockets and I/O thread, and buckets reduced at the same time."""


def _group(
    store: Any, rank: int, world_size: int, interface: str, devices: int, threads: int
) -> Any:
    gloo = dist.ProcessGroupGloo
    options = gloo._Options()
    # Left alone, Gloo uses the address of the host's name, which may be a slower interface.
    options._devices = [gloo.create_device(interface=interface) for _ in range(devices)]
    options._threads = threads
    return gloo(store, rank, world_size, options)


def _in_buckets(group: Any, buckets: int) -> Callable[[NDArray[Any]], None]:
    def all_reduce(array: NDArray[Any]) -> None:
        tensor = torch.from_numpy(array)
        parts = tensor.chunk(buckets) if buckets > 1 else (tensor,)
        for work in [group.allreduce([part]) for part in parts]:
            work.wait()

    return all_reduce


def gloo_settings(rendezvous: str, rank: int, world_size: int, interface: str) -> list[Backend]:
    """The default comes first."""
    store = dist.FileStore(rendezvous, world_size)
    groups = {
        devices: _group(
            dist.PrefixStore(str(devices), store),
            rank,
            world_size,
            interface,
            devices,
            threads=max(buckets for count, buckets in SETTINGS if count == devices),
        )
        for devices in sorted({devices for devices, _ in SETTINGS})
    }
    return [
        Backend(
            "gloo", f"devices={devices} buckets={buckets}", _in_buckets(groups[devices], buckets)
        )
        for devices, buckets in SETTINGS
    ]
