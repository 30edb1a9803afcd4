"""A worker's dealings with the controller. Once it has joined, no call waits for any of them."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator

import grpc

from netsum.control.connection import Connection, TestedPath
from netsum.control.contact import (
    answer,
    controller_address,
    controller_credentials,
    explain,
    has_trailer,
)
from netsum.control.keeper import REPLY_SECONDS
from netsum.engines.exit_monitor.client import EXIT_MONITOR
from netsum.engines.interface import Engine
from netsum.engines.pools import Address, Pool, Switch
from netsum.errors import AdmissionError, ControllerError, DeadlineError, PathError
from netsum.settings import Identity, variable
from netsum_os.addresses import split_address
from netsum_protocol.bindings import NEEDS_PROOF
from netsum_protocol.channel import Credentials
from netsum_protocol.launches import REVOKED, REVOKED_TRAILER
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import State

_CONNECT_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_LEAST_REMAINING = 1e-3
_UNREACHED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED)
_FINAL = (grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.INVALID_ARGUMENT)
"""A lease that is refused with one of these cannot be regained."""


class UnprovedError(AdmissionError):
    """Another job had this rank's address. The rank may join with a proof that it has it now."""


class Lease:
    """One rank's membership of a group, from its join until it leaves."""

    def __init__(
        self,
        address: str | None,
        who: Identity,
        hints: pb.Hints,
        credentials: Credentials | None = None,
        *,
        optional: bool = False,
    ) -> None:
        """optional says that the job can do without the switch for this group."""
        self.address = controller_address(address)
        self.credentials = controller_credentials(credentials)
        self._who, self._optional = who, optional
        self.connection = Connection.acquire(self.address, self.credentials)
        self._seat = self.connection.seat()
        self._stub, self._tls = self.connection.stub, self.connection.tls
        self._membership: pb.Membership | None = None
        self._request = pb.JoinRequest()
        self._watched: bytes | None = None
        self._refusal = ""
        self._ips: dict[str, str] = {}
        """The address of each host that the controller has named for a switch."""
        self.pool: Pool | None = None
        """The latest, if the group has one."""
        self.lost = False
        """Whether the lease has ended for good: no switch serves this rank any more."""
        self.revoked = False
        """Whether that is because the controller has ended the job."""
        self._engine: Engine | None = None
        self._closed = False
        self._hinted = hints, time.monotonic()
        """The hints, and when their remaining time was given. One value, as two threads use it."""

    def another(self, who: Identity) -> "Lease":
        """A lease for another group of the job, at the same controller. This one may be closed."""
        lease = Lease(self.address, who, self.hints(), self.credentials, optional=self._optional)
        if lease.connection is self.connection:
            lease._seat = self._seat
        return lease

    def remember(self, tested: TestedPath) -> None:
        self._seat.tested, self._seat.breaks = tested, self.connection.keeper.breaks

    def tested_path(self, job: str) -> TestedPath | None:
        """This rank's last, unless the controller may have been replaced since."""
        tested, current = self._seat.tested, self._seat.breaks == self.connection.keeper.breaks
        return tested if tested and tested.job == job and current else None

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
            reason = REVOKED if has_trailer(error, REVOKED_TRAILER) else reason
            raise ControllerError(f"{self._who}: {reason}") from error

    def locate(self, request: pb.LocateRequest, wait: float) -> pb.Location:
        ask = self._stub.Locate.future
        with self._refusals(wait):
            return answer(ask(request, timeout=wait + REPLY_SECONDS, wait_for_ready=True))

    def join(
        self,
        sock: socket.socket,
        home: Address,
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
            optional=self._optional,
            place=place,
            stands_for=who.stands_for,
            team=variable("NETSUM_TEAM"),
        )
        if origin:
            request.MergeFrom(origin)
        with self._refusals(wait):
            membership = self._gather(request)
        if membership.lease:
            self._membership, self._request = membership, request
            self._ips[path.host] = home[0]
            if membership.pool.switches:
                self.pool = self._resolve(membership.pool)
            if who.world_size > 1:
                switches = self.pool.addresses if self.pool else [home]
                self._watched = EXIT_MONITOR.register(sock, who, membership, switches)
        return membership

    def follow(self, offered: pb.Pool) -> Pool | None:
        """Takes up a pool from a renewal. Returns it if it is news for the engine."""
        assert self._membership
        if not self.pool or not offered.switches or offered == self._membership.pool:
            return None
        try:
            pool = self._resolve(offered)
        except PathError:  # The ranks go on with the last pool that they all hold.
            return None
        # Another thread may be reading the membership, to regain the lease.
        membership = pb.Membership()
        membership.CopyFrom(self._membership)
        membership.pool.CopyFrom(offered)
        if self._watched and pool.addresses != self.pool.addresses:
            EXIT_MONITOR.redirect(self._watched, pool.addresses)
        self._membership, self.pool = membership, pool
        return pool

    def _resolve(self, pool: pb.Pool) -> Pool:
        for host in {each.host for each in pool.switches} - self._ips.keys():
            name = host or split_address(self.address)[0]
            try:
                self._ips[host] = socket.gethostbyname(name)
            except OSError as error:
                raise PathError(f"{self._who}: cannot find the switch {name}: {error}") from None
        switches = (Switch(s.id, (self._ips[s.host], s.udp_port), s.share) for s in pool.switches)
        return Pool(pool.version, pool.stripe, tuple(switches))

    def _gather(self, request: pb.JoinRequest) -> pb.Membership:
        """Asks again if the connection is lost, as when the controller restarts."""
        deadline = time.monotonic() + request.wait_seconds
        while True:
            try:
                timeout = request.wait_seconds + REPLY_SECONDS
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
            if has_trailer(error, REVOKED_TRAILER):
                raise ControllerError(f"{self._who}: {REVOKED}") from None
            if error.code() in _UNREACHED:
                reason = explain(error, self.address, wait, self._tls)
                raise ControllerError(f"{self._who}: {reason}") from error
            late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            unproved = has_trailer(error, NEEDS_PROOF)
            kind = DeadlineError if late else UnprovedError if unproved else AdmissionError
            raise kind(f"{self._who}: cannot join: {error.details()}") from None

    def hints(self) -> pb.Hints:
        """The hints as last given, with the remaining time counted down. They are only to be read.

        A job that overruns is expected to need as long again as it is overdue.
        """
        given, since = self._hinted
        if not given.remaining_time:
            return given
        hints, passed = pb.Hints(), time.monotonic() - since
        hints.CopyFrom(given)
        hints.remaining_time = max(abs(given.remaining_time - passed), _LEAST_REMAINING)
        return hints

    def update_hints(self, changes: pb.Hints) -> None:
        hints, (given, since) = pb.Hints(), self._hinted
        hints.CopyFrom(given)
        hints.MergeFrom(changes)
        self._hinted = hints, time.monotonic() if changes.remaining_time else since

    @property
    def trouble(self) -> str:
        """Why the last renewal failed, if it did."""
        return self._refusal or self.connection.keeper.trouble

    def keep(self, report: Callable[[], pb.Report], engine: Engine) -> None:
        """Renews in the background until close, and passes the group's limits to the engine."""
        assert self._membership
        self._engine = engine
        self.connection.keeper.add(self._membership, self, report, engine)

    def revoke(self) -> None:
        """Fails the rank's calls, now and later. The cause comes first, for them to find."""
        self._refusal, self.revoked, self.lost = REVOKED, True, True
        if self._engine:
            self._engine.stop(State.INTERRUPTED, 1 << self._who.rank)

    def regain(self) -> pb.Membership | None:
        """The lease ran out while this process was paused, or the controller is a new one."""
        assert self._membership
        request = pb.JoinRequest()
        request.CopyFrom(self._request)
        request.hints.CopyFrom(self.hints())
        request.resume.CopyFrom(self._membership)
        try:
            regained: pb.Membership = self._stub.Join(request, timeout=_CONNECT_SECONDS)
        except ValueError:  # The channel has just been closed.
            return None
        except grpc.RpcError as error:
            if has_trailer(error, REVOKED_TRAILER):
                self.revoke()
                return None
            reason = explain(error, self.address, _CONNECT_SECONDS, self._tls)
            self._refusal = f"its lease has ended, and cannot be regained: {reason}"
            self.lost = error.code() in _FINAL
            return None
        self._refusal = ""
        return regained

    def close(self, report: pb.Report | None = None, failure: pb.Failure | None = None) -> None:
        """Leaves the group. If the controller does not hear of it, the lease runs out."""
        if self._closed:
            return
        self._closed = True
        try:
            if self._watched:
                EXIT_MONITOR.unregister(self._watched)
            if granted := self._membership:
                self.connection.keeper.remove(granted.lease)
                request = pb.LeaveRequest(lease=granted.lease, report=report, failure=failure)
                with contextlib.suppress(grpc.RpcError):
                    answer(self._stub.Leave.future(request, timeout=REPLY_SECONDS))
        finally:
            self.connection.release()
