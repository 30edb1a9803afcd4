"""A call in progress, as torch.distributed expects it."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

from netsum.torch.calls.staging import Staging
from netsum.torch.errors import DeadlineError
from netsum.torch.interrupts import ctrl_c, signals
from netsum.torch.untraced import untraced


def _seconds(*limits: timedelta | None) -> float:
    """The first limit that is set, as a lock takes it. A limit of zero is none."""
    seconds = (limit.total_seconds() for limit in limits if limit is not None)
    return next((min(each, threading.TIMEOUT_MAX) for each in seconds if each > 0), -1)


@untraced
class Work(dist.Work):
    """A collective. Any thread ends it, once, with finish.

    limit bounds a wait that has no timeout of its own. interrupt is told of a Ctrl-C in a wait,
    or once the future has been taken.
    """

    def __init__(
        self,
        what: str,
        staging: Staging,
        *,
        outputs: list[torch.Tensor],
        limit: timedelta | None,
        interrupt: Callable[[BaseException], None],
    ) -> None:
        super().__init__()
        self.staging: Staging | None = staging
        """The memory that the call uses, until it ends."""
        self._what, self._outputs, self._limit, self._interrupt = what, outputs, limit, interrupt
        self._error: BaseException | None = None
        # Not an Event, whose own lock can stay held after a Ctrl-C.
        self._running = threading.Lock()
        self._running.acquire()
        self._lock = threading.Lock()
        self._trigger: Future[None] | None = None
        self._future: Future[list[torch.Tensor]] | None = None

    def finish(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._error, self.staging = error, None
            self._running.release()
            ctrl_c.unregister(self)
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            _fire(trigger)

    def join(self, seconds: float = -1) -> bool:
        """Waits for the call, well or badly ended, and says whether it has."""
        try:
            return self._ends_within(seconds)
        except BaseException as interruption:
            self.interrupt(interruption)
            raise

    def interrupt(self, cause: BaseException) -> None:
        """Ends the group, unless the call ends by itself in a moment."""
        ended = False
        try:
            ended = self._ends_within(ctrl_c.GRACE_SECONDS)
        finally:
            if not ended:
                self._interrupt(cause)

    def _ends_within(self, seconds: float) -> bool:
        if self.staging and self._running.acquire(timeout=seconds):
            self._running.release()
        return not self.staging

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Waits for the call, and raises its error.

        A timeout of zero is none. If one passes, this raises and the call goes on.
        """
        if not self.join(seconds := _seconds(timeout, self._limit)):
            raise DeadlineError(f"{self._what}: the wait timed out after {seconds:g} s")
        if self._error:
            # The error itself would hold its traceback, and so this work and its tensors.
            raise copy.copy(self._error)
        return True

    def get_future(self) -> Future[list[torch.Tensor]]:
        signals.protect_backward()
        with self._lock:
            if self._future is None:
                self._future = self._new_future()
            return self._future

    def _new_future(self) -> Future[list[torch.Tensor]]:
        """With its devices, a future has its waiters' streams follow those of its callbacks."""
        devices: list[Any] = list({each.device for each in self._outputs if each.is_cuda})
        future: Future[Any] = Future(devices=devices)
        if not (self.staging or self._error or devices):
            future.set_result(self._outputs)
            return future
        # C++ takes set_exception's error for a value. Only a callback that raises makes a
        # future that DDP sees as failed.
        result = future.then(lambda _: self.result())
        if self.staging:
            self._trigger = future
            ctrl_c.register(self, self._interrupt)
        elif thread := _fire(future):
            thread.join()
        return result

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        return not self.staging

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Any:
        return copy.copy(self._error)

    def synchronize(self) -> None:
        """Does nothing, since results are on their device before the call ends."""


def _fire(trigger: Future[None]) -> threading.Thread | None:
    """Runs a future's callbacks on a thread of their own.

    A callback may wait for a later call, as PowerSGD's does, so it cannot run on the thread that
    makes the calls. On the main thread, a Ctrl-C would become the future's error.
    """
    thread = threading.Thread(target=trigger.set_result, args=(None,), name="netsum-future")
    thread.daemon = False
    try:
        thread.start()
    except RuntimeError:  # The interpreter is exiting.
        trigger.set_result(None)
        return None
    return thread


@untraced
class Transfer(dist.Work):
    """A send or a receive. As on Gloo, it ends in a wait, and its timeout starts there.

    Gloo's own work takes a second wait to be for a second message. Here later calls may wait too.
    """

    def __init__(
        self,
        inner: dist.Work,
        staging: Staging,
        tensors: list[torch.Tensor],
        earlier: Iterable["Work | Transfer"],
    ) -> None:
        """Nothing is delivered before the earlier calls have ended."""
        super().__init__()
        self.staging: Staging | None = staging
        self._inner, self._tensors, self._earlier = inner, tensors, deque(earlier)
        self._waited = False
        self._error: BaseException | None = None
        self._lock = threading.RLock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._lock.acquire(timeout=(seconds := _seconds(timeout))):
            raise DeadlineError(f"a send or a receive: the wait timed out after {seconds:g} s")
        try:
            self._end(timeout or timedelta(0))
        finally:
            self._lock.release()
        if self._error:
            raise copy.copy(self._error)
        return True

    def _end(self, timeout: timedelta) -> None:
        if not self.staging:
            return
        try:
            if not self._waited:
                self._waited = True
                self._inner.wait(timeout)
            while self._earlier:
                self._earlier[0].join()
                self._earlier.popleft()
            self.staging.deliver()
        except RuntimeError as error:
            self._error = copy.copy(error)
        self.staging = None

    def join(self) -> None:
        with self._lock:
            self._end(timedelta(0))

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def is_completed(self) -> bool:
        return not self.staging

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Any:
        return copy.copy(self._error)

    def _source_rank(self) -> int:
        return self._inner._source_rank()

    def source_rank(self) -> int:
        return self._inner._source_rank()

    def synchronize(self) -> None:
        """Does nothing, since results are on their device before the call ends."""
