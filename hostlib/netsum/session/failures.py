"""What a rank tells the controller of its failure, whether a call's or its program's."""

import contextlib
import os
import sys
import threading
import weakref

import grpc

from netsum.control.connection import Connection
from netsum.control.keeper import REPLY_SECONDS
from netsum.control.lease import Lease
from netsum.errors import CorruptionError, DeadlineError, Error, PeerLostError
from netsum.session import exceptions
from netsum.session.exit_hook import ExitHook, fatal_exception
from netsum.settings import Identity
from netsum_protocol.v1 import controller_pb2 as pb

_CAUSES = {
    PeerLostError: pb.Failure.PEER_LOST,
    DeadlineError: pb.Failure.DEADLINE,
    CorruptionError: pb.Failure.CORRUPTION,
}
_lock = threading.RLock()
_open: "weakref.WeakSet[FailureReporter]" = weakref.WeakSet()
_last_hook: list[ExitHook] = []
"""For the job that this process left last, in case the process fails after all."""


def forget_last_job() -> None:
    """A process that goes on to another job no longer fails the one that it has left."""
    with _lock:
        while _last_hook:
            _last_hook.pop().cancel()


class FailureReporter:
    """Decides whether a rank that leaves a group has failed, and why.

    An exception is the job's failure once it has left the job's first group or the rank's last,
    or ended the process. A group that is closed in a `finally` block cannot tell, so that report
    waits for the exit.
    """

    def __init__(self, who: Identity, lease: Lease, job_number: int) -> None:
        self._who, self._job_number = who, job_number
        self._address, self._credentials = lease.address, lease.credentials
        with _lock:
            _open.add(self)

    def on_leaving(
        self, cause: BaseException | None, error: Error | None, interrupted: bool
    ) -> pb.Failure | None:
        """cause is the exception that closes the group, and error has ended its calls.

        interrupted says that the error is this rank's own interruption, such as Ctrl-C.
        """
        in_flight = sys.exc_info()[1]
        # Programs hardly ever catch an exit, and Python tells no exit hook of one.
        cause = cause or (in_flight if isinstance(in_flight, SystemExit) else None)
        if self._leaves_job() and not isinstance(error, tuple(_CAUSES)):
            if cause and cause is not error and exceptions.is_failure(cause):
                return self._of_program(cause)
            handling = exceptions.for_peers(None)
            self._report_at_exit(self._of_program(handling) if handling else None)
        return self._of_call(error, interrupted) if error else None

    def send(self, failure: pb.Failure) -> None:
        """Reports a failure without a lease. A controller that is away never hears of it."""
        who, number = self._who, self._job_number
        request = pb.FailRequest(job=who.job, launch=who.launch, job_number=number, failure=failure)
        connection = Connection.acquire(self._address, self._credentials)
        try:
            # A blocking call needs no new thread, which an exiting Python may refuse.
            with contextlib.suppress(grpc.RpcError):
                connection.stub.Fail(request, timeout=REPLY_SECONDS)
        finally:
            connection.release()

    def _leaves_job(self) -> bool:
        """Whether the group is the job's first, or this rank's last.

        Others of the same name are other ranks', which are threads of this process.
        """
        who = self._who
        with _lock:
            _open.discard(self)
            others = [each._who for each in _open]
        return not who.group or not any(
            (each.job, each.launch) == (who.job, who.launch) and each.group != who.group
            for each in others
        )

    def _report_at_exit(self, handling: pb.Failure | None) -> None:
        """handling is for the exception in flight now, and explains a bare exit status."""

        def report() -> None:
            hook.cancel()
            if cause := fatal_exception():
                failure = self._of_program(cause)
                self.send(handling if handling and failure.cause == failure.EXITED else failure)

        with _lock:
            forget_last_job()
            # A job that is still open is the one that the process would fail.
            alone = all(each._who.job == self._who.job for each in _open)
            if alone and threading.main_thread().is_alive():
                _last_hook.append(hook := ExitHook(report))

    def _of_program(self, cause: BaseException) -> pb.Failure:
        cause = exceptions.origin(cause)
        kind = pb.Failure.EXITED if isinstance(cause, SystemExit) else pb.Failure.RAISED
        kind = pb.Failure.PEER_LOST if exceptions.follows_a_peer(cause) else kind
        return self._failure(kind, exceptions.in_words(cause))

    def _of_call(self, error: Error, interrupted: bool) -> pb.Failure:
        other = pb.Failure.INTERRUPTED if interrupted else pb.Failure.OTHER
        kind = next((cause for each, cause in _CAUSES.items() if isinstance(error, each)), other)
        who, detail = self._who, exceptions.detail(error, self._who)
        ranks = [rank for rank in getattr(error, "ranks", ()) if rank in range(who.world_size)]
        blamed = self._number(min(ranks)) if ranks else None
        if who.group and who.global_ranks:
            lost = kind == pb.Failure.PEER_LOST and bool(ranks)
            detail = f"rank {blamed} was lost: " * lost + f"in group {who.group!r}, {detail}"
        return self._failure(kind, detail, blamed)

    def _failure(
        self, cause: "pb.Failure.Cause.ValueType", detail: str, blamed: int | None = None
    ) -> pb.Failure:
        """Ranks go by their numbers in the whole job, where those are known."""
        group = "" if self._who.global_ranks else self._who.group
        rank = self._number(self._who.rank)
        return pb.Failure(cause=cause, group=group, rank=rank, detail=detail, blamed=blamed)

    def _number(self, rank: int) -> int:
        return self._who.global_ranks[rank] if self._who.global_ranks else rank


def _disown() -> None:
    """A forked child has no part in its parent's jobs."""
    global _lock
    _lock = threading.RLock()
    _open.clear()
    forget_last_job()


os.register_at_fork(after_in_child=_disown)
