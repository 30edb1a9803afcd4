"""Waits for collectives in real time, and ends each by its deadline."""

import logging
import math
import time
from typing import Any

from netsum.collectives.queue import CallQueue, Ticket
from netsum.control.lease import Lease
from netsum.engines.interface import Engine, Health
from netsum.errors import (
    ControllerError,
    CorruptionError,
    DeadlineError,
    Error,
    MismatchError,
    PeerLostError,
)
from netsum.native import lib
from netsum.session.exceptions import noted
from netsum.settings import Identity
from netsum_protocol.units import name_ranks, ranks_of
from netsum_protocol.wire import State

SLICE_SECONDS = 0.1
"""The longest that Python's signal handlers wait."""
_SILENT_SWITCH_SECONDS = 1.0
_SWITCH_GONE_SECONDS = 5.0
"""A rank that is leaving waits no longer while every switch is silent."""
_NOTICE_SECONDS = 10.0
"""A wait with no progress is logged after this long, or half the timeout, and when it doubles."""


_log = logging.getLogger("netsum")


def _someone_left(health: Health) -> bool:
    """A rank that leaves is its own witness, or has left a note of its program's exception."""
    if health.state == State.INTERRUPTED:
        return bool(noted(health.note))
    return health.state == State.PEER_LOST and health.blame == 1 << health.witness


class _Stall:
    """Times a wait with no progress. A pause of this process does not count."""

    def __init__(self, timeout: float) -> None:
        self.seconds, self._last = 0.0, time.monotonic()
        self._first = self._due = min(_NOTICE_SECONDS, timeout / 2)

    def advance(self, now: float, progress: bool) -> bool:
        """Adds the time since the last call, and says whether it is time to log."""
        self.seconds += min(now - self._last, _SILENT_SWITCH_SECONDS)
        self._last = now
        if progress:
            self.seconds, self._due = 0.0, self._first
        due = self.seconds >= self._due
        self._due *= 1 + due
        return due


