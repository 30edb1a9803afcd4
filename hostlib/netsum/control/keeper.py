"""Renews all of a process's leases through one stream. An idle lease adds nothing to it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import grpc

from netsum.control.contact import explain, has_trailer
from netsum.engines.interface import Engine
from netsum.engines.pools import Pool
from netsum.engines.progress import PROGRESS
from netsum_protocol.launches import REVOKED_TRAILER
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

REPLY_SECONDS = 2.0
_RENEWALS_A_LEASE = 5
_LONGEST_PERIOD = 1.0
_BUSY_PERIOD = 0.5
"""While a group sends through a pool, whose shares follow its reports."""
_IDLE_PERIODS = 2
"""With nothing to report, a request is sent only this often."""
_GATHER_SECONDS = 0.2
"""The least time between requests, so that groups made in a row share them."""


class Renewable(Protocol):
    """What the keeper needs of a lease."""

    lost: bool

    def hints(self) -> pb.Hints: ...

    def follow(self, offered: pb.Pool) -> Pool | None:
        """Takes up a pool, and returns it if it is news."""

    def regain(self) -> pb.Membership | None:
        """Asks for the lease again."""

    def revoke(self) -> None:
        """Hears that its token has been revoked."""


@dataclass(eq=False)
class _Kept:
    lease: Renewable
    report: Callable[[], pb.Report]
    engine: Engine


@dataclass
class _Stream:
    """What the thread that writes a stream and the one that reads it share."""

    told: dict[str, tuple[pb.Hints, pb.Report]] = field(default_factory=dict)
    """What it last said of each lease that it keeps."""
    lost: list[str] = field(default_factory=list)
    """The leases to regain, the next first."""
    ended: dict[str, int] = field(default_factory=dict)
    """By lease, the bitmap of the peers that have ended, where any has."""
    asked_at: float = -math.inf
    answered: threading.Event = field(default_factory=threading.Event)
    wanted: threading.Event = field(default_factory=threading.Event)
    """Set to have the next request sent early."""
    over: bool = False


class Keeper:
    """The stream of renewals, which is opened with the first lease, and again whenever it breaks.

    While the controller answers, idle groups need no heartbeats to show it that they live.
    """

    def __init__(self, stub: ControllerStub, address: str, tls: bool) -> None:
        self._stub, self._address, self._tls = stub, address, tls
        self._kept: dict[str, _Kept] = {}
        self._stream = _Stream()
        self._lease_seconds = math.inf
        self._started = threading.Lock()
        self._closing = threading.Event()
        self.trouble = ""
        """Why the last renewal failed, if it did."""
        self.breaks = 0
        """How often the stream has broken."""

    @property
    def _period(self) -> float:
        return min(self._lease_seconds / _RENEWALS_A_LEASE, _LONGEST_PERIOD)

    def add(
        self,
        granted: pb.Membership,
        lease: Renewable,
        report: Callable[[], pb.Report],
        engine: Engine,
    ) -> None:
        """Keeps the lease until it is removed, and passes its limits to the engine.

        A new reminder may come a period late. Until then, urgent probes finish split chunks.
        """
        self._lease_seconds = granted.lease_seconds
        self._kept[granted.lease] = _Kept(lease, report, engine)
        self._stream.wanted.set()
        if self._started.acquire(blocking=False):
            PROGRESS.allow_rest(self, 0)
            threading.Thread(target=self._run, name="netsum-lease", daemon=True).start()

    def remove(self, name: str) -> None:
        self._kept.pop(name, None)

    def close(self) -> None:
        """The caller then closes the channel, which ends the stream."""
        self._closing.set()

    def _run(self) -> None:
        with contextlib.suppress(ValueError):  # The channel has just been closed.
            while not self._closing.is_set():
                self._read(self._stream)
                self._closing.wait(self._period)
        PROGRESS.forget(self)

    def _read(self, stream: _Stream) -> None:
        try:
            for reply in self._stub.Keep(self._requests(stream)):
                self._apply(reply, stream)
        except grpc.RpcError as error:
            reason = explain(error, self._address, REPLY_SECONDS, self._tls)
            self.trouble = f"its lease cannot be renewed: {reason}"
            if has_trailer(error, REVOKED_TRAILER):
                for kept in self._kept.copy().values():
                    kept.lease.revoke()
        finally:
            PROGRESS.allow_rest(self, 0)
            self.breaks += 1
            self._stream, stream.over = _Stream(), True
            stream.wanted.set()
            stream.answered.set()

    def _apply(self, reply: pb.KeepResponse, stream: _Stream) -> None:
        for name, limits in reply.limits.items():
            if kept := self._kept.get(name):
                kept.engine.set_window(limits.window)
                kept.engine.set_reminder(limits.reminder_seconds)
                if pool := kept.lease.follow(limits.pool):
                    kept.engine.set_pool(pool)
                stream.ended[name] = sum(1 << rank for rank in limits.ended)
        # The controller says it once, and the engine forgets it with each heartbeat of that peer's.
        for name, ranks in list(stream.ended.items()):
            if ranks and (kept := self._kept.get(name)):
                kept.engine.mark_ended(ranks)
            else:
                del stream.ended[name]
        if not reply.renewed:
            if reply.lost:  # The next request learns why, so it is due now.
                stream.asked_at = 0.0
                stream.wanted.set()
            return
        stream.lost = list(filter(self._regainable, dict.fromkeys([*stream.lost, *reply.lost])))
        # A group that is cut off from the controller must be heard before its lease runs out.
        until = 0 if stream.lost else stream.asked_at + (_IDLE_PERIODS + 1) * self._period
        PROGRESS.allow_rest(self, until)
        self.trouble = ""
        stream.answered.set()

    def _requests(self, stream: _Stream) -> Iterator[pb.KeepRequest]:
        """Runs on a thread of gRPC's. Each request waits for the answer to the one before."""
        while not stream.over:
            stream.wanted.clear()
            now, request = time.monotonic(), self._next_request(stream)
            if request.ByteSize() or now >= stream.asked_at + _IDLE_PERIODS * self._period:
                stream.answered.clear()
                stream.asked_at = now
                yield request
            while not stream.over and not stream.answered.wait(REPLY_SECONDS):
                late = f"the controller at {self._address} does not answer"
                self.trouble = f"its lease cannot be renewed: {late}"
            busy = any(renewal.report.switches for renewal in request.renewals)
            period = min(self._period, _BUSY_PERIOD) if busy else self._period
            due = min(now + period, stream.asked_at + _IDLE_PERIODS * self._period)
            if not self._regain(stream) and stream.wanted.wait(due - time.monotonic()):
                self._closing.wait(min(due, now + _GATHER_SECONDS) - time.monotonic())

    def _next_request(self, stream: _Stream) -> pb.KeepRequest:
        leases = self._kept.copy()
        request = pb.KeepRequest(dropped=stream.told.keys() - leases.keys())
        for name in request.dropped:
            del stream.told[name]
        for name, kept in leases.items():
            hints, report = news = kept.lease.hints(), kept.report()
            if news != stream.told.get(name):
                stream.told[name] = news
                request.renewals.add(lease=name, hints=hints, report=report)
        return request

    def _regainable(self, name: str) -> _Kept | None:
        kept = self._kept.get(name)
        return kept if kept and not kept.lease.lost else None

    def _regain(self, stream: _Stream) -> bool:
        """Asks for lost leases in turn, but not for so long that the others run out."""
        until, regained = time.monotonic() + self._period, False
        for _ in range(len(stream.lost)):
            name = stream.lost.pop(0)
            if stream.over or not (kept := self._regainable(name)):
                continue
            if granted := kept.lease.regain():
                self._lease_seconds, regained = granted.lease_seconds, True
                stream.told.pop(name, None)
            else:
                stream.lost.append(name)
            if time.monotonic() > until:
                break
        return regained
