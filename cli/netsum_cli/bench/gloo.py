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


def _shape(devices: int, buckets: int) -> tuple[int, int]:
    """A group's devices and threads: Gloo's own two for each device, unless that is too few."""
    return devices, 2 * devices if buckets <= 2 * devices else max(most for _, most in SETTINGS)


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
    """Gloo in each setting, the default first."""
    store = dist.FileStore(rendezvous, world_size)
    groups = {
        shape: _group(dist.PrefixStore(str(shape), store), rank, world_size, interface, *shape)
        for shape in sorted({_shape(*setting) for setting in SETTINGS})
    }
    return [
        Backend(
            "gloo",
            f"devices={devices} buckets={buckets}",
            _in_buckets(groups[_shape(devices, buckets)], buckets),
        )
        for devices, buckets in SETTINGS
    ]
