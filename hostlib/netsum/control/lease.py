"""A worker's dealings with the controller. Once it has joined, no call waits for any of them."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from netsum.control.contact import answer, controller_address, explain
from netsum.engines.exit_monitor.client import EXIT_MONITOR
from netsum.engines.interface import Engine
from netsum.errors import AdmissionError, ControllerError, DeadlineError
from netsum.settings import Identity
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

_CONNECT_SECONDS = 5.0
_REPLY_SECONDS = 2.0
_RENEWALS_A_LEASE = 5
_LONGEST_PERIOD = 1.0
_RETRY_SECONDS = 0.1
_LEAST_REMAINING = 1e-3
_UNREACHED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED)
_FINAL = (grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.INVALID_ARGUMENT)
"""A lease that is refused with one of these cannot be regained."""
_DENIED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


class Lease:
    """One rank's membership of a group, from its join until it leaves."""

    def __init__(self, address: str | None, who: Identity, hints: pb.Hints) -> None:
        self.address = controller_address(address)
        self._who = who
        credentials = Credentials.from_environment()
        self._tls = credentials.use_tls(self.address)
        self._channel = connect(self.address, credentials)
        self._stub = ControllerStub(self._channel)
        self._membership: pb.Membership | None = None
        self._request = pb.JoinRequest()
        self._watched: bytes | None = None
        self.trouble = ""
        """Why the last renewal failed, if it did."""
        self.lost = False
        """Whether that is final: the switch has stopped serving this rank."""
        self._closing = threading.Event()
        self._hinted = hints, time.monotonic()
        """The hints, and when their remaining time was given. One value, as two threads use it."""

    def get_path(self, seconds: float) -> pb.Path:
        """Where to send packets.

        It waits a little for a controller that is still starting, and longer for a busy one.
        """
        request, wait = pb.GetPathRequest(), min(seconds / 2, _CONNECT_SECONDS)
        ask = self._stub.GetPath.future
        try:
            try:
                return answer(ask(request, timeout=wait, wait_for_ready=True))
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise
            # Without wait_for_ready, this fails at once with the cause if there is no connection.
            return answer(ask(request, timeout=seconds - wait))
        except grpc.RpcError as error:
            reason = explain(error, self.address, seconds, self._tls)
            raise ControllerError(f"{self._who}: {reason}") from error

    def locate(self, request: pb.LocateRequest, wait: float) -> pb.Location:
        ask = self._stub.Locate.future
        with self._refusals(wait):
            return answer(ask(request, timeout=wait + _REPLY_SECONDS, wait_for_ready=True))

    def join(
        self,
        sock: socket.socket,
        path: pb.Path,
        window: int,
        wait: float,
        place: pb.Place | None,
        origin: pb.JoinRequest | None = None,
    ) -> pb.Membership:
        """Joins, and waits for the other ranks.

        origin has fields that replace the request's, such as an address behind NAT.
        """
        who, (host, udp_port) = self._who, sock.getsockname()
        request = pb.JoinRequest(
            job=who.job,
            launch=who.launch,
            group=who.group,
            rank=who.rank,
            world_size=who.world_size,
            host=host,
            udp_port=udp_port,
            path=path,
            max_window=window,
            hints=self.hints(),
            wait_seconds=wait,
            queue=True,
            place=place,
            stands_for=who.stands_for,
        )
        if origin:
            request.MergeFrom(origin)
        with self._refusals(wait):
            membership = self._gather(request)
        if membership.lease:
            self._membership, self._request = membership, request
            if who.world_size > 1:
                self._watched = EXIT_MONITOR.register(sock, who, membership)
        return membership

    def _gather(self, request: pb.JoinRequest) -> pb.Membership:
        """Asks again if the connection is lost, as when the controller restarts."""
        deadline = time.monotonic() + request.wait_seconds
        while True:
            try:
                timeout = request.wait_seconds + _REPLY_SECONDS
                return answer(self._stub.Join.future(request, timeout=timeout))
            except grpc.RpcError as error:
                request.wait_seconds = deadline - time.monotonic() - _RETRY_SECONDS
                if error.code() != grpc.StatusCode.UNAVAILABLE or request.wait_seconds <= 0:
                    raise
            time.sleep(_RETRY_SECONDS)

    @contextlib.contextmanager
    def _refusals(self, wait: float) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() in _UNREACHED:
                reason = explain(error, self.address, wait, self._tls)
                raise ControllerError(f"{self._who}: {reason}") from error
            late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            kind = DeadlineError if late else AdmissionError
            raise kind(f"{self._who}: cannot join: {error.details()}") from None

    def hints(self) -> pb.Hints:
        """The hints as last given, with the remaining time counted down.

        A job that overruns is expected to need as long again as it is overdue.
        """
        hints, (given, since) = pb.Hints(), self._hinted
        hints.CopyFrom(given)
        if hints.remaining_time:
            passed = time.monotonic() - since
            hints.remaining_time = max(abs(hints.remaining_time - passed), _LEAST_REMAINING)
        return hints

    def update_hints(self, changes: pb.Hints) -> None:
        hints, (given, since) = pb.Hints(), self._hinted
        hints.CopyFrom(given)
        hints.MergeFrom(changes)
        self._hinted = hints, time.monotonic() if changes.remaining_time else since

    def keep(self, report: Callable[[], pb.Report], engine: Engine) -> None:
        """Renews in the background until close. Each answer waits for the window to change.

        A new reminder may come a period late. Until then, urgent probes finish split chunks.
        """
        renew = partial(self._renew, report, engine)
        threading.Thread(target=renew, name="netsum-lease", daemon=True).start()

    def _renew(self, report: Callable[[], pb.Report], engine: Engine) -> None:
        granted = self._membership
        assert granted
        window, pause, hold = granted.window, 0.0, None
        while not self._closing.wait(pause):
            period = min(granted.lease_seconds / _RENEWALS_A_LEASE, _LONGEST_PERIOD)
            due = time.monotonic() + period
            request = pb.RenewRequest(
                lease=granted.lease,
                hints=self.hints(),
                report=report(),
                window=window,
                wait_seconds=period,
            )
            try:
                if hold is None or hold.done():
                    hold = self._stub.Hold.future(pb.LeaveRequest(lease=granted.lease))
                limits = self._stub.Renew(request, timeout=period + _REPLY_SECONDS)
            except ValueError:  # The channel has just been closed.
                return
            except grpc.RpcError as error:
                if hold and error.code() in _DENIED:
                    hold.cancel()  # A job whose token is revoked keeps its place no longer.
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    reason = explain(error, self.address, period + _REPLY_SECONDS, self._tls)
                    self.trouble = f"its lease cannot be renewed: {reason}"
                elif regained := self._regain(granted):
                    granted, due = regained, 0.0
                elif self.lost:
                    return
            else:
                self.trouble, window = "", limits.window
                engine.set_window(window)
                engine.set_reminder(limits.reminder_seconds)
                engine.mark_ended(sum(1 << rank for rank in limits.ended))
            pause = 0.0 if window != request.window else max(0.0, due - time.monotonic())

    def _regain(self, granted: pb.Membership) -> pb.Membership | None:
        """The lease ran out while this process was paused, or the controller is a new one."""
        request = pb.JoinRequest()
        request.CopyFrom(self._request)
        request.hints.CopyFrom(self.hints())
        request.resume.CopyFrom(granted)
        try:
            if not self._closing.is_set():
                regained: pb.Membership = self._stub.Join(request, timeout=_CONNECT_SECONDS)
                return regained
        except ValueError:  # The channel has just been closed.
            pass
        except grpc.RpcError as error:
            reason = explain(error, self.address, _CONNECT_SECONDS, self._tls)
            self.trouble = f"its lease has ended, and cannot be regained: {reason}"
            self.lost = error.code() in _FINAL
        return None

    def close(self, report: pb.Report | None = None, failure: pb.Failure | None = None) -> None:
        """Leaves the group. If the controller does not hear of it, the lease runs out."""
        self._closing.set()
        if self._watched:
            EXIT_MONITOR.unregister(self._watched)
        with contextlib.closing(self._channel), contextlib.suppress(grpc.RpcError):
            if granted := self._membership:
                request = pb.LeaveRequest(lease=granted.lease, report=report, failure=failure)
                answer(self._stub.Leave.future(request, timeout=_REPLY_SECONDS))
