"""One rank's life in a group that is joined by its first call."""

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.errors import Error
from netsum.session.backend import Backend, Stats
from netsum.session.exit_hook import ExitHook, fatal_exception, without_exit_hooks
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")

_LEAST_SECONDS = 0.05


class Joiner(Protocol):
    """A way into a group, which is taken at most once."""

    def join(self, deadline: float) -> Backend:
        """Returns once every rank has joined, or raises by this time.monotonic."""

    def interrupt(self) -> None:
        """Makes the join fail on every rank, now or later. Any thread may call it."""

    def decline(self) -> None:
        """Lets the other ranks know that this one has left without joining."""

    def release(self) -> None:
        """Hears that the group is closed, whether or not it was joined."""


class DeferredSession:
    """The Backend of such a group, which holds nothing until then.

    The join runs in the background, so a call never blocks its caller, and the ranks may come to
    several groups in any order. Calls that are made meanwhile follow it one by one. Once they have
    all ended, later ones go straight to the backend that was joined.
    """

    def __init__(self, who: Identity, joiner: Joiner, timeout: float) -> None:
        self.who, self._joiner, self._timeout = who, joiner, timeout
        self._joined: Backend | None = None
        self._failure: Error | None = None
        """What has ended the group before it was joined."""
        self._hints: list[pb.Hints] = []
        self._queue = WorkQueue(self.abort)
        self._lock = threading.RLock()
        self._closing = False
        self._process = os.getpid()
        self._exit_hook = ExitHook(self.close)

    @property
    def timeout(self) -> float:
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._timeout = seconds
        if joined := self._joined:
            joined.timeout = seconds

    @property
    def failure(self) -> Error | None:
        return self._joined.failure if self._joined else self._failure

    def call(self, call: Call) -> None:
        if joined := self._direct():
            joined.call(call)
        else:
            self.start(call, lambda: None).wait()

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        if joined := self._direct():
            return joined.start(call, result)
        deadline = time.monotonic() + self._timeout

        def run() -> T:
            joined = self._joined or self._join(deadline)
            joined.timeout = max(round(deadline - time.monotonic(), 2), _LEAST_SECONDS)
            try:
                joined.call(call)
            finally:
                joined.timeout = self._timeout
            return result()

        return self._follow(run)

    def all_reduce_again(self, tensor: Array, op: str) -> bool:
        return bool((joined := self._direct()) and joined.all_reduce_again(tensor, op))

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        return joined.enqueue(function) if (joined := self._direct()) else self._follow(function)

    def abort(self, cause: BaseException) -> None:
        self._check_process()
        with self._lock:
            if self._joined:
                self._joined.abort(cause)
            elif not self._failure:
                cut_short = Error(f"{self.who}: a call was cut short by {type(cause).__name__}")
                self._failure = cause if isinstance(cause, Error) else cut_short
                self._joiner.interrupt()

    def stats(self) -> Stats:
        return self._joined.stats() if self._joined else Stats()

    def hint(self, changes: "pb.Hints") -> None:
        with self._lock:
            (self._joined.hint if self._joined else self._hints.append)(changes)

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        if self._closing or os.getpid() != self._process:
            return
        if threading.get_ident() == self._queue.thread_id:
            raise Error(f"{self.who}: a callback cannot wait for the group to close")
        self._closing, cause = True, cause or fatal_exception()
        self._exit_hook.cancel()
        try:
            self._queue.close(cause)
        finally:
            self._joiner.release()
            if self._joined:
                self._joined.close(cause, warn=warn)
            elif not self._failure:
                self._joiner.decline()
        if warn and not cause:
            self._queue.warn_of_unseen_error()

    def _direct(self) -> Backend | None:
        return None if self._queue.busy else self._joined

    def _follow(self, function: Callable[[], T]) -> Work[T]:
        self._check_process()
        if self._closing:
            raise Error(f"{self.who}: the group is closed")
        return self._queue.start(function)

    def _join(self, deadline: float) -> Backend:
        if self._failure:
            raise self._failure.with_traceback(None)
        try:
            # A hook of the backend's own would run first, and close it under the calls that wait.
            with without_exit_hooks():
                joined = self._joiner.join(deadline)
        except Error as error:
            with self._lock:
                self._failure = self._failure or error
            raise self._failure from None
        except BaseException as error:
            self.abort(error)
            raise
        with self._lock:
            self._joined = joined
            if self._failure:
                joined.abort(self._failure)
            for changes in self._hints:
                joined.hint(changes)
        return joined

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise Error(f"{self.who}: a group cannot be used after a fork: join in the child")
