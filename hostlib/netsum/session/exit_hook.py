"""Closes a group that is still open when its process exits."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.process import BaseProcess, parent_process
from multiprocessing.util import Finalize
from types import FrameType

from netsum.session.exceptions import is_failure

_wanted = ContextVar("exit hooks are wanted", default=True)


@dataclass
class _Child:
    """How this process ends if multiprocessing started it, which catches every exception."""

    frame: FrameType | None = None
    """That of the function that runs the child, and that is left with its exit code."""
    raising: BaseException | None = None
    """What was being raised as the finalizers ran. From Python 3.13 they run too late for that."""

    def find(self) -> None:
        if self.frame:
            return
        # A local that held this very frame would be a cycle, and keep the callers' tensors.
        stack = traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
        runs_child = vars(BaseProcess)["_bootstrap"].__code__
        self.frame = next((frame for frame, _ in stack if frame.f_code is runs_child), None)

    def ending(self) -> BaseException | None:
        code = self.frame and self.frame.f_locals.get("exitcode")
        return (self.raising or SystemExit(code)) if code else None

    def disown(self) -> None:
        self.frame = self.raising = None


_child = _Child()
os.register_at_fork(after_in_child=_child.disown)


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
    last = _child.ending() if _child.frame else _uncaught()
    return last if is_failure(last) else None


def _uncaught() -> BaseException | None:
    """pytest and others set sys.last_value too, to an exception that stopped short of the top."""
    last = getattr(sys, "last_value", None)
    trace = getattr(last, "__traceback__", None)
    return last if trace and not trace.tb_frame.f_back else None


class ExitHook:
    """Calls back once the process's last non-daemon thread has ended, unless cancelled.

    A child that multiprocessing forked runs no atexit hook. It does run multiprocessing's
    finalizers, and then waits for its threads.
    """

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callbacks = [callback] if _wanted.get() else []
        atexit.register(self._call)
        self._finalizer = None
        if parent_process():
            _child.find()
            self._finalizer = Finalize(None, self._finalize, exitpriority=0)

    def cancel(self) -> None:
        self._callbacks.clear()
        atexit.unregister(self._call)
        if self._finalizer:
            self._finalizer.cancel()

    def _finalize(self) -> None:
        _child.raising = sys.exc_info()[1]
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
