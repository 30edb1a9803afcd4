"""One rank's life in a group: its ways to the switch, and the order of its calls."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from netsum.collectives.stream import Steps
from netsum.control.lease import Lease
from netsum.engines.hierarchy.aggregator import Aggregator
from netsum.engines.hierarchy.bootstrap import Listener, connect_to_leader
from netsum.engines.hierarchy.engine import HybridEngine, SharedEngine
from netsum.engines.hierarchy.hosts import Hosts, arrange, this_host
from netsum.engines.interface import Engine
from netsum.engines.native import NativeEngine
from netsum.errors import Error
from netsum.session.endpoint import Endpoint
from netsum.session.exit_hook import ExitHook
from netsum.session.runner import Finish, Runner
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")


def _fatal_ctrl_c() -> KeyboardInterrupt | None:
    """The one that a script is exiting by, if any. At a prompt, the last error ended nothing."""
    last = getattr(sys, "last_value", None)
    exiting = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
    return last if exiting and isinstance(last, KeyboardInterrupt) else None


class Session:
    def __init__(
        self,
        who: Identity,
        lease: Lease,
        engine: str,
        timeout: float,
        hierarchy: str,
        window: int | None = None,
    ) -> None:
        """Joins. The lease is closed if that fails."""
        self.who, self._window = who, window
        self.shared: SharedEngine | None = None
        self._endpoints: list[Endpoint] = []
        self._joined = False
        with contextlib.closing(Listener()) as listener, contextlib.ExitStack() as undo:

            def place(ip: str) -> pb.Place:
                return pb.Place(host=this_host(ip), socket_name=listener.name, hierarchy=hierarchy)

            own = self._keep(Endpoint(who, lease, engine, timeout, place, window), undo)
            if hosts := arrange(who, own.places):
                self.shared = self._share(hosts, listener, engine, undo)
            chosen: Engine | None = own.engine or self.shared
            assert chosen
            self.engine = (
                HybridEngine(own.engine, self.shared) if own.engine and self.shared else chosen
            )
            undo.pop_all()
        self._at_once = own.engine.sum_at_once if isinstance(own.engine, NativeEngine) else None
        self.runner = Runner(self.engine, who, timeout, [each.lease for each in self._endpoints])
        self._turn = threading.RLock()
        self._caller: int | None = None
        self._background = WorkQueue(self.runner.abort)
        self._closed = self._left = False
        self._process = os.getpid()
        self._joined = True
        self._exit_hook = ExitHook(self.close)

    def _keep(self, endpoint: Endpoint, undo: contextlib.ExitStack) -> Endpoint:
        undo.callback(endpoint.close)
        self._endpoints.append(endpoint)
        if endpoint.engine:
            endpoint.lease.keep(lambda: self._report(endpoint), endpoint.engine)
        return endpoint

    def _share(
        self, hosts: Hosts, listener: Listener, engine: str, undo: contextlib.ExitStack
    ) -> SharedEngine:
        """The leaders form a group of their own, in which each host is a rank."""
        who, own, leader = self.who, self._endpoints[0], hosts.local[0]
        if who.rank != leader:
            memory, channel = connect_to_leader(
                who, leader, own.places[leader].socket_name, own.deadline
            )
            return SharedEngine(who.rank, hosts, memory, channel, None)
        host = replace(
            who,
            group=f"{who.group}/hosts",
            rank=hosts.index,
            world_size=len(hosts.ranks),
            stands_for=who.world_size,
        )
        lease = Lease(own.lease.address, host, own.lease.hints())
        endpoint = self._keep(
            Endpoint(host, lease, engine, own.seconds_left, None, self._window), undo
        )
        assert endpoint.engine
        memory, channels, channel = listener.accept_all(who, hosts.local, own.deadline)
        return SharedEngine(
            who.rank, hosts, memory, channel, Aggregator(endpoint.engine, hosts, memory, channels)
        )

    def update_hints(self, changes: pb.Hints) -> None:
        for endpoint in self._endpoints:
            endpoint.lease.update_hints(changes)

    def call(self, steps: Steps) -> None:
        """Runs the steps on this thread, unless earlier calls are still in the background."""
        self._check_may_block()
        if self._background.busy:
            self.start(steps, lambda: None).wait()
        else:
            self._run(steps, time.monotonic() + self.runner.timeout)

    def sum_small(self, small: Any, values: Any, finish: Finish) -> bool:
        """A short cut for call. If anything is out of the ordinary, it does nothing and says so."""
        thread, background = threading.get_ident(), self._background
        if self._caller or background.busy or thread == background.thread_id:
            return False
        if not self._at_once or os.getpid() != self._process:
            return False
        with self._turn:
            if self._closed or self.runner.failure:
                return False
            self._caller = thread
            try:
                self.runner.sum_small(self._at_once, small, values, finish)
            finally:
                self._caller = None
        return True

    def start(self, steps: Steps, result: Callable[[], T]) -> Work[T]:
        deadline = time.monotonic() + self.runner.timeout

        def call() -> T:
            self._run(steps, deadline)
            return result()

        return self.enqueue(call)

    def enqueue(self, call: Callable[[], T]) -> Work[T]:
        self.check_process()
        if self._closed:
            raise Error(f"{self.who}: the group is closed")
        return self._background.start(call)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise Error(f"{self.who}: a group cannot be used after a fork: join in the child")

    def _check_may_block(self) -> None:
        self.check_process()
        if threading.get_ident() in (self._caller, self._background.thread_id):
            raise Error(
                f"{self.who}: a signal handler or a callback cannot wait for the group while it is "
                "in a call: use async_op=True, or set a flag for the training loop"
            )

    def _run(self, steps: Steps, deadline: float) -> None:
        with self._turn:
            if self._left:
                raise Error(f"{self.who}: the group is closed")
            self._caller = threading.get_ident()
            try:
                self.runner.run(steps, deadline)
            finally:
                self._caller = None

    def close(self, cause: BaseException | None = None) -> None:
        """Finishes the calls in the background, unless there is a cause, and leaves."""
        if self._closed or os.getpid() != self._process:
            return
        self._check_may_block()
        self._closed = True
        self._exit_hook.cancel()
        cause = cause or _fatal_ctrl_c()
        try:
            if cause and (self._background.busy or not isinstance(cause, Exception | SystemExit)):
                self.runner.abort(cause)
            self._background.finish()
            self._settle()
        except BaseException as error:
            self.runner.abort(error)
            raise
        finally:
            failed, who = self.runner.failure, self.who
            detail = str(failed).removeprefix(f"{who}: ")
            failure = pb.Failure(group=who.group, rank=who.rank, detail=detail) if failed else None
            with self._turn:
                self._left = True
                self.engine.close()
            # Each is closed even if Ctrl-C comes while the controller hears of another.
            with contextlib.ExitStack() as closing:
                for endpoint in self._endpoints[::-1]:
                    closing.callback(endpoint.close, self._report(endpoint), failure)
        if not cause:
            self._background.warn_of_unseen_error()

    def _settle(self) -> None:
        """A peer may still need a result that only this rank holds, even if a later call failed."""
        self.engine.stop(wire.State.LEAVING)
        with self._turn:
            self.runner.settle()

    def _report(self, endpoint: Endpoint) -> pb.Report:
        if not (self._joined and endpoint.engine):
            return pb.Report()
        (counters, health), runner = endpoint.engine.inspect(), self.runner
        # The leaders' group numbers hosts, not ranks.
        waited_for = dict(runner.waited_for) if endpoint is self._endpoints[0] else {}
        busy = runner.busy_seconds
        elapsed = time.monotonic() - runner.first_call if runner.first_call else 0
        return pb.Report(
            retransmits=counters.retransmits,
            busy_seconds=busy,
            comm_ratio=endpoint.comm_ratio.ratio(busy, elapsed),
            waited_for=waited_for,
            evicted_by=counters.evicted_by,
            corrupt=health.bad_sums,
            corrupt_seqs=health.bad_seqs,
        )
