"""One rank's life in a group on several hosts."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective
from netsum.collectives.feedback import used_up
from netsum.errors import Error, MismatchError
from netsum.hierarchy import moves, quarter, reductions
from netsum.hierarchy.failures import Failures
from netsum.hierarchy.hosts import Hosts
from netsum.hierarchy.mismatch import raise_mismatch
from netsum.hierarchy.stages import Stages
from netsum.hierarchy.uplink import Uplink
from netsum.hierarchy.watchdog import WATCHDOG
from netsum.local import Communicator
from netsum.session.backend import Stats
from netsum.session.exceptions import farewell
from netsum.session.exit_hook import ExitHook, fatal_exception
from netsum.session.failures import FailureReporter
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity
from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")


class HierarchicalSession:
    """The Backend of a group whose hosts enter the switch as one rank each."""

    def __init__(
        self,
        who: Identity,
        hosts: Hosts,
        local: Communicator,
        uplink: Uplink | None,
        precision: str,
        reporter: FailureReporter,
    ) -> None:
        """Takes over the communicator and the uplink. precision is that between the hosts."""
        self.who, self._hosts, self._precision = who, hosts, precision
        self._local, self._uplink, self._reporter = local, uplink, reporter
        self._failures = Failures(local, uplink)
        self._queue = WorkQueue(self._failures.abort)
        self._lock = threading.RLock()
        self._caller: int | None = None
        """The thread that holds the lock, and is in a call."""
        self._closing = self._closed = False
        self._seconds, self._bytes = 0.0, 0
        self._exit_hook = ExitHook(self.close)
        if uplink:
            WATCHDOG.add(self._failures.check)

    @property
    def timeout(self) -> float:
        return self._local.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._local.timeout = seconds

    @property
    def failure(self) -> Error | None:
        return self._local.failure

    def call(self, call: Call) -> None:
        self._check_may_block()
        if self._queue.busy:
            self.start(call, lambda: None).wait()
        else:
            self._run(call, time.monotonic() + self.timeout)

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        deadline = time.monotonic() + self.timeout

        def run() -> T:
            self._run(call, deadline)
            return result()

        return self.enqueue(run)

    def all_reduce_again(self, tensor: Array, op: str) -> bool:
        return False

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        self._local.check_process()
        if self._closing:
            raise Error(f"{self.who}: the group is closed")
        return self._queue.start(function)

    def abort(self, cause: BaseException) -> None:
        self._local.check_process()
        self._failures.abort(cause)

    def stats(self) -> Stats:
        self._local.check_process()
        network = self._uplink.session.stats() if self._uplink else Stats()
        return replace(network, seconds=self._seconds, hierarchy_bytes=self._bytes)

    def hint(self, changes: pb.Hints) -> None:
        if self._uplink:
            self._uplink.session.hint(changes)

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        if self._closing or self._local.forked:
            return
        self._check_may_block()
        self._closing, cause = True, cause or fatal_exception()
        self._exit_hook.cancel()
        self._local.leave_note(farewell(self.who.rank, cause))
        try:
            self._queue.close(cause)
        finally:
            with self._lock:
                self._closed = True
            self._leave(cause)
        if warn and not cause:
            self._queue.warn_of_unseen_error()

    def _leave(self, cause: BaseException | None) -> None:
        try:
            WATCHDOG.remove(self._failures.check)
            self._failures.check()
            self._local.close()
        finally:
            failure = self._reporter.on_leaving(cause, self.failure, self._failures.interrupted)
            if self._uplink:
                self._uplink.close(cause, failure, self.timeout)
            # The leader reports what the whole host has met, but may have left before this.
            elif failure and not failure.HasField("blamed"):
                self._reporter.send(failure)

    def _check_may_block(self) -> None:
        waits_for_itself = threading.get_ident() in (self._caller, self._queue.thread_id)
        self._local.check_may_block(in_callback=waits_for_itself)

    def _run(self, call: Call, deadline: float) -> None:
        with self._lock:
            if self._closed:
                raise Error(f"{self.who}: the group is closed")
            stages = Stages(self._hosts, self._local, self._uplink, deadline)
            began = time.monotonic()
            try:
                self._caller = threading.get_ident()
                self._perform(stages, call)
            except MismatchError as error:
                raise MismatchError(f"{self.who}: {error}") from None
            except Error as error:
                raise self._failures.spread(error) from None
            except BaseException as error:
                self.abort(error)
                raise
            finally:
                self._caller, self._failures.under_way = None, False
                self._seconds += time.monotonic() - began
                stages.drain()

    def _perform(self, stages: Stages, call: Call) -> None:
        try:
            stages.open(call)
            self._failures.under_way = True
            if call.collective == Collective.BROADCAST:
                moves.broadcast(stages, call)
            elif call.collective == Collective.ALL_GATHER:
                moves.all_gather(stages, call)
            elif call.quarter:
                quarter.reduce(stages, call)
            else:
                with used_up(call.feedback) as held:
                    reductions.reduce(stages, replace(call, feedback=held), self._precision)
            stages.close()
        except MismatchError:
            raise_mismatch(stages, call)
        self._bytes += sum(tensor.nbytes for tensor in call.inputs)
