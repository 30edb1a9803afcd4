"""Gives jobs their GPUs, first come first served, on as few hosts as are free."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Request(NamedTuple):
    """A job, as the cluster's scheduler sees it."""

    arrival: float
    seconds: float
    gpus: int


class Placed(NamedTuple):
    """A job on several hosts, with one worker on each."""

    arrival: float
    start: float
    """When it has its GPUs, if every job takes as long as in the trace."""
    seconds: float
    hosts: tuple[int, ...]
    after: tuple[int, ...]
    """The placed jobs that last had its GPUs, by number. It waits for them if they are late."""


@dataclass
class _Gpu:
    free_at: float = 0.0
    last: int | None = None


def _choose(free: dict[int, list[_Gpu]], count: int) -> Iterator[tuple[int, list[_Gpu]]]:
    """The host that fits most tightly, or else the emptiest. Of equals, the longest idle."""

    def fit(host: int) -> tuple[int, int, float]:
        gpus = free[host]
        return max(0, count - len(gpus)), len(gpus), max(gpu.free_at for gpu in gpus)

    while count:
        host = min(free, key=fit)
        taken = free.pop(host)[:count]
        count -= len(taken)
        yield host, taken


def place(requests: Sequence[Request], hosts: int, gpus: int) -> Iterator[Placed]:
    """Requests are in order of arrival. One that lands on a single host only holds its GPUs."""
    cluster = [[_Gpu() for _ in range(gpus)] for _ in range(hosts)]
    start, number = 0.0, 0
    for request in requests:
        times = sorted(gpu.free_at for host in cluster for gpu in host)
        start = max(start, request.arrival, times[request.gpus - 1])
        idle = ([gpu for gpu in host if gpu.free_at <= start] for host in cluster)
        chosen = dict(_choose({host: own for host, own in enumerate(idle) if own}, request.gpus))
        taken = [gpu for own in chosen.values() for gpu in own]
        for gpu in taken:
            gpu.free_at = start + request.seconds
        if len(chosen) > 1:
            after = tuple(sorted({gpu.last for gpu in taken if gpu.last is not None}))
            yield Placed(request.arrival, start, request.seconds, tuple(sorted(chosen)), after)
            for gpu in taken:
                gpu.last = number
            number += 1
