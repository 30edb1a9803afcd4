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

from netsum.engines.hierarchy import shared_memory
from netsum.engines.hierarchy.channel import Channel
from netsum.engines.hierarchy.shared_memory import SharedMemory
from netsum.errors import DeadlineError, PeerLostError
from netsum.settings import Identity
from netsum_protocol.units import name_ranks
from netsum_protocol.wire import MAX_WORLD_SIZE

_CREDENTIALS = struct.Struct("iII")


def _address(listener: str) -> str:
    return f"\0netsum-{listener}"


def _same_user(sock: socket.socket) -> bool:
    packed = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(packed)[1] == os.geteuid())


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3)


class Listener:
    """The Unix socket on which a host's leader accepts the host's other ranks.

    Every rank opens one before it joins, since it does not yet know whether it leads.
    """

    def __init__(self) -> None:
        self.name = secrets.token_hex(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(_address(self.name))
        self._listener.listen(MAX_WORLD_SIZE)

    def close(self) -> None:
        self._listener.close()

    def accept_all(
        self, who: Identity, local: tuple[int, ...], deadline: float
    ) -> tuple[SharedMemory, list[Channel], Channel]:
        """Waits for the host's other ranks, and hands each the shared memory.

        Returns the memory, the aggregator's channel to each rank, and the leader's own channel.
        """
        with contextlib.ExitStack() as undo:
            pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            own, far_end = map(undo.enter_context, pair)
            connected = {who.rank: far_end}
            while missing := tuple(rank for rank in local if rank not in connected):
                if time.monotonic() >= deadline:
                    late = f"{name_ranks(missing)} never reached this host's leader"
                    raise DeadlineError(f"{who}: cannot join: {late}", missing)
                if peer := self._accept(missing, deadline):
                    connected[peer[0]] = undo.enter_context(peer[1])
            descriptor = shared_memory.allocate(len(local))
            try:
                for rank in local[1:]:
                    with contextlib.suppress(ConnectionError):  # The aggregator finds it gone.
                        socket.send_fds(connected[rank], [b"\0"], [descriptor])
                shared = SharedMemory(descriptor)
            finally:
                os.close(descriptor)
            undo.pop_all()
        return shared, [Channel(connected[rank]) for rank in local], Channel(own)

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


def connect_to_leader(
    who: Identity, leader: int, listener: str, deadline: float
) -> tuple[SharedMemory, Channel]:
    """Connects to the leader's listener, and returns the shared memory and the channel."""
    about = f"{who}: cannot join: this host's leader, rank {leader},"
    with contextlib.ExitStack() as undo:
        sock = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        sock.settimeout(_left(deadline))
        descriptors: list[int] = []
        try:
            sock.connect(_address(listener))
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
            shared = SharedMemory(descriptors[0])
        finally:
            os.close(descriptors[0])
        undo.pop_all()
    return shared, Channel(sock)
