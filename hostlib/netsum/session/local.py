"""One rank's life in a group that lies on one host."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective
from netsum.collectives.feedback import used_up
from netsum.errors import Error
from netsum.local import Communicator
from netsum.local.library import Array
from netsum.session.backend import Stats
from netsum.session.exceptions import farewell
from netsum.session.exit_hook import ExitHook, fatal_exception
from netsum.session.work import Work, WorkQueue

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")

_KINDS = {collective: collective.name.lower() for collective in Collective}


class LocalSession:
    """The Backend of a group in shared memory. It orders the calls, and closes the communicator."""

    def __init__(self, communicator: Communicator) -> None:
        self.who, self.communicator = communicator.who, communicator
        self.all_reduce_again: Callable[[Array, str], bool] = communicator.try_all_reduce
        self._queue = WorkQueue(communicator.abort)
        self._closing = False
        self._exit_hook = ExitHook(self.close)

    @property
    def timeout(self) -> float:
        return self.communicator.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.communicator.timeout = seconds

    @property
    def failure(self) -> Error | None:
        return self.communicator.failure

    def run(
        self,
        kind: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
    ) -> None:
        """Makes any of Communicator.run's collectives, after the calls in the background."""
        if self._is_idle():
            self.communicator.run(kind, inputs, outputs, op, root)
        else:
            self.submit(lambda: None, kind, inputs, outputs, op, root).wait()

    def submit(
        self,
        result: Callable[[], T],
        kind: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
    ) -> Work[T]:
        """Checks such a collective and queues it. Its timeout starts now."""
        self.communicator.validate(kind, inputs, outputs, op, root)
        deadline = time.monotonic() + self.timeout

        def call() -> T:
            self.communicator.run(kind, inputs, outputs, op, root, deadline)
            return result()

        return self.enqueue(call)

    def call(self, call: Call) -> None:
        if self._is_idle():
            self._perform(call)
        else:
            self.start(call, lambda: None).wait()

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        kind = _KINDS[call.collective]
        self.communicator.validate(kind, call.inputs, call.outputs, call.op, call.root)
        deadline = time.monotonic() + self.timeout

        def run() -> T:
            self._perform(call, deadline)
            return result()

        return self.enqueue(run)

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        self.communicator.check_process()
        if self._closing:
            raise Error(f"{self.who}: the group is closed")
        # The short cut would overtake the queue, so it is shut until the next blocking call.
        self.communicator.hold(True)
        return self._queue.start(function)

    def abort(self, cause: BaseException) -> None:
        self.communicator.check_process()
        self.communicator.abort(cause)

    def stats(self) -> Stats:
        self.communicator.check_process()
        return Stats(seconds=self.communicator.seconds, hierarchy_bytes=self.communicator.bytes)

    def hint(self, changes: "pb.Hints") -> None:
        """No policy is there to hear it."""

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        if self._closing or self.communicator.forked:
            return
        self._check_may_block()
        self._closing = True
        self._exit_hook.cancel()
        cause = cause or fatal_exception()
        self.communicator.leave_note(farewell(self.communicator.names.number, cause))
        try:
            self._queue.close(cause)
        finally:
            self.communicator.close()
        if warn and not cause:
            self._queue.warn_of_unseen_error()

    def _is_idle(self) -> bool:
        """Whether a blocking call may run on this thread. If so, the short cut opens again."""
        self._check_may_block()
        self.communicator.hold(False)
        if busy := self._queue.busy:
            self.communicator.hold(True)
        return not busy

    def _perform(self, call: Call, deadline: float = 0.0) -> None:
        kind, run = _KINDS[call.collective], self.communicator.run
        with used_up(call.feedback) as held:
            run(kind, call.inputs, call.outputs, call.op, call.root, deadline, call.quarter, held)

    def _check_may_block(self) -> None:
        self.communicator.check_may_block(
            in_callback=threading.get_ident() == self._queue.thread_id
        )
