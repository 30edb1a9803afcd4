"""The order of one rank's calls, whichever threads make them."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from netsum.collectives.stream import Steps
from netsum.engines.interface import SumAtOnce
from netsum.errors import Error
from netsum.session.runner import Finish, Runner
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity

T = TypeVar("T")


class Sequencer:
    """Gives the runner one call at a time: on the caller's thread, or else on the work queue's."""

    def __init__(self, who: Identity, runner: Runner, sum_at_once: SumAtOnce | None) -> None:
        self.queue = WorkQueue(runner.abort)
        self.lock = threading.RLock()
        """Held by whoever is using the runner."""
        self.closing = False
        """No more calls may be queued."""
        self.closed = False
        """No more calls may run. It is set under the lock."""
        self._who, self._runner, self._at_once = who, runner, sum_at_once
        self._caller: int | None = None
        self._process = os.getpid()

    @property
    def forked(self) -> bool:
        """Whether this is a child of the process that joined."""
        return os.getpid() != self._process

    def call(self, steps: Steps) -> None:
        """Runs the steps on this thread, unless earlier calls are still in the background."""
        self.check_may_block()
        if self.queue.busy:
            self.start(steps, lambda: None).wait()
        else:
            self._run(steps, time.monotonic() + self._runner.timeout)

    def sum_small(self, small: Any, values: Any, finish: Finish) -> bool:
        """A short cut for call. If anything is out of the ordinary, it does nothing and says so."""
        thread, queue = threading.get_ident(), self.queue
        if self._caller or queue.busy or thread == queue.thread_id:
            return False
        if not self._at_once or os.getpid() != self._process:
            return False
        with self.lock:
            if self.closing or self._runner.failure:
                return False
            self._caller = thread
            try:
                self._runner.sum_small(self._at_once, small, values, finish)
            finally:
                self._caller = None
        return True

    def start(self, steps: Steps, result: Callable[[], T]) -> Work[T]:
        """Queues the steps. Their timeout starts now."""
        deadline = time.monotonic() + self._runner.timeout

        def call() -> T:
            self._run(steps, deadline)
            return result()

        return self.enqueue(call)

    def enqueue(self, call: Callable[[], T]) -> Work[T]:
        """Queues a function, in order with the collectives."""
        self.check_process()
        if self.closing:
            raise Error(f"{self._who}: the group is closed")
        return self.queue.start(call)

    def check_process(self) -> None:
        """Raises Error in a forked child."""
        if self.forked:
            raise Error(f"{self._who}: a group cannot be used after a fork: join in the child")

    def check_may_block(self) -> None:
        """Raises Error if this thread would be waiting for itself."""
        self.check_process()
        if threading.get_ident() in (self._caller, self.queue.thread_id):
            raise Error(
                f"{self._who}: a signal handler or a callback cannot wait for the group while it "
                "is in a call: use async_op=True, or set a flag for the training loop"
            )

    def _run(self, steps: Steps, deadline: float) -> None:
        with self.lock:
            if self.closed:
                raise Error(f"{self._who}: the group is closed")
            self._caller = threading.get_ident()
            try:
                self._runner.run(steps, deadline)
            finally:
                self._caller = None