class Runner:
    """Waits for the calls of a queue that an engine carries, and explains a failure.

    It takes one caller at a time. After any failure but a mismatch, every later call fails alike.
    """

    def __init__(
        self,
        *,
        engine: Engine,
        queue: CallQueue,
        who: Identity,
        timeout: float,
        lease: Lease,
    ) -> None:
        self.failure: Error | None = None
        self.interrupted = False
        """Whether the failure is this rank's own interruption, such as Ctrl-C."""
        self.orderly = True
        """No call has failed, or only for want of a rank that left: earlier ones can end well."""
        self.note = 0
        """Tells the peers of the exception for which this rank is leaving."""
        self.timeout = timeout
        self._engine, self._queue, self._who, self._lease = engine, queue, who, lease
        engine.attach(queue.c)

    @property
    def busy_seconds(self) -> float:
        """The time spent in calls so far. Any thread may ask, as it may for the next two."""
        busy: int = self._queue.status.busy
        return (busy if busy >= 0 else busy + 1 + time.monotonic_ns()) / 1e9

    @property
    def first_call(self) -> float | None:
        return self._queue.status.first_call / 1e9 or None

    @property
    def queue_status(self) -> Any:
        return self._queue.status

    def finish(self, ticket: Ticket) -> None:
        """Waits for a call that has been posted, or raises by the deadline."""
        try:
            state = ticket.last.state or self._wait(ticket)
            self._queue.retire(ticket)
            if state == lib.NS_FAILED:
                raise self._failure()
        except MismatchError as error:
            if error is self.failure:
                raise
            raise MismatchError(f"{self._who}: {error}") from None
        except BaseException as error:
            self.abort(error)
            raise

    def abort(self, cause: BaseException) -> None:
        """Fails this rank's calls, and tells the peers at once.

        Any thread may call it, and the first cause stands.
        """
        # The cause comes first: a call on another thread looks for it once the engine stops.
        self.orderly &= cause is self.failure
        if not self.failure:
            self.interrupted = not isinstance(cause, Error)
            interrupted = Error(f"{self._who}: a call was cut short by {type(cause).__name__}")
            self.failure = cause if isinstance(cause, Error) else interrupted
        self.stop(State.INTERRUPTED, 1 << self._who.rank)

    def stop(self, state: State, blame: int = 0) -> None:
        """Stops the engine, with the note in place of this state if there is one."""
        if self.note:
            self._engine.interrupt(self.note)
        else:
            self._engine.stop(state, blame)

    def settle(self) -> None:
        """Serves the peers, for a timeout at most, until none can need a result from this rank."""
        deadline = time.monotonic() + self.timeout
        stall, silence = _Stall(self.timeout), _Stall(self.timeout)
        while self.orderly and not self._engine.settle(SLICE_SECONDS):
            now, health = time.monotonic(), self._engine.inspect()[1]
            silence.advance(now, health.switch_silence < _SILENT_SWITCH_SECONDS)
            if silence.seconds > _SWITCH_GONE_SECONDS or now >= deadline:
                return
            if stall.advance(now, progress=False):
                self._say_waiting("leaving", stall, health)

    def _say_waiting(self, what: str, stall: _Stall, health: Health) -> None:
        cause = self._reason_for_wait(
            () if self._is_silent(health) else ranks_of(health.behind), health
        )
        text = "%s: %s has stood still for %.0f s, %s. Its timeout is %g s"
        _log.warning(text, self._who, what, stall.seconds, cause, self.timeout)

    def _is_silent(self, health: Health) -> bool:
        return health.switch_silence > min(_SILENT_SWITCH_SECONDS, self.timeout)

    def _reason_for_wait(self, ranks: tuple[int, ...], health: Health) -> str:
        if ranks:
            return f"waiting for {name_ranks(ranks)}"
        if health.switch_silence > _SILENT_SWITCH_SECONDS:
            silence = f"with nothing from the switch for {health.switch_silence:.0f} s"
            if len(self._engine.switches()) > 1:
                silence = f"with nothing from any of its switches for {health.switch_silence:.0f} s"
            return f"{silence}, and {trouble}" if (trouble := self._lease.trouble) else silence
        return "with no rank behind: the path is too slow or too lossy for this timeout"

    def _wait(self, ticket: Ticket) -> int:
        now, deadline = time.monotonic(), ticket.deadline
        stall = chunks = None
        while True:
            seconds = max(0.0, min(SLICE_SECONDS, deadline - now))
            if state := self._engine.finish(ticket.last, seconds):
                return state
            # A later call may have had a shorter timeout.
            pending = [each for each in tuple(self._queue.pending) if not each.last.state]
            deadline = min((each.deadline for each in pending), default=math.inf)
            now, (counters, health) = time.monotonic(), self._engine.inspect()
            stall = stall or _Stall(self.timeout)
            if stall.advance(now, counters.chunks != chunks) and now < deadline:
                self._say_waiting("the call", stall, health)
            chunks = counters.chunks
            if self._lease.lost:
                self.abort(ControllerError(f"{self._who}: {self._lease.trouble}"))
            if now >= deadline and health.corrupt:
                self._engine.stop(State.CORRUPT)
            elif now >= deadline:
                self._engine.stop(State.DEADLINE, 0 if self._is_silent(health) else health.behind)

    def _failure(self) -> BaseException:
        if not self.failure:
            if self._queue.status.out_of_memory:
                return MemoryError("no memory is left for a collective's buffers")
            health = self._engine.inspect()[1]
            self.orderly, self.failure = _someone_left(health), self._explain(health)
        return self.failure.with_traceback(None)

    def _explain(self, health: Health) -> Error:
        if self._lease.revoked:
            return ControllerError(f"{self._who}: {self._lease.trouble}")
        who, ranks, mine = self._who, ranks_of(health.blame), health.witness == self._who.rank
        witness = "" if mine else f", as rank {health.witness} found"
        if health.state == State.CORRUPT:
            return CorruptionError(f"{who}: chunks keep failing their check{witness}")
        if health.state == State.DEADLINE:
            cause = self._reason_for_wait(ranks, health)
            late = f"the call timed out after {self.timeout:g} s"
            late = late if mine else f"rank {health.witness}'s call timed out"
            return DeadlineError(f"{who}: {late}, {cause}", ranks)
        raised = noted(health.note) if health.state == State.INTERRUPTED else None
        if health.state == State.LEAVING or (raised and mine):
            return Error(f"{who}: the group is closed")
        if raised:
            return PeerLostError(
                f"{who}: rank {health.witness} failed: {raised}", (health.witness,)
            )
        if health.state == State.INTERRUPTED:
            return PeerLostError(f"{who}: {name_ranks(ranks)} failed or was interrupted", ranks)
        if _someone_left(health):
            return PeerLostError(f"{who}: {name_ranks(ranks)} left before this call", ranks)
        ended = "its process has ended" if len(ranks) == 1 else "their processes have ended"
        return PeerLostError(
            f"{who}: {name_ranks(ranks)} stopped answering: {ended}{witness}", ranks
        )
