"""Connects a host's ranks to their leader, who hands each the shared memory.

The sockets are abstract: they belong to the network namespace, and leave no file behind. Anyone
there can reach them, so both ends check that the other is the same user.
"""

import contextlib
import os
import secrets
import socket
import struct
import time

from netsum.engines.hierarchy import memory
from netsum.engines.hierarchy.line import Line
from netsum.engines.hierarchy.memory import Memory
from netsum.errors import DeadlineError, PeerLostError
from netsum.settings import Identity
from netsum_protocol.units import name_ranks
from netsum_protocol.wire import MAX_WORLD_SIZE

_CREDENTIALS = struct.Struct("iII")


def _address(door: str) -> str:
    return f"\0netsum-{door}"


def _same_user(sock: socket.socket) -> bool:
    packed = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(packed)[1] == os.geteuid())


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3)


class Door:
    """Every rank opens one before it joins, since it does not yet know whether it leads."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(_address(self.name))
        self._listener.listen(MAX_WORLD_SIZE)

    def close(self) -> None:
        self._listener.close()

    def admit(
        self, who: Identity, local: tuple[int, ...], deadline: float
    ) -> tuple[Memory, list[Line], Line]:
        """The memory, the hub's line to each local rank, and the leader's own line to the hub."""
        with contextlib.ExitStack() as undo:
            pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            own, hubs = map(undo.enter_context, pair)
            came = {who.rank: hubs}
            while missing := tuple(rank for rank in local if rank not in came):
                if time.monotonic() >= deadline:
                    late = f"{name_ranks(missing)} never reached this host's leader"
                    raise DeadlineError(f"{who}: cannot join: {late}", missing)
                if guest := self._accept(missing, deadline):
                    came[guest[0]] = undo.enter_context(guest[1])
            descriptor = memory.allocate(len(local))
            try:
                for rank in local[1:]:
                    with contextlib.suppress(ConnectionError):  # the hub finds that it has gone
                        socket.send_fds(came[rank], [b"\0"], [descriptor])
                shared = Memory(descriptor)
            finally:
                os.close(descriptor)
            undo.pop_all()
        return shared, [Line(came[rank]) for rank in local], Line(own)

    def _accept(
        self, missing: tuple[int, ...], deadline: float
    ) -> tuple[int, socket.socket] | None:
        self._listener.settimeout(_left(deadline))
        with contextlib.suppress(TimeoutError, ConnectionError), contextlib.ExitStack() as undo:
            sock = undo.enter_context(self._listener.accept()[0])
            sock.settimeout(_left(deadline))
            hello = sock.recv(2) if _same_user(sock) else b""
            if (rank := int.from_bytes(hello, "little")) in missing:
                undo.pop_all()
                return rank, sock
        return None


def visit(who: Identity, leader: int, door: str, deadline: float) -> tuple[Memory, Line]:
    about = f"{who}: cannot join: this host's leader, rank {leader},"
    with contextlib.ExitStack() as undo:
        sock = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        sock.settimeout(_left(deadline))
        descriptors: list[int] = []
        try:
            sock.connect(_address(door))
            if _same_user(sock):
                sock.send(who.rank.to_bytes(2, "little"), socket.MSG_NOSIGNAL)
                descriptors = socket.recv_fds(sock, 1, 1)[1]
        except TimeoutError:
            raise DeadlineError(f"{about} was not ready in time", (leader,)) from None
        except ConnectionError:
            pass
        if not descriptors:
            raise PeerLostError(f"{about} has failed or gone", (leader,))
        try:
            shared = Memory(descriptors[0])
        finally:
            os.close(descriptors[0])
        undo.pop_all()
    return shared, Line(sock)
