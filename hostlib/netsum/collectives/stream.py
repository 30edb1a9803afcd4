"""Keeps a few segments in flight, so that preparing one overlaps sending the one before."""

from collections import deque
from collections.abc import Callable, Generator

from netsum.codec.runs import Run

Steps = Generator[Run, None, None]
"""A collective in progress. It yields each run that it must wait for, and is resumed once that
run is done. So it needs no clock and no thread, and any engine can drive it."""

_BYTES_IN_FLIGHT = 6 << 20


class Stream:
    """The segments of one call that are in flight, bounded by their bytes."""

    def __init__(self, submit: Callable[[Run], None]) -> None:
        self._submit = submit
        self._pending: deque[tuple[list[Run], int, Callable[[], None]]] = deque()
        self._bytes = 0

    def add(self, runs: list[Run], size: int, finish: Callable[[], None]) -> Steps:
        """Submits the runs of a segment of size bytes. finish is called once they are done."""
        for run in runs:
            self._submit(run)
        self._pending.append((runs, size, finish))
        self._bytes += size
        while self._bytes > _BYTES_IN_FLIGHT and len(self._pending) > 1:
            yield from self._finish_one()

    def drain(self) -> Steps:
        """Waits for every segment in flight, and finishes each."""
        while self._pending:
            yield from self._finish_one()

    def _finish_one(self) -> Steps:
        runs, size, finish = self._pending.popleft()
        yield from runs
        self._bytes -= size
        finish()
