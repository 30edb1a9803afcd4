"""One rank's life in a group: its socket, engine and lease, and the order of its calls."""

import atexit
import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from netsum.duty import Duty
from netsum.engine import Config, Engine
from netsum.errors import Error, PathError
from netsum.lease import Lease
from netsum.native_engine import NativeEngine
from netsum.path import open_path
from netsum.runner import SLICE_SECONDS, Runner
from netsum.settings import Identity
from netsum.stream import Steps
from netsum.work import Background, Work
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")
_LEAST_WAIT = 0.05
_SWITCH_GONE_SECONDS = 5.0


def _engine_type(name: str) -> tuple[Callable[[Config, socket.socket], Engine], int]:
    """The engine, and the largest window that it keeps up with."""
    if name == "native":
        return NativeEngine, sys.maxsize
    from netsum.scapy.engine import ScapyEngine
    from netsum.scapy.worker import MAX_WINDOW

    return ScapyEngine, MAX_WINDOW


class Session:
    def __init__(self, who: Identity, lease: Lease, engine: str, timeout: float) -> None:
        """Joins. The lease is closed if that fails."""
        self.who, self.lease, self.timeout = who, lease, timeout
        with contextlib.ExitStack() as undo:
            undo.callback(lease.close)
            # Scapy takes a second to load, and the peers listen for heartbeats once all have come.
            engine_type, most = _engine_type(engine)
            deadline = time.monotonic() + timeout
            path = lease.get_path(timeout)
            self._socket = undo.enter_context(self._open(path))
            buffer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
            window = min(most, wire.window_for(buffer, path.words))
            m = lease.join(
                self._socket, path, window, max(deadline - time.monotonic(), _LEAST_WAIT)
            )
            config = Config(
                path.words,
                who.world_size,
                who.rank,
                m.group,
                m.epoch,
                m.first_seq,
                m.ring,
                m.window,
            )
            self.engine = engine_type(config, self._socket)
            undo.pop_all()
        self.runner = Runner(self.engine, who, timeout)
        self._turn = threading.RLock()
        self._caller: int | None = None
        self._background = Background(self.runner.abort)
        self._duty = Duty()
        self._closed = False
        self._process = os.getpid()
        lease.keep(self._report, self.engine.set_window)
        atexit.register(self.close)

    def _open(self, path: pb.Path) -> socket.socket:
        host = path.host or self.lease.address.rpartition(":")[0]
        try:
            return open_path(host, path.udp_port, path.words, self.timeout)
        except PathError as error:
            raise PathError(f"{self.who}: {error}") from None

    def call(self, steps: Steps, result: Callable[[], T]) -> T:
        """Runs the steps on this thread, unless earlier calls are still in the background."""
        self._check_may_block()
        if self._background.busy:
            return self.start(steps, result).wait()
        return self._run(steps, result, time.monotonic() + self.timeout)

    def start(self, steps: Steps, result: Callable[[], T]) -> Work[T]:
        self.check_process()
        if self._closed:
            raise Error(f"{self.who}: the group is closed")
        deadline = time.monotonic() + self.timeout
        return self._background.start(lambda: self._run(steps, result, deadline))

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

    def _run(self, steps: Steps, result: Callable[[], T], deadline: float) -> T:
        with self._turn:
            if self._socket.fileno() < 0:
                raise Error(f"{self.who}: the group is closed")
            self._caller = threading.get_ident()
            try:
                self.runner.run(steps, deadline)
            finally:
                self._caller = None
        return result()

    def close(self, cause: BaseException | None = None) -> None:
        """Finishes the calls in the background, unless there is a cause, and leaves."""
        if self._closed or os.getpid() != self._process:
            return
        self._check_may_block()
        self._closed = True
        atexit.unregister(self.close)
        try:
            if cause and (self._background.busy or not isinstance(cause, Exception | SystemExit)):
                self.runner.abort(cause)
            self._background.finish()
            self._settle()
        except BaseException as error:
            self.runner.abort(error)
            raise
        finally:
            with self._turn:
                self.engine.close()
                self._socket.close()
            self.lease.close(self._report(), str(self.runner.failure or ""))
        if not cause:
            self._background.warn_of_unseen_error()

    def _settle(self) -> None:
        """A peer may still need a result that only this rank holds."""
        self.engine.stop(wire.State.LEAVING)
        deadline = time.monotonic() + self.timeout
        with self._turn:
            while not self.runner.failure and not self.engine.settle(SLICE_SECONDS):
                silent = self.engine.inspect()[1].switch_silence > _SWITCH_GONE_SECONDS
                if silent or time.monotonic() >= deadline:
                    return

    def _report(self) -> pb.Report:
        counters, runner = self.engine.inspect()[0], self.runner
        busy = runner.busy_seconds
        elapsed = time.monotonic() - runner.first_call if runner.first_call else 0
        return pb.Report(
            chunks=counters.chunks,
            switch_chunks=counters.switch_chunks,
            reducer_chunks=counters.reducer_chunks,
            retransmits=counters.retransmits,
            bytes_sent=counters.bytes_sent,
            bytes_received=counters.bytes_received,
            busy_seconds=busy,
            elapsed_seconds=elapsed,
            comm_ratio=self._duty.ratio(busy, elapsed),
            waited_for={rank: micros / 1e6 for rank, micros in dict(runner.waited_for).items()},
            evicted_by=counters.evicted_by,
        )
