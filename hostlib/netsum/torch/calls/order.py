"""The order of a group's calls: each sees the results of those made before it.

Collectives take turns on one thread, with their copies, whether the switch or Gloo does them. Sends
and receives pair ranks up in any order, so they wait, and are waited for, only where they share
memory with another call.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import Tensor

from netsum import errors
from netsum.group import Group
from netsum.session import work as host
from netsum.torch.calls.staging import Staging
from netsum.torch.calls.work import Transfer, Work
from netsum.torch.errors import Error, translated

Start = Callable[[], host.Work[Any]]
"""Queues one of the group's calls."""


def _conflicting(
    calls: Iterable[Callable[[], Work | Transfer | None]], staging: Staging
) -> list[Work | Transfer]:
    found = (reference() for reference in tuple(calls))
    return [c for c in found if c and (other := c.staging) and other.conflicts_with(staging)]


def _running(reference: Callable[[], Work | Transfer | None]) -> bool:
    return bool((call := reference()) and call.staging)


class CallOrder:
    def __init__(self, group: Group, global_ranks: Sequence[int]) -> None:
        self.who = f"job {group.job!r}, rank {group.rank}"
        self._group, self._global_ranks = group, global_ranks
        self._failure: BaseException | None = None
        self._collectives: deque[weakref.ref[Work]] = deque()
        self._on_gloo: list[weakref.ref[Work | Transfer]] = []
        """Calls that can fail and leave the group going, so a call that needs one must check."""
        self._lock = threading.RLock()

    def abort(self, cause: BaseException) -> None:
        """Any thread may call it."""
        cut_short = Error(f"{self.who}: a call was cut short by {type(cause).__name__}")
        self._failure = self._failure or (cause if isinstance(cause, Error) else cut_short)
        self._group.abort(cause)

    def check(self) -> None:
        """Raises once the group has ended, when its earlier calls' results are undefined."""
        if self._failure:
            raise self._failure

    def collective(
        self,
        name: str,
        staging: Staging,
        starts: Iterable[Start],
        outputs: list[Tensor],
        limit: timedelta | None,
        gloo: bool,
    ) -> Work:
        work = Work(f"{self.who}, {name}", staging, outputs, limit, self.abort)
        with self._lock:
            needed = _conflicting(self._on_gloo, staging)
            if needed or staging.must_load:
                self._group.enqueue(partial(self._load, needed, staging))
            calls = [start() for start in starts]
            self._group.enqueue(partial(self._finish, work, calls, staging))
            while self._collectives and not _running(self._collectives[0]):
                self._collectives.popleft()
            self._collectives.append(weakref.ref(work))
            if gloo:
                self._track(work)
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
        transfer = Transfer(inner, staging, tensors, earlier)
        self._track(transfer)
        return transfer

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

    def _finish(self, work: Work, calls: Sequence[host.Work[Any]], staging: Staging) -> None:
        failures = [error for call in calls if (error := _failure_of(call.wait))]
        error = failures[0] if failures else _failure_of(staging.deliver)
        if isinstance(error, errors.Error):
            error = translated(error, self._global_ranks)
            if not isinstance(error, errors.MismatchError):
                self._failure = self._failure or error
        work.finish(error)


def _failure_of(step: Callable[[], object]) -> BaseException | None:
    """Without its traceback, whose frames hold the call's tensors."""
    try:
        step()
    except BaseException as error:
        error.__context__ = None
        return error.with_traceback(None)
    return None
