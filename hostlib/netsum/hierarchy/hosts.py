"""Which ranks share a host."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence

from netsum import local


def this_host(ip: str) -> str:
    """Returns an id that is equal only for ranks that can share memory and have one clock.

    The address tells apart machines that were restored from one snapshot.
    """
    marks: list[object] = [local.host(), ip]
    with contextlib.suppress(OSError):  # Not every kernel has time namespaces.
        marks.append(os.stat("/proc/thread-self/ns/time").st_ino)
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32]


class Hosts:
    """A group's ranks by host, as one rank sees them. A host's lowest rank is its leader."""

    def __init__(self, names: Sequence[str], rank: int) -> None:
        """names has the id of each rank's host."""
        numbers = {name: host for host, name in enumerate(dict.fromkeys(names))}
        self.host_of = tuple(numbers[name] for name in names)
        by_host: list[list[int]] = [[] for _ in numbers]
        for each, host in enumerate(self.host_of):
            by_host[host].append(each)
        self.ranks = tuple(map(tuple, by_host))
        self.count, self.world_size = len(numbers), len(names)
        self.fullest = max(map(len, self.ranks))
        """The most ranks that any host has."""
        self.rank, self.host = rank, self.host_of[rank]
        self.local = self.ranks[self.host]
        self.leads = rank == self.local[0]

    def members(self, hosts: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted(rank for host in hosts for rank in self.ranks[host]))

    def leaders(self, hosts: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.ranks[host][0] for host in hosts)
