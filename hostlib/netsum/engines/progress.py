"""This process's progress thread, which serves all its native engines between calls."""

import os
import threading
from typing import Any

from netsum.native import lib


class _Progress:
    """The handle on the thread, which runs only while the process has engines."""

    def __init__(self) -> None:
        self.disown()

    def acquire(self) -> Any:
        """Returns the ns_progress, which lives until each acquire has had its release."""
        with self._lock:
            self._thread = self._thread or lib.ns_progress_new()
            if not self._thread:
                raise MemoryError("no thread or file descriptor is left for netsum's engine")
            self._users += 1
            return self._thread

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                thread, self._thread = self._thread, None
                lib.ns_progress_free(thread)

    def allow_rest(self, seconds: float) -> None:
        """For this long from now, idle groups need send no heartbeats of their own accord."""
        with self._lock:
            if self._thread:
                lib.ns_progress_allow_rest(self._thread, int(max(seconds, 0) * 1e9))

    def disown(self) -> None:
        """Starts afresh, as a forked child must: the thread is its parent's."""
        self._lock, self._users = threading.RLock(), 0
        self._thread: Any = None


PROGRESS = _Progress()
os.register_at_fork(after_in_child=PROGRESS.disown)
