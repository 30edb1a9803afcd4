"""The order of a group's calls: each sees the results of those made before it.

Collectives take turns, with their copies, whether the switch or Gloo does them. Sends and
receives pair ranks up in any order, so they wait, and are waited for, only where they share
memory with another call.

Where they share it, isend returns once it has ended, irecv returns at once and puts its
message in place afterwards, and a collective returns at once and starts afterwards.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from netsum import errors
from netsum.group import Group
from netsum.session import work as host
from netsum.settings import Identity
from netsum.torch.calls import gloo
from netsum.torch.calls.staging import Staging
from netsum.torch.calls.work import Transfer, Work
from netsum.torch.errors import Error, translated

Start = Callable[[], host.Work[Any]]
"""Queues one of the group's calls."""


class Collective(NamedTuple):
    """One call of a process group, apart from who performs it."""

    name: str
    staging: Staging
    outputs: list[Tensor]
    limit: timedelta | None
    """Bounds a wait that has no timeout of its own."""


def _conflicting(
    calls: Iterable[Callable[[], Work | Transfer | None]], staging: Staging
) -> list[Work | Transfer]:
    found = (reference() for reference in tuple(calls))
    return [c for c in found if c and (other := c.staging) and other.conflicts_with(staging)]


def _running(reference: Callable[[], Work | Transfer | None]) -> bool:
    return bool((call := reference()) and call.staging)


class CallOrder:
    """One process group's calls in progress, and the failure that has ended them, if any."""

    def __init__(self, group: Group, who: Identity, global_ranks: Sequence[int]) -> None:
        self.who = str(who)
        self._group, self._global_ranks = group, global_ranks
        self._failure: BaseException | None = None
        self._collectives: deque[weakref.ref[Work]] = deque()
        self._on_gloo: list[weakref.ref[Work | Transfer]] = []
        """Calls that can fail and leave the group going, so a call that needs one must check."""
        self._lock = threading.RLock()

    def abort(self, cause: BaseException) -> None:
        """Fails the group's calls, now and later. Any thread may call it."""
        cut_short = Error(f"{self.who}: a call was cut short by {type(cause).__name__}")
        self._failure = self._failure or (cause if isinstance(cause, Error) else cut_short)
        self._group.abort(cause)

    def check(self) -> None:
        """Raises once the group has ended, when its earlier calls' results are undefined."""
        if self._failure:
            raise self._failure

    def on_switch(self, call: Collective, starts: Iterable[Start]) -> Work:
        """Queues a collective as these calls of the group."""
        work = self._work(call)
        with self._lock:
            self._queue(work, call.staging, starts)
        return work

    def on_gloo(self, call: Collective, launch: Callable[[], dist.Work], *, blocking: bool) -> Work:
        """Queues a collective that launch hands to Gloo.

        blocking says that the caller will wait at once. With nothing to follow, such a call starts
        on this thread, and a short one ends here too, which saves two changes of thread.
        """
        work, staging = self._work(call), call.staging
        with self._lock:
            if not blocking or staging.must_load or self._failure or self._must_wait(staging):
                self._queue_gloo(work, staging, partial(self._launch_and_wait, launch))
                return work
            inner = launch()
            try:
                ended = gloo.ends_within_slice(inner)
            except BaseException as interruption:
                self._queue_gloo(work, staging, partial(gloo.wait, inner, self.check))
                work.interrupt(interruption)
                raise
            if ended:
                self._finish(work, [inner.wait], staging)
            else:
                self._queue_gloo(work, staging, partial(gloo.wait, inner, self.check))
        return work

    def earlier(self, staging: Staging) -> list[Work | Transfer]:
        """The calls in progress that a send or a receive must follow."""
        with self._lock:
            return _conflicting((*self._collectives, *self._on_gloo), staging)

    def transfer(
        self,
        inner: dist.Work,
        staging: Staging,
        tensors: list[Tensor],
        earlier: Iterable[Work | Transfer] = (),
    ) -> Transfer:
        """Wraps a send or a receive that Gloo has begun, so that later calls can follow it."""
        transfer = Transfer(inner, staging, tensors, earlier)
        self._track(transfer)
        return transfer

    def _work(self, call: Collective) -> Work:
        what = f"{self.who}, {call.name}"
        return Work(
            what, call.staging, outputs=call.outputs, limit=call.limit, interrupt=self.abort
        )

    def _must_wait(self, staging: Staging) -> bool:
        return any(map(_running, self._collectives)) or bool(_conflicting(self._on_gloo, staging))

    def _queue(self, work: Work, staging: Staging, starts: Iterable[Start]) -> None:
        needed = _conflicting(self._on_gloo, staging) if self._on_gloo else []
        if needed or staging.must_load:
            self._group.enqueue(partial(self._load, needed, staging))
        calls = [start() for start in starts]
        finish = partial(self._finish, work, [call.wait for call in calls], staging)
        # Either way it runs before the next call starts.
        if calls and not calls[-1].done():
            calls[-1].when_done(lambda _: finish())
        else:
            self._group.enqueue(finish)
        while self._collectives and not _running(self._collectives[0]):
            self._collectives.popleft()
        self._collectives.append(weakref.ref(work))

    def _queue_gloo(self, work: Work, staging: Staging, run: Callable[[], None]) -> None:
        self._queue(work, staging, [partial(self._group.enqueue, run)])
        self._track(work)

    def _launch_and_wait(self, launch: Callable[[], dist.Work]) -> None:
        self.check()
        gloo.wait(launch(), self.check)

    def _track(self, call: Work | Transfer) -> None:
        with self._lock:
            self._on_gloo = [*filter(_running, self._on_gloo), weakref.ref(call)]

    def _load(self, needed: Sequence[Work | Transfer], staging: Staging) -> None:
        """The call is already queued. Without its inputs, only ending the group stops it."""
        try:
            for call in needed:
                call.wait()
            staging.load()
        except Exception as error:
            self.abort(Error(f"{self.who}: a call could not read its tensors: {error}"))

    def _finish(self, work: Work, waits: Sequence[Callable[[], object]], staging: Staging) -> None:
        failures = [error for wait in waits if (error := _failure_of(wait))]
        error = failures[0] if failures else _failure_of(staging.deliver)
        if isinstance(error, errors.Error):
            error = translated(error, self._global_ranks)
            if not isinstance(error, errors.MismatchError):
                self._failure = self._failure or error
        work.finish(error)


def _failure_of(step: Callable[[], object]) -> BaseException | None:
    """What the step raises, without its traceback, whose frames hold the call's tensors."""
    try:
        step()
    except Exception as error:
        error.__context__ = None
        return error.with_traceback(None)
    return None
