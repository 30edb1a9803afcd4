"""One place in one of the fabric's groups: a socket, an engine and a lease."""

import contextlib
import socket
import sys
import time
from collections.abc import Callable

from netsum.control import launcher
from netsum.control.comm_ratio import CommRatioMeter
from netsum.control.connection import TestedPath
from netsum.control.lease import Lease, UnprovedError
from netsum.control.lending.client import Loan
from netsum.engines.interface import Config, Engine
from netsum.engines.native import NativeEngine
from netsum.engines.pools import Pool
from netsum.errors import PathError
from netsum.session import lending, nat
from netsum.session.path import open_path
from netsum.settings import Identity, JoinOptions, check_flat_size
from netsum_os.addresses import split_address
from netsum_protocol import wire
from netsum_protocol.v1 import controller_pb2 as pb

_LEAST_WAIT = 0.05
_LENDER_SECONDS = 20.0


def _engine_type(name: str) -> tuple[Callable[[Config, socket.socket, Pool | None], Engine], int]:
    """The engine, and the largest window that it keeps up with."""
    if name == "native":
        return NativeEngine, sys.maxsize
    from netsum.engines.scapy.engine import ScapyEngine
    from netsum.engines.scapy.worker import MAX_WINDOW

    return ScapyEngine, MAX_WINDOW


class Endpoint:
    """A rank's socket, engine and lease in one group.

    Where the ranks are to meet host by host, it only learns their places, and has no engine.
    """

    def __init__(
        self,
        who: Identity,
        lease: Lease,
        options: JoinOptions,
        *,
        place: Callable[[str], pb.Place] | None = None,
    ) -> None:
        """Joins, or else closes the lease. place is given this rank's IP address."""
        self.lease, self.comm_ratio = lease, CommRatioMeter()
        self.who, timeout, fixed_window = who, options.timeout, options.window
        self._servers = options.servers
        self.engine: Engine | None = None
        self.config: Config | None = None
        self.loan: Loan | None = None
        self.last_report: pb.Report | None = None
        with contextlib.ExitStack() as undo:
            undo.callback(lease.close)
            # Scapy takes a second to load, and the peers listen for heartbeats once all have come.
            engine_type, most = _engine_type(options.engine)
            self.deadline = time.monotonic() + timeout
            sock, path, seen = self._open(timeout, undo)
            buffer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
            window = min(most, fixed_window or most, wire.window_for(buffer, path.words))
            mine = place(sock.getsockname()[0]) if place else None
            if mine and mine.hierarchy == "off":
                check_flat_size(who, path.racks)
            # Nobody could reach a switch behind NAT.
            if options.lend and (seen.host, seen.udp_port) == sock.getsockname():
                self.loan = lending.begin(who, lease, path, self._home, seen.host, mine)
                undo.callback(self._end_loan)
            if self.loan and not lending.meets_by_hosts(who, mine):
                self.loan.wait(min(self.seconds_left / 2, _LENDER_SECONDS))
            try:
                m = self._join(sock, path, seen, window, mine)
            except UnprovedError:
                m = self._join(sock, path, self._locate(sock, path), window, mine)
            self.places, self.job_number = m.places, m.job_number
            if m.lease:
                self.config = config = Config(
                    words=path.words,
                    ranks=who.world_size,
                    rank=who.rank,
                    group=m.group,
                    epoch=m.epoch,
                    first_seq=m.first_seq,
                    key=m.key,
                    ring=m.ring,
                    window=m.window,
                    fixed_window=fixed_window is not None,
                    servers=m.servers,
                    reminder=m.reminder_seconds,
                    racks=tuple(m.racks),
                )
                if not lease.pool:
                    sock.connect(self._home)
                self.engine = engine_type(config, sock, lease.pool)
            self.socket = sock
            undo.pop_all()

    @property
    def seconds_left(self) -> float:
        """What remains of the time allowed for joining."""
        return max(self.deadline - time.monotonic(), _LEAST_WAIT)

    def close(self, report: pb.Report | None = None, failure: pb.Failure | None = None) -> None:
        if self.engine:
            self.engine.close()
        self.socket.close()
        try:
            self.lease.close(report, failure)
        finally:
            self._end_loan()

    def _end_loan(self) -> None:
        loan, self.loan = self.loan, None
        if loan:
            loan.release()

    def _open(
        self, timeout: float, undo: contextlib.ExitStack
    ) -> tuple[socket.socket, pb.Path, pb.Location]:
        """A socket, its path, and its address as the switch sees it.

        A job's first group tests the path. Later ones ask nothing, unless they are behind NAT.
        """
        lease, job = self.lease, self.who.job
        tested = lease.tested_path(job)
        path = tested.path if tested else lease.get_path(timeout)
        switch = path.host or split_address(lease.address)[0], path.udp_port
        source = tested.source if tested else ""
        try:
            sock, self._home = open_path(
                *switch, path.words, self.seconds_left, path.sockets, source
            )
        except PathError as error:
            raise PathError(f"{self.who}: {error}") from None
        host, udp_port = own = undo.enter_context(sock).getsockname()
        if tested and host == source and not tested.translated:
            return sock, path, pb.Location(host=host, udp_port=udp_port)
        seen = self._locate(sock, path)
        lease.remember(TestedPath(job, path, host, (seen.host, seen.udp_port) != own))
        return sock, path, seen

    def _locate(self, sock: socket.socket, path: pb.Path) -> pb.Location:
        try:
            return nat.locate(sock, self._home, path, self.lease.locate, self.seconds_left)
        except PathError as error:
            raise PathError(f"{self.who}: {error}") from None

    def _join(
        self,
        sock: socket.socket,
        path: pb.Path,
        seen: pb.Location,
        window: int,
        place: pb.Place | None,
    ) -> pb.Membership:
        origin = launcher.describe(self.who.launch, seen.host)
        origin.host, origin.udp_port, origin.proof = seen.host, seen.udp_port, seen.proof
        origin.behind_nat = (seen.host, seen.udp_port) != sock.getsockname()
        origin.servers = self._servers
        origin.ticket = self.loan.ticket if self.loan else ""
        with contextlib.ExitStack() as waiting:
            if origin.behind_nat:
                waiting.callback(nat.Keepalive(sock, self._home).close)
            return self.lease.join(sock, self._home, path, window, self.seconds_left, place, origin)
