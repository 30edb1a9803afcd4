"""This process's progress thread, which serves all its native engines between calls."""

import os
import threading
import time
from typing import Any

from netsum.native import lib


class _Progress:
    """The handle on the thread, which runs only while the process has engines."""

    _thread: Any

    def __init__(self) -> None:
        self.disown()

    def acquire(self) -> Any:
        """Returns the ns_progress, which lives until each acquire has had its release."""
        with self._lock:
            self._users += 1
            self._thread = self._thread or lib.ns_progress_new()
            if not self._thread:
                self._users -= 1
                raise MemoryError("no thread or file descriptor is left for netsum's engine")
            return self._thread

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                thread, self._thread = self._thread, None
                lib.ns_progress_free(thread)

    def allow_rest(self, keeper: object, until: float) -> None:
        """Until this monotonic time, the keeper's leases need no heartbeats of idle groups.

        Groups rest while every keeper allows it.
        """
        with self._lock:
            self._rest[keeper] = until
            if self._thread:
                seconds = min(self._rest.values()) - time.monotonic()
                lib.ns_progress_allow_rest(self._thread, int(max(seconds, 0) * 1e9))

    def forget(self, keeper: object) -> None:
        with self._lock:
            self._rest.pop(keeper, None)

    def disown(self) -> None:
        """Starts afresh, as a forked child must: the thread is its parent's."""
        self._lock, self._users = threading.RLock(), 0
        self._thread = None
        self._rest: dict[object, float] = {}


PROGRESS = _Progress()
os.register_at_fork(after_in_child=PROGRESS.disown)
