"""Closes a group that is still open when its process exits."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.util import Finalize

from netsum.session.exceptions import is_failure

_wanted = ContextVar("exit hooks are wanted", default=True)
_child_failures: dict[int, BaseException | None] = {}
"""By process id, what a child of multiprocessing was raising as its finalizers ran."""


@contextmanager
def without_exit_hooks() -> Iterator[None]:
    """A block in which this thread's new groups get none, because their owner closes them."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def fatal_exception() -> BaseException | None:
    """The one that the process is failing by, if any. At a prompt, the last error ended nothing.

    Python keeps no trace of sys.exit, except in a child of multiprocessing.
    """
    if threading.main_thread().is_alive() or hasattr(sys, "ps1"):
        return None
    last = _child_failures.get(os.getpid()) or getattr(sys, "last_value", None)
    return last if is_failure(last) else None


class ExitHook:
    """Calls back once the process's last non-daemon thread has ended, unless cancelled.

    A child that multiprocessing forked runs no atexit hook. It does run multiprocessing's
    finalizers, and then waits for its threads.
    """

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callbacks = [callback] if _wanted.get() else []
        atexit.register(self._call)
        self._finalizer = Finalize(None, self._finalize, exitpriority=0)

    def cancel(self) -> None:
        self._callbacks.clear()
        atexit.unregister(self._call)
        self._finalizer.cancel()

    def _finalize(self) -> None:
        _child_failures[os.getpid()] = sys.exc_info()[1]
        _ExitThread(self._call).start()

    def _call(self) -> None:
        for callback in self._callbacks[:]:
            callback()


class _ExitThread(threading.Thread):
    """Runs after the other threads, which may still be making calls."""

    def __init__(self, callback: Callable[[], object]) -> None:
        super().__init__(name="netsum-exit", daemon=False)
        self._callback = callback

    def run(self) -> None:
        while others := [
            thread
            for thread in threading.enumerate()
            if thread.is_alive() and not thread.daemon and not isinstance(thread, _ExitThread)
        ]:
            others[0].join()
        self._callback()
