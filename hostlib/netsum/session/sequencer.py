"""The order of one rank's calls, whichever threads make them."""

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from netsum.codec.dtypes import Array
from netsum.codec.runs import address
from netsum.collectives.calls import Call
from netsum.collectives.queue import CallQueue, Ticket
from netsum.engines.interface import Engine
from netsum.errors import Error, MismatchError
from netsum.native import lib
from netsum.session.runner import Runner
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity

T = TypeVar("T")


class Sequencer:
    """Posts each call as it is made. The caller's thread waits for it, or else the work queue's."""

    def __init__(self, who: Identity, runner: Runner, calls: CallQueue, engine: Engine) -> None:
        self.queue = WorkQueue(runner.abort)
        self.lock = threading.RLock()
        """Held by whoever is using the runner."""
        self.closing = False
        """No more calls may be posted."""
        self._posting = threading.RLock()
        """Keeps the calls and their Works in one order."""
        self._who, self._runner, self._calls, self._engine = who, runner, calls, engine
        self._caller: int | None = None
        self._process = os.getpid()

    @property
    def forked(self) -> bool:
        """Whether this is a child of the process that joined."""
        return os.getpid() != self._process

    def call(self, call: Call) -> None:
        """Waits on this thread, unless earlier calls are still in the background."""
        self.check_may_block()
        if self._runner.failure and not (self.queue.busy or self.closing):
            raise self._runner.failure.with_traceback(None)
        if self.queue.busy or not self._call_here(lambda: self._calls.ticket(call, blocking=True)):
            self.start(call, lambda: None, blocking=True).wait()

    def all_reduce_again(self, tensor: Array, op: str) -> bool:
        """A short cut for call. If anything is out of the ordinary, it does nothing and says so."""
        ticket, queue = self._calls.repeats.get((tensor.dtype, tensor.size, op)), self.queue
        if not (ticket and tensor.flags.carray) or self._caller or queue.busy:
            return False
        if threading.get_ident() == queue.thread_id or os.getpid() != self._process:
            return False

        def point() -> Ticket:
            part = ticket.last
            part.input.data = part.output.data = data = address(tensor)
            ticket.held.append(data)
            return ticket

        return self._call_here(point)

    def start(self, call: Call, result: Callable[[], T], blocking: bool = False) -> Work[T]:
        """Posts the call. Its timeout starts now."""

        def finish() -> T:
            with self.lock:
                self._runner.finish(ticket)
            return result()

        self.check_process()
        with self._posting:
            self._check_open()
            ticket = self._calls.ticket(call, blocking)
            try:
                self._post(ticket)
                work = self.queue.start(finish)
                self._engine.start()
            except BaseException as error:
                # The call must not go on with no Work to wait for it.
                self._runner.abort(error)
                raise
            return work

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        """Queues a function behind a fence, which later calls wait at."""

        def alone() -> T:
            try:
                with self.lock:
                    pass  # Another thread's call may be ending.
                return function()
            finally:
                lib.ns_queue_release(self._calls.c)
                self._engine.start()

        self.check_process()
        with self._posting:
            self._check_open()
            try:
                work = self.queue.start(alone)
                lib.ns_queue_fence(self._calls.c)
            except BaseException as error:
                # A release with no fence would let later calls pass the next one.
                self._runner.abort(error)
                raise
            return work

    def stop_posting(self) -> None:
        with self._posting:
            self.closing = True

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

    def _check_open(self) -> None:
        if self.closing:
            raise Error(f"{self._who}: the group is closed")

    def _post(self, ticket: Ticket) -> None:
        ticket.deadline = time.monotonic() + self._runner.timeout
        self._calls.post(ticket)

    def _call_here(self, make_ticket: Callable[[], Ticket]) -> bool:
        """Does nothing, and says so, if another thread has just started a call or closed."""
        with self.lock:
            self._caller = threading.get_ident()
            try:
                with self._posting:
                    if self.closing or self.queue.busy or self._runner.failure:
                        return False
                    self._post(ticket := make_ticket())
                self._runner.finish(ticket)
            except MismatchError:
                raise
            except BaseException as error:
                self._runner.abort(error)
                raise
            finally:
                self._caller = None
        return True
