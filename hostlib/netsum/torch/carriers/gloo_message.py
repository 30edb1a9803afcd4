"""A send or a receive that Gloo carries."""

import atexit
import contextlib
import copy
import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from netsum.torch.calls.work import seconds_of

_FOR_EVER = timedelta(days=365)
_UNUSED_TAG = 2**31 - 1
_EXIT_SECONDS = 1.0

_watchers: dict[threading.Thread, Any] = {}
"""The threads that wait for a message, each with its Gloo."""
os.register_at_fork(after_in_child=_watchers.clear)


class GlooMessage:
    """Gloo tells only a wait that a message has ended, and takes a second wait for another's."""

    def __init__(self, work: dist.Work, backend: Any) -> None:
        self._work, self._backend, self._waited = work, backend, False
        self._error: BaseException | None = None
        self._watched: threading.Event | None = None
        """If a thread does the waiting, it sets this afterwards."""

    def done(self) -> bool:
        return self._waited

    def when_done(self, callback: Callable[[], object]) -> None:
        def watch() -> None:
            try:
                self._wait(_FOR_EVER)
                callback()
            finally:
                watched.set()
                del _watchers[thread]

        watched = threading.Event()
        thread = threading.Thread(target=watch, name="netsum-message", daemon=True)
        _watchers[thread] = self._backend
        try:
            thread.start()
            self._watched = watched
        except RuntimeError:  # The interpreter is exiting.
            del _watchers[thread]
            callback()

    def outcome(self, timeout: timedelta | None) -> BaseException | None:
        if self._watched:
            if not self._watched.wait(
                seconds := seconds_of(timeout, self._backend.options._timeout)
            ):
                raise TimeoutError(f"the wait timed out after {seconds:g} s")
        elif not self._waited:
            self._wait(timeout or timedelta(0))
        return self._error

    def source(self) -> int:
        return self._work._source_rank()

    def _wait(self, timeout: timedelta) -> None:
        try:
            self._work.wait(timeout)
        except RuntimeError as error:
            self._error = copy.copy(error)
        finally:
            self._waited = True


def disconnect(backend: Any) -> None:
    """Gloo has no abort, but closes all its connections when a wait times out."""
    with contextlib.suppress(RuntimeError):
        backend.recv_anysource([torch.empty(1)], _UNUSED_TAG).wait(timedelta(milliseconds=1))


@atexit.register
def _end_watchers() -> None:
    """A thread that came back from Gloo while Python shuts down would abort the process."""
    watchers, deadline = dict(_watchers), time.monotonic() + _EXIT_SECONDS
    for backend in set(watchers.values()):
        disconnect(backend)
    for thread in watchers:
        thread.join(max(0.0, deadline - time.monotonic()))
