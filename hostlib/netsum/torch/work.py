"""A call in progress, as torch.distributed expects it."""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

from netsum.torch import ctrl_c
from netsum.torch.errors import DeadlineError


class Work(dist.Work):
    """Any thread ends it, once, with finish.

    limit bounds a wait that has no timeout of its own. interrupt is told of a Ctrl-C in a wait,
    or once the future has been taken.
    """

    def __init__(
        self,
        what: str,
        outputs: list[torch.Tensor],
        limit: timedelta | None = None,
        interrupt: Callable[[BaseException], None] = lambda _: None,
    ) -> None:
        super().__init__()
        self._what, self._outputs, self._limit, self.interrupt = what, outputs, limit, interrupt
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._trigger: Future[None] | None = None
        self._future: Future[list[torch.Tensor]] | None = None

    def finish(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._error = error
            self._done.set()
            ctrl_c.forget(self)
            trigger, self._trigger = self._trigger, None
        if trigger is None:
            return
        # A future's callback may wait for a later call, as PowerSGD's does, so it cannot run on
        # the thread that makes the calls.
        thread = threading.Thread(target=trigger.set_result, args=(None,), name="netsum-future")
        thread.daemon = False
        try:
            thread.start()
        except RuntimeError:  # The interpreter is exiting.
            trigger.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout of zero is none. If one passes, this raises and the call goes on."""
        limits = (limit.total_seconds() for limit in (timeout, self._limit) if limit is not None)
        seconds = next((min(each, threading.TIMEOUT_MAX) for each in limits if each > 0), None)
        try:
            done = self._done.wait(seconds)
        except BaseException as interruption:
            self.interrupt(interruption)
            raise
        if not done:
            raise DeadlineError(f"{self._what}: the wait timed out after {seconds:g} s")
        if self._error:
            raise self._error
        return True

    def get_future(self) -> Future[list[torch.Tensor]]:
        with self._lock:
            if self._future is None:
                trigger: Future[None] = Future()
                # C++ takes set_exception's error for a value. Only a callback that raises makes a
                # future that DDP sees as failed.
                self._future = trigger.then(lambda _: self.result())
                if self._done.is_set():
                    trigger.set_result(None)
                else:
                    self._trigger = trigger
                    ctrl_c.watch(self, self.interrupt)
            return self._future

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        return self._done.is_set()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Any:
        return self._error

    def synchronize(self) -> None:
        """Results are on their device before the call ends."""
