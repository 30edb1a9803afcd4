"""Wraps the C threads that move frames between the ports and a core."""

import os
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from netsum_softswitch.faults import Faults
from netsum_softswitch.native import Core, allocated, ffi, runtime
from netsum_softswitch.shaping import Shaping

MAX_THREADS = 16
BUSY_FRAMES = 128
"""After a turn with fewer frames, one thread is done before the others would have joined in."""


class Ports(Protocol):
    """A kind of port."""

    def open(self, number: int) -> socket.socket:
        """The socket for one of numbers. The caller closes it."""

    def wrap(self, number: int, opened: socket.socket) -> Any:
        """The struct ss_port for that socket. c/port.h says what it does."""

    @property
    def numbers(self) -> Collection[int]: ...


class PortCounts(NamedTuple):
    """A port's counts of frames, as the socket saw them."""

    received: int
    sent: int
    unsent: int
    """Those that the port cannot carry, or that the kernel refused."""


def check_threads(threads: int) -> None:
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"a switch has 1 to {MAX_THREADS} threads, not {threads}")


def _check(error: int) -> None:
    if error:
        raise OSError(error, f"cannot run the embedded switch: {os.strerror(error)}")


def _check_capture(error: int, path: Path) -> None:
    if error:
        raise OSError(error, f"cannot write {path}: {os.strerror(error)}")


class Loop:
    """The packet threads, and the ports that they serve."""

    def __init__(self, threads: int = 1) -> None:
        check_threads(threads)
        self._threads = threads
        self._library = runtime()
        self._pointer = self._library.ss_loop_new(threads, BUSY_FRAMES)
        _check(0 if self._pointer else ffi.errno)
        self._lock = threading.Lock()
        self._numbers: set[int] = set()
        self._captures: dict[int, Path] = {}
        self._shaping: dict[int, Shaping] = {}
        self._core: Core | None = None
        self._running = False

    def add(self, number: int, port: Any, faults: Faults | None = None) -> None:
        """Before the first run. The port's socket must stay open until close."""
        chances = ffi.new("struct ss_faults *", asdict(faults)) if faults else ffi.NULL
        _check(self._library.ss_loop_add(self._pointer, allocated(port), chances))
        self._numbers.add(number)

    def shape(self, number: int, shaping: Shaping) -> None:
        """Every core that runs gets this rate and queue for that port."""
        with self._paused(number):
            self._shaping[number] = shaping
            if self._core:
                self._core.shape(number, shaping)

    def set_loss(self, number: int, coming: float, going: float) -> None:
        """The chances that a frame is lost on its way into a port, and out of it."""
        if not (0 <= coming <= 1 and 0 <= going <= 1):
            raise ValueError(f"a loss is a probability, 0 to 1, not {coming} or {going}")
        with self._paused(number):
            self._library.ss_loop_set_loss(self._pointer, number, coming, going)

    def join(self, one: int, other: int) -> None:
        """Before the first run. What enters either port leaves the other, and meets no core."""
        self._library.ss_loop_join(self._pointer, one, other)

    def capture(self, number: int, path: Path) -> None:
        """Before the first run. Writes the frames that the core sees and emits on that port."""
        _check_capture(self._library.ss_loop_capture(self._pointer, number, bytes(path)), path)
        self._captures[number] = path

    def run(self, core: Core | None) -> None:
        """From now on frames go through this core. With none, they are dropped."""
        with self._lock:
            if self._pointer:
                if core and core is not self._core:
                    for number, shaping in self._shaping.items():
                        core.shape(number, shaping)
                error = self._library.ss_loop_start(
                    self._pointer, core.pointer if core else ffi.NULL
                )
                # The threads have left the old core, which may now be freed.
                self._core, self._running = core, not error
                _check(error)

    @contextmanager
    def _paused(self, number: int) -> Iterator[None]:
        """For a change to a port. Frames wait in their sockets meanwhile."""
        with self._lock:
            self._check_open(number)
            self._library.ss_loop_stop(self._pointer)
            try:
                yield
            finally:
                if self._running:
                    core = self._core.pointer if self._core else ffi.NULL
                    _check(self._library.ss_loop_start(self._pointer, core))

    def _check_open(self, number: int) -> None:
        if number not in self._numbers:
            raise KeyError(f"the switch has no open port {number}")

    def counts(self, number: int) -> PortCounts:
        counts = self._counts(number)
        return PortCounts(counts.received, counts.sent, counts.unsent)

    def byte_counts(self, number: int) -> tuple[int, int]:
        counts = self._counts(number)
        return counts.bytes_in, counts.bytes_out

    def losses(self, number: int) -> tuple[int, int, int]:
        counts = self._counts(number)
        return counts.lost_in, counts.lost_out, counts.lost_bytes_out

    def thread_counts(self) -> list[int]:
        with self._lock:
            threads = range(self._threads if self._pointer else 0)
            return [self._library.ss_loop_thread_frames(self._pointer, each) for each in threads]

    def _counts(self, number: int) -> Any:
        with self._lock:
            self._check_open(number)
            return self._library.ss_loop_counts(self._pointer, number)

    def close(self) -> None:
        """Raises OSError if a capture is cut short, once all is closed."""
        with self._lock:
            self._library.ss_loop_stop(self._pointer)
            try:
                for number, path in self._captures.items():
                    _check_capture(self._library.ss_loop_capture_error(self._pointer, number), path)
            finally:
                self._library.ss_loop_free(self._pointer)
                self._pointer, self._core = ffi.NULL, None
                self._numbers.clear()
