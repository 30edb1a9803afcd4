"""Calls in the background, which end one after another."""

import contextlib
import queue
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, Generic, TypeVar

from netsum.errors import Error

T = TypeVar("T")

_IDLE_SECONDS = 1.0


class Work(Generic[T]):
    """A call in the background. Its tensors belong to it until it is done."""

    def __init__(self, background: "WorkQueue") -> None:
        self._future: futures.Future[T] = futures.Future()
        self._background = background

    def done(self) -> bool:
        return self._future.done()

    def when_done(self, callback: Callable[["Work[T]"], object]) -> None:
        """Calls back on the thread that ends the call, or at once if it has ended."""
        # A future keeps its callbacks, so one that held this Work would be a cycle with the result.
        pending = [partial(callback, self)]
        self._future.add_done_callback(lambda _: pending.pop()())

    def join(self, timeout: float | None = None) -> bool:
        """Waits, and says whether the call has ended. It raises none of the call's errors.

        Ctrl-C ends the wait, and the call goes on.
        """
        seconds = None if timeout is None else min(float(timeout), threading.TIMEOUT_MAX)
        if not self.done() and threading.get_ident() == self._background.thread_id:
            raise Error("a callback cannot wait for a later call: use when_done on that call")
        with contextlib.suppress(futures.TimeoutError):
            self._future.exception(seconds)
        return self.done()

    def wait(self, timeout: float | None = None) -> T:
        """Returns what the call would have, or raises its error.

        If timeout seconds pass first, it raises TimeoutError and the call goes on. Ctrl-C ends the
        call, and the group with it.
        """
        seconds = None if timeout is None else min(float(timeout), threading.TIMEOUT_MAX)
        if not self.done() and threading.get_ident() == self._background.thread_id:
            raise Error("a callback cannot wait for a later call: use when_done on that call")
        try:
            error = self._future.exception(seconds)
        except futures.TimeoutError:
            raise TimeoutError(f"the call is still running after {seconds:g} s") from None
        except BaseException as interruption:
            self._background.abort(interruption)
            raise
        if error and error is self._background.unseen:
            self._background.unseen = None
        return self._future.result()


class WorkQueue:
    """A queue of calls, and the thread that runs them in order.

    The thread is a daemon, since an executor refuses work once the main thread has ended. It ends
    when it has been idle for a while, so a group at rest costs none.
    """

    def __init__(self, abort: Callable[[BaseException], None]) -> None:
        self.abort = abort
        self.unseen: BaseException | None = None
        """An error that no wait has raised yet."""
        self.thread_id: int | None = None
        self._queue: queue.SimpleQueue[tuple[Work[Any], Callable[[], Any]] | None]
        self._queue = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()
        self._latest: weakref.ref[Work[Any]] | None = None
        """Weak, as a Work holds its result. The queue keeps it alive until it is done."""

    @property
    def busy(self) -> bool:
        latest = self._latest() if self._latest else None
        return latest is not None and not latest.done()

    def start(self, call: Callable[[], T]) -> Work[T]:
        work: Work[T] = Work(self)
        with self._lock:
            self._latest = weakref.ref(work)
            if self._thread or self._start_thread():
                self._queue.put((work, call))
            else:
                self._perform(work, call)
        return work

    def finish(self) -> None:
        with self._lock:
            if not ((thread := self._thread) and thread.is_alive()):
                return
            self._queue.put(None)
        thread.join()

    def close(self, cause: BaseException | None) -> None:
        """Finishes the calls. A cause aborts them instead, and Ctrl-C aborts even an idle group."""
        try:
            if cause and (self.busy or not isinstance(cause, Exception | SystemExit)):
                self.abort(cause)
            self.finish()
        except BaseException as error:
            self.abort(error)
            raise

    def warn_of_unseen_error(self) -> None:
        if self.unseen:
            warnings.warn(f"a call failed and was never waited for: {self.unseen}", stacklevel=4)

    def _start_thread(self) -> bool:
        """Python starts none once it is exiting, though an exit handler may still make calls."""
        self._thread = threading.Thread(target=self._serve, name="netsum-calls", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._thread = None
        return bool(self._thread)

    def _serve(self) -> None:
        self.thread_id = threading.get_ident()
        while task := self._next_task():
            self._perform(*task)
            del task  # lets go of the tensors

    def _next_task(self) -> tuple[Work[Any], Callable[[], Any]] | None:
        with contextlib.suppress(queue.Empty):
            if task := self._queue.get(timeout=_IDLE_SECONDS):
                return task
        with self._lock:
            if not self._queue.empty() and (task := self._queue.get()):
                return task
            self._thread = self.thread_id = None
        return None

    def _perform(self, work: Work[T], call: Callable[[], T]) -> None:
        try:
            result = call()
        except BaseException as error:
            _release_frames(error)
            self.unseen = self.unseen or error
            work._future.set_exception(error)
        else:
            work._future.set_result(result)
        del work, call  # A traceback may keep this frame.


def _release_frames(error: BaseException) -> None:
    """A traceback's frames hold the call's tensors. netsum's own errors say all without one."""
    if isinstance(error, Error):
        error.__traceback__ = error.__context__ = None
    else:
        traceback.clear_frames(error.__traceback__)
