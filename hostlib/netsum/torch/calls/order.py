"""The order of a group's calls: each sees the results of those made before it.

Collectives go into the group's queue as they are made. One that needs no copies adds nothing else
to it, so the group can have many in flight. Copies, and collectives for Gloo, take a turn alone.

Sends and receives pair ranks up in any order, so they wait, and are waited for, only where they
share memory with another call. Where they share it, isend returns once that has ended, irecv
returns at once and puts its message in place afterwards, and a collective returns at once and
starts afterwards.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import Tensor

from netsum import errors
from netsum.group import Group
from netsum.session import work as host
from netsum.settings import Identity
from netsum.torch.calls.staging import Staging
from netsum.torch.calls.transfer import Message, Transfer
from netsum.torch.calls.work import Collective, Pending, Work, seconds_of
from netsum.torch.carriers import gloo
from netsum.torch.errors import Error, translated
from netsum.torch.interrupts import signals

Start = Callable[..., host.Work[Any]]
"""Queues one of the group's calls, or with async_op=False makes it at once."""

_SHORT_BYTES = 4 << 20
"""Beyond this, two changes of thread are a small part of a call's time."""


def _conflicting(calls: Iterable[Pending | None], staging: Staging) -> list[Pending]:
    return [c for c in calls if c and (other := c.staging) and other.conflicts_with(staging)]


def _deliver(steps: Sequence[host.Work[Any]], staging: Staging) -> None:
    for step in steps:
        step.wait()
    staging.deliver()


class CallOrder:
    """One process group's calls in progress."""

    def __init__(self, group: Group, who: Identity, global_ranks: Sequence[int]) -> None:
        self.who = str(who)
        self._group, self._global_ranks = group, global_ranks
        self._collectives: deque[Work] = deque()
        self._fallible: list[weakref.ref[Pending]] = []
        """Calls that can fail and leave the group going, so a call that needs one must check."""
        self._met_on_gloo = False
        self._lock = threading.RLock()
        """Keeps each call's steps together in the queue."""
        self._releasing = threading.RLock()

    def abort(self, cause: BaseException) -> None:
        """Fails the group's calls, now and later. Any thread may call it."""
        self._group.abort(cause)

    def translated(self, error: BaseException) -> BaseException:
        return translated(error, self._global_ranks)

    def release(self) -> None:
        """Lets go of the collectives that have ended, whether or not anyone has waited for them."""
        with self._releasing:
            while self._collectives and self._collectives[0].has_ended():
                self._collectives.popleft()

    def queue(self, call: Collective, starts: Iterable[Start]) -> Work:
        """Queues a collective as these calls of the group."""
        group, staging = self._group, call.staging
        with self._lock:
            needed = self._needed_by(staging) if self._fallible else ()
            if needed or staging.must_load:
                group.enqueue(partial(self._load, needed, staging))
            steps = [start() for start in starts]
            if staging.must_deliver or not steps:
                steps.append(group.enqueue(partial(_deliver, tuple(steps), staging)))
            self._collectives.append(work := Work(call, steps, self))
        self.release()
        return work

    def in_shared_memory(self, call: Collective, starts: Iterable[Start]) -> Work:
        """Makes a short blocking collective on this thread if it can, and otherwise queues it."""
        if not self._may_run_here(call):
            return self.queue(call, starts)
        # The lock is free meanwhile, since a peer may first need another thread's send.
        try:
            for start in starts:
                start(async_op=False)
        except errors.Error as error:
            raise self.translated(error) from None
        return Work(call, (), self)

    def on_gloo(self, call: Collective, launch: Callable[[], dist.Work]) -> Work:
        """Queues a collective that launch hands to Gloo.

        If the caller will wait at once and there is nothing to follow, it starts on this thread,
        and a short one ends here too, which saves two changes of thread.
        """
        with self._lock:
            if not self._met_on_gloo:
                # Gloo is about to connect, and would wait out its timeout for a rank that is dead.
                met, self._met_on_gloo = self._group.barrier(async_op=True), True
                return self._queue_gloo(call, partial(self._launch_first, met, launch))
            if getattr(call.options, "asyncOp", True) or self._must_wait(call.staging):
                return self._queue_gloo(call, partial(self._launch, launch))
            inner = launch()
            try:
                ended = gloo.ends_within_slice(inner)
            except BaseException as interruption:
                work = self._queue_gloo(call, partial(gloo.wait, inner, self._check))
                work.interrupt(interruption)
                raise
            if not ended:
                return self._queue_gloo(call, partial(gloo.wait, inner, self._check))
            inner.wait()
            call.staging.deliver()
            return Work(call, (), self)

    def earlier(self, staging: Staging) -> list[Pending]:
        """The calls in progress that a send or a receive must follow."""
        with self._lock:
            self.release()
            return _conflicting(tuple(self._collectives), staging) + self._needed_by(staging)

    def transfer(
        self,
        message: Message,
        staging: Staging,
        tensors: list[Tensor],
        earlier: Iterable[Pending] = (),
    ) -> Transfer:
        """Wraps a send or a receive that has begun, so that later calls can follow it."""
        transfer = Transfer(message, staging, tensors, earlier, self)
        self._track(transfer)
        return transfer

    def _check(self) -> None:
        """Raises once the group has ended, when its earlier calls' results are undefined."""
        if failure := self._group.failure:
            raise failure

    def _needed_by(self, staging: Staging) -> list[Pending]:
        self._track()
        return _conflicting([reference() for reference in self._fallible], staging)

    def _must_wait(self, staging: Staging) -> bool:
        self.release()
        waiting = self._collectives or staging.must_load or self._group.failure
        return bool(waiting or (self._fallible and self._needed_by(staging)))

    def _may_run_here(self, call: Collective) -> bool:
        """A signal handler may make collectives of its own, which can end only behind a queue."""
        options, staging = call.options, call.staging
        if getattr(options, "asyncOp", True) or seconds_of(options.timeout) or staging.must_deliver:
            return False
        if staging.nbytes > _SHORT_BYTES or signals.may_run_a_handler():
            return False
        with self._lock:
            return not self._must_wait(staging)

    def _queue_gloo(self, call: Collective, run: Callable[[], None]) -> Work:
        work = self.queue(call, [partial(self._group.enqueue, run)])
        self._track(work)
        return work

    def _launch_first(self, met: host.Work[None], launch: Callable[[], dist.Work]) -> None:
        try:
            met.wait()
        except errors.MismatchError:
            self._met_on_gloo = False
            raise
        self._launch(launch)

    def _launch(self, launch: Callable[[], dist.Work]) -> None:
        self._check()
        gloo.wait(launch(), self._check)

    def _track(self, *calls: Pending) -> None:
        with self._lock:
            running = [each for each in self._fallible if (call := each()) and call.staging]
            self._fallible = [*running, *map(weakref.ref, calls)]

    def _load(self, needed: Sequence[Pending], staging: Staging) -> None:
        """The call is already queued. Without its inputs, only ending the group stops it."""
        try:
            for call in needed:
                call.wait()
            staging.load()
        except Exception as error:
            self.abort(Error(f"{self.who}: a call could not read its tensors: {error}"))
