"""A collective in progress, as torch.distributed expects it."""

import contextlib
import copy
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from netsum.session import work as host
from netsum.torch.calls import callbacks
from netsum.torch.calls.lifetime import kept_for_cpp
from netsum.torch.calls.staging import Staging
from netsum.torch.errors import DeadlineError
from netsum.torch.interrupts import ctrl_c, signals
from netsum.torch.untraced import untraced


class Collective(NamedTuple):
    """One call of a process group, apart from who performs it."""

    name: str
    staging: Staging
    outputs: list[Tensor]
    options: Any
    """PyTorch's. Their timeout bounds a wait that has none of its own."""


class Owner(Protocol):
    """What a call needs of its group."""

    who: str

    def abort(self, cause: BaseException) -> None: ...

    def translated(self, error: BaseException) -> BaseException: ...

    def release(self) -> None: ...


def seconds_of(*limits: timedelta | None) -> float | None:
    """The first limit that is set. A limit of zero is none."""
    for limit in limits:
        if limit and (seconds := limit.total_seconds()) > 0:
            return min(seconds, threading.TIMEOUT_MAX)
    return None


@kept_for_cpp
@untraced
class Pending(dist.Work):
    """A call that may be in progress, with the memory that it uses and then its error."""

    def __init__(self, staging: Staging, outputs: list[Tensor]) -> None:
        super().__init__()
        self.staging: Staging | None = staging
        """It is None once the call is known to have ended."""
        self._outputs = outputs
        self._error: BaseException | None = None

    def join(self, timeout: timedelta | None = None) -> None:
        """Returns once the call has ended, well or badly. Raises DeadlineError if it goes on."""
        raise NotImplementedError

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Calls back as the call ends, whether or not anyone waits, or at once if it has ended."""
        raise NotImplementedError

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Waits for the call, and raises its error.

        A timeout of zero is none. If one passes, this raises and the call goes on.
        """
        self.join(timeout)
        if self._error:
            # The error itself would hold its traceback, and so this work and its tensors.
            raise copy.copy(self._error)
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Any:
        return copy.copy(self._error) if self.is_completed() else None

    def synchronize(self) -> None:
        """Does nothing, since results are on their device before the call ends."""


@untraced
class Work(Pending):
    """A collective: a view of its steps in the group's queue, which end in their order.

    Nothing runs when they end, unless the future has been taken. Whoever asks finds out.
    """

    def __init__(self, call: Collective, steps: Sequence[host.Work[Any]], owner: Owner) -> None:
        super().__init__(call.staging, call.outputs)
        self._name, self._options = call.name, call.options
        self._steps, self._owner = steps, owner
        self._future: Future[list[Tensor]] | None = None
        self._lock = threading.RLock()

    def join(self, timeout: timedelta | None = None) -> None:
        if not (steps := self._steps):
            return
        seconds = seconds_of(timeout, getattr(self._options, "timeout", None))
        try:
            ended = steps[-1].join(seconds)
        except BaseException as interruption:
            self.interrupt(interruption)
            raise
        if not ended:
            what = f"{self._owner.who}, {self._name}"
            raise DeadlineError(f"{what}: the wait timed out after {seconds:g} s")
        self._end(steps)

    def interrupt(self, cause: BaseException) -> None:
        """Ends the group, unless the call ends by itself in a moment."""
        steps, ended = self._steps, False
        try:
            ended = not steps or steps[-1].join(ctrl_c.GRACE_SECONDS)
        finally:
            if not ended:
                self._owner.abort(cause)

    def when_ended(self, callback: Callable[[], object]) -> None:
        if steps := self._steps:
            steps[-1].when_done(lambda _: callback())
        else:
            callback()

    def has_ended(self) -> bool:
        return not (steps := self._steps) or steps[-1].done()

    def is_completed(self) -> bool:
        if (steps := self._steps) and steps[-1].done():
            self._end(steps)
        return not self._steps

    def get_future(self) -> Future[list[Tensor]]:
        signals.protect_backward()
        with self._lock:
            if self._future is None:
                self._future = self._new_future()
            return self._future

    def _end(self, steps: Sequence[host.Work[Any]]) -> None:
        """Several threads may do this at once, and all find the same."""
        for step in steps:
            if error := _failure_of(step):
                self._error = self._owner.translated(error)
                break
        self._steps, self.staging = (), None
        self._owner.release()

    def _new_future(self) -> Future[list[Tensor]]:
        """With its devices, a future has its waiters' streams follow those of its callbacks."""
        devices: list[Any] = list({each.device for each in self._outputs if each.is_cuda})
        trigger: Future[Any] = Future(devices=devices)
        steps, ended = self._steps, self.is_completed()
        if ended and not (self._error or devices):
            trigger.set_result(self._outputs)
            return trigger
        # C++ takes set_exception's error for a value. Only a callback that raises makes a
        # future that DDP sees as failed.
        future = trigger.then(lambda _: self.result())
        if ended:
            self._fire(trigger)
            with contextlib.suppress(RuntimeError):
                future.wait()
        else:
            ctrl_c.register(self, self._owner.abort)
            steps[-1].when_done(lambda _: self._fire(trigger))
        return future

    def _fire(self, trigger: Future[None]) -> None:
        ctrl_c.unregister(self)
        callbacks.start(partial(trigger.set_result, None))


def _failure_of(step: host.Work[Any]) -> BaseException | None:
    """What a step that has ended raises, without its traceback, whose frames hold tensors."""
    try:
        step.wait()
    except Exception as error:
        error.__context__ = None
        return error.with_traceback(None)
    return None
