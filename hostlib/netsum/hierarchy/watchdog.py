"""The thread that looks for failures in every group whose host this process leads.

News between hosts passes only through the leader, which may be waiting, or between calls.
"""

import os
import threading
from collections.abc import Callable

_PERIOD_SECONDS = 0.2


class Watchdog:
    """Calls each check a few times a second. It has a thread only while it has checks."""

    _checks: set[Callable[[], None]]
    _running: tuple[threading.Thread, threading.Event] | None

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def add(self, check: Callable[[], None]) -> None:
        with self._lock:
            self._checks.add(check)
            if not self._running:
                stop = threading.Event()
                name = "netsum-watchdog"
                thread = threading.Thread(target=self._serve, args=[stop], name=name, daemon=True)
                thread.start()
                self._running = thread, stop

    def remove(self, check: Callable[[], None]) -> None:
        """The check may still be called once more."""
        with self._lock:
            self._checks.discard(check)
            if self._checks or not self._running:
                return
            (thread, stop), self._running = self._running, None
        stop.set()
        thread.join()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._checks = set()
        self._running = None

    def _serve(self, stop: threading.Event) -> None:
        while not stop.wait(_PERIOD_SECONDS):
            self._check_all()

    def _check_all(self) -> None:
        for check in self._checks.copy():
            check()


WATCHDOG = Watchdog()
