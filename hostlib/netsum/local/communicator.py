"""One rank's hold on its group's shared memory."""

import builtins
import logging
import math
import operator
import os
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import NoReturn

import numpy as np

from netsum.errors import Error, MismatchError
from netsum.local import failures
from netsum.local.failures import NOTICE_SECONDS, Names
from netsum.local.library import KINDS, OPS, TYPES, Array, Status, fields, open_handle
from netsum.local.mail import ANY_RANK, Mailbox
from netsum.local.memory import Memory
from netsum.settings import Identity

_TURN_SECONDS = 0.001
"""How often a thread looks whether another's call has ended."""
_ONLY_CHECK = -1.0
_REENTERED = int(Status.REENTERED)
_MEMBERS_COMPARED = 256

_log = logging.getLogger("netsum")
_open: "weakref.WeakSet[Communicator]" = weakref.WeakSet()


class Communicator:
    """Blocking collectives, one at a time, and tagged messages beside them. meet makes one.

    After any failure but a mismatch, every later call fails alike.
    """

    def __init__(self, who: Identity, names: Names, memory: Memory, timeout: float) -> None:
        """Takes over the memory."""
        self.who, self.names, self._memory = who, names, memory
        self.failure: Error | None = None
        """The error that has ended the group, once a call of this rank has met it."""
        self._timeout, self._crowded, self._waited = timeout, True, 0.0
        self.forked = False
        """Whether this is a child of the process that joined."""
        try:
            self._handle = open_handle(memory.descriptor, who.rank, who.world_size, self)
        except BaseException:
            memory.close()
            raise
        error = partial(Communicator._error, weakref.proxy(self))  # A bound method makes a cycle.
        self._mailbox = Mailbox(self._handle, names, error)
        self.try_all_reduce = self._handle.try_all_reduce
        """The quickest all_reduce in place. If it returns False it has done nothing: use run."""
        self.hold = self._handle.hold
        """After hold(True), try_all_reduce and try_call decline."""
        _open.add(self)

    @property
    def timeout(self) -> float:
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._handle.configure(seconds, self._crowded)

    @property
    def seconds(self) -> float:
        """The time spent in collectives."""
        return self._handle.totals()[0]

    @property
    def bytes(self) -> int:
        """The size of the inputs of the collectives so far."""
        return self._handle.totals()[1]

    def set_crowded(self, crowded: bool) -> None:
        """Says whether the ranks outnumber their processors, so that waiters sleep sooner."""
        self._crowded = crowded
        self._handle.configure(self._timeout, crowded)

    def run(
        self,
        kind: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
        deadline: float = 0.0,
        quarter: bool = False,
        feedback: Array | None = None,
    ) -> None:
        """Makes a collective, by a deadline of time.monotonic or else within the timeout.

        A rank that takes or gives nothing has no outputs or no inputs. scatter's inputs, and both
        sides of all_to_all, have an array for each rank. So may a gather's outputs, and
        reduce_scatter's inputs. all_reduce_list is in place. A sum of floats by reduce_scatter
        may go to float64, and is then not rounded. quarter changes no sum, but the ranks must
        agree on it. feedback is added to a reduction's one input as that is read.
        """
        run, terms = self._handle.run, () if feedback is None else (feedback,)
        try:
            while status := run(
                KINDS[kind], inputs, outputs, OPS[op], root, deadline, quarter, terms
            ):
                if status == Status.DECLINED:
                    inputs, outputs = list(fields(inputs)), list(fields(outputs))
                elif status == Status.BUSY:
                    time.sleep(_TURN_SECONDS)
                else:
                    raise self._error(status)
        except failures.ListsDifferError as error:
            raise MismatchError(self._compare(inputs, deadline) or str(error)) from None

    def try_call(
        self, kind: str, inputs: Sequence[Array], outputs: Sequence[Array], *root_and_op: object
    ) -> bool:
        """A short cut for run with at most one input and one output, which may be unchecked.

        If anything is out of the ordinary, it does nothing and says so.
        """
        return self._handle.try_call(KINDS[kind], inputs, outputs, *root_and_op)

    def validate(
        self,
        kind: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
    ) -> None:
        """Raises the ValueError or TypeError that run would, and makes no call."""
        self.run(kind, inputs, outputs, op, root, _ONLY_CHECK)

    def send(
        self, array: Array, peer: int, tag: int = 0, timeout: float | None = None
    ) -> "Future[int]":
        """Starts to send the array's bytes. That ends once a receive with this tag takes them.

        A transfer that outlasts its timeout ends the group.
        """
        return self._transfer(array, True, self._rank(peer), tag, timeout)

    def receive(
        self, array: Array, peer: int | None, tag: int = 0, timeout: float | None = None
    ) -> "Future[int]":
        """Starts to receive a message that fits the array. The future gives its sender."""
        if not array.flags.writeable:
            raise ValueError("the message goes into an array that is read-only: pass a copy")
        source = ANY_RANK if peer is None else self._rank(peer)
        return self._transfer(array, False, source, tag, timeout)

    def check(self) -> Error | None:
        """What has ended the group, if anything has. Any thread may ask.

        The death of any rank ends it now, though no call may need that rank yet.
        """
        if not self.failure and (found := self._handle.failure()):
            self.failure = failures.ending(self.names, self._timeout, *found)
        return self.failure

    def relay(self, error: Error) -> None:
        """Ends the group, so that every rank raises an error of this class, ranks and cause."""
        self._handle.relay(failures.note(error))
        self.check()

    def leave_note(self, cause: str) -> None:
        """Words the error of peers that miss this rank once it has left or failed, unless empty."""
        self._handle.leave_note(cause.encode())

    def check_process(self) -> None:
        """Raises Error in a forked child."""
        if self.forked:
            raise self._error(Status.CLOSED)

    def check_may_block(self, in_callback: bool = False) -> None:
        """Raises Error in a forked child, a callback, or a signal handler within a call."""
        if self.forked or in_callback or self._handle.state() == _REENTERED:
            raise self._error(Status.REENTERED)

    def abort(self, cause: BaseException) -> None:
        """Fails this rank's calls, and tells the peers. Any thread may call it.

        The first cause stands.
        """
        cut_short = Error(f"{self.names.me}: a call was cut short by {type(cause).__name__}")
        self.failure = self.failure or (cause if isinstance(cause, Error) else cut_short)
        self._handle.interrupt()

    def close(self) -> None:
        """Fails the transfers that are pending, waits for another thread's call, and leaves."""
        if self.forked:
            return
        self.check_may_block()
        self._mailbox.close()
        while (status := self._handle.release(True)) == Status.BUSY:
            time.sleep(_TURN_SECONDS)
        if status == Status.DONE:
            _open.discard(self)
            self._memory.close()

    def on_wait(self, missing: builtins.bytes, seconds: float) -> None:
        first, before, self._waited = min(NOTICE_SECONDS, self._timeout / 2), self._waited, seconds
        if int(seconds / first).bit_length() > int(before / first).bit_length():
            text = "%s: the call has stood still for %.0f s, waiting for %s. Its timeout is %g s"
            ranks = self.names.text(failures.ranks_in(missing))
            _log.warning(text, self.names.me, seconds, ranks, self._timeout)

    def on_error(self, status: int, detail: builtins.bytes) -> NoReturn:
        if status == Status.MISMATCH:
            raise failures.mismatch(self.names, detail)
        raise (
            failures.uneven(self.names, detail) if status == Status.UNEVEN else self._error(status)
        )

    def _error(self, status: int) -> Error:
        if self.forked:
            cause = "a group cannot be used after a fork: join in the child"
        elif status == Status.REENTERED:
            cause = (
                "a signal handler or a callback cannot wait for the group while it is in a call: "
                "use async_op=True, or set a flag for the training loop"
            )
        elif status >= Status.DIED and (failure := self.check()):
            return failure.with_traceback(None)
        else:
            cause = "the group is closed"
        return Error(f"{self.names.me}: {cause}")

    def _compare(self, tensors: Sequence[Array], deadline: float) -> str:
        """Names the first tensor in which the ranks' lists differ."""
        members = np.array([(TYPES[t.dtype.name], t.nbytes) for t in tensors], np.uint64)
        for first in range(0, len(members), _MEMBERS_COMPARED):
            mine = members[first : first + _MEMBERS_COMPARED]
            every = np.empty((self.who.world_size, *mine.shape), np.uint64)
            self.run("all_gather", [mine], [every], deadline=deadline)
            if found := failures.difference(self.names, every, first):
                return found
        return ""

    def _rank(self, peer: int) -> int:
        if operator.index(peer) not in range(self.who.world_size):
            raise ValueError(f"the peer is a rank, 0 to {self.who.world_size - 1}, not {peer!r}")
        return peer

    def _transfer(
        self, array: Array, sending: bool, peer: int, tag: int, timeout: float | None
    ) -> "Future[int]":
        self.check_process()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        return self._mailbox.start(array, sending, peer, tag, deadline)

    def _disown(self) -> None:
        self.forked = True
        self._handle.release(False)
        self._memory.close()


def _disown_all() -> None:
    """A child that kept the memory would keep it from being freed."""
    while _open:
        _open.pop()._disown()


os.register_at_fork(after_in_child=_disown_all)
