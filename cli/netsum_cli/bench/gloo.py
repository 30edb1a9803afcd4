"""Gloo as a peer, in each of the settings that may be its fastest."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed

from netsum_cli.bench.backend import Backend, Call, Piece, all_at_once
from netsum_cli.bench.plan import SHARDED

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


def _at_root(group: Any, whole: torch.Tensor) -> list[list[torch.Tensor]]:
    return [] if group.rank() else [list(whole.chunk(group.size()))]


def _bind(group: Any, collective: str, given: torch.Tensor, out: torch.Tensor) -> Call:
    match collective:
        case "max":
            return partial(group.allreduce, [given], dist.ReduceOp.MAX)
        case "reduce_scatter":
            return partial(group._reduce_scatter_base, out, given)
        case "all_gather":
            return partial(group._allgather_base, out, given)
        case "broadcast":
            return partial(group.broadcast, given, 0)
        case "reduce":
            return partial(group.reduce, given, 0)
        case "gather":
            return partial(group.gather, _at_root(group, out), [given], dist.GatherOptions())
        case "scatter":
            return partial(group.scatter, [out], _at_root(group, given), dist.ScatterOptions())
        case "all_to_all":
            return partial(group.alltoall_base, out, given, [], [])
    return partial(group.allreduce, [given])


def _prepare(group: Any, buckets: int, collective: str, pieces: Sequence[Piece]) -> Call:
    tensors = [(torch.from_numpy(given), torch.from_numpy(out)) for given, out in pieces]
    if len(tensors) == 1 and buckets > 1:
        tensors = [(part, part) for part in tensors[0][0].chunk(buckets)]
    return all_at_once([_bind(group, collective, *pair) for pair in tensors])


def _offers(devices: int, buckets: int, collective: str, calls: int) -> bool:
    """Several calls are not cut again, so only the shape of a group tells settings apart."""
    if calls > 1:
        return buckets == min(b for d, b in SETTINGS if _shape(d, b) == _shape(devices, buckets))
    return buckets == 1 or collective not in SHARDED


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
            partial(_prepare, groups[_shape(devices, buckets)], buckets),
            offers=partial(_offers, devices, buckets),
        )
        for devices, buckets in SETTINGS
    ]
