"""Starts a benchmark's ranks together, and shares their readings, through no backend under test.

The ranks are on one machine even on a testbed, so they have Unix sockets and a clock in common.
"""

import contextlib
import functools
import itertools
import operator
import os
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import TypeVar

from netsum_cli.errors import CommandError

T = TypeVar("T")
R = TypeVar("R")

_JOIN_SECONDS = 120.0
_NOTICE_SECONDS = 150e-6
"""For each rank, the time to hear of a start."""


class Lineup:
    """A star of sockets around rank 0, in a folder that only the launcher's user can enter."""

    def __init__(self, folder: Path, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size
        self._links: list[Connection] = []
        # A socket's path is limited to 108 bytes, and the folder's is not.
        handle = os.open(folder, os.O_PATH)
        try:
            address = f"/proc/self/fd/{handle}/lineup"
            self._links = [self._connect(address)] if rank else self._accept(address)
        finally:
            os.close(handle)

    def _accept(self, address: str) -> list[Connection]:
        with Listener(address, backlog=self.world_size) as listener:
            links = [listener.accept() for _ in range(self.world_size - 1)]
        return sorted(links, key=lambda link: link.recv())

    def _connect(self, address: str) -> Connection:
        deadline = time.monotonic() + _JOIN_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                link = Client(address)
                link.send(self.rank)
                return link
            time.sleep(0.02)
        raise CommandError(f"rank 0 did not start within {_JOIN_SECONDS:g} s")

    def _exchange(self, value: T, combine: Callable[[Iterator[T]], R]) -> tuple[R, float]:
        """What rank 0 makes of every rank's value, and when the last one came."""
        try:
            if self.rank:
                self._links[0].send(value)
                answer: tuple[R, float] = self._links[0].recv()
                return answer
            values = itertools.chain([value], (link.recv() for link in self._links))
            answer = combine(values), time.monotonic()
            for link in self._links:
                link.send(answer)
            return answer
        except (EOFError, OSError):
            raise CommandError("another rank has ended") from None

    def gather(self, value: T) -> list[T]:
        """Every rank's value. A rank sleeps until all have given theirs."""
        return self._exchange(value, list)[0]

    def total(self, value: T) -> T:
        """The sum of every rank's value."""
        return self._exchange(value, lambda values: functools.reduce(operator.add, values))[0]

    def start(self) -> None:
        """Returns at the same moment on every rank, with the cores awake."""
        moment = self._exchange(None, list)[1] + _NOTICE_SECONDS * self.world_size
        while time.monotonic() < moment:
            os.sched_yield()
