"""The Unix sockets over which ranks meet.

They are abstract: they belong to the network namespace, and leave no file behind. Anyone there can
reach one or take a name, so each name ends at random, and both ends check the other's user.
"""

import contextlib
import hashlib
import os
import re
import socket
import struct
from pathlib import Path

_CREDENTIALS = struct.Struct("iII")
_ADDRESS = re.compile("@(netsum(?:-[0-9a-f]{24})+)$", re.MULTILINE)


def host() -> str:
    """An id that is equal only for processes that can meet.

    They are one user's, in one network namespace of one running kernel, under one security label.
    A process that cannot tell where it is counts as a host of its own.
    """
    task = Path("/proc/thread-self")
    try:
        marks: list[object] = [Path("/proc/sys/kernel/random/boot_id").read_bytes()]
        marks += [(task / "ns/net").stat().st_ino, os.geteuid()]
    except OSError:
        return os.urandom(16).hex()
    # Not every kernel has these two. A user's number depends on its namespace.
    with contextlib.suppress(OSError):
        marks.append((task / "ns/user").stat().st_ino)
    with contextlib.suppress(OSError):
        marks.append((task / "attr/current").read_bytes())
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32]


def _new_socket() -> socket.socket:
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    sock.setblocking(False)
    return sock


def _same_user(sock: socket.socket) -> bool:
    packed = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(packed)[1] == os.geteuid())


def _digest(name: str) -> str:
    return hashlib.sha256(repr((os.geteuid(), name)).encode()).hexdigest()[:24]


class Listener:
    """The socket on which a group's first rank waits for the others.

    They need its address, or else one of its names, of which it has at most three.
    """

    def __init__(self, *names: str) -> None:
        self.address = "-".join(["netsum", *map(_digest, names), os.urandom(12).hex()])
        self.socket = _new_socket()
        self.socket.bind(f"\0{self.address}")
        self.socket.listen(socket.SOMAXCONN)

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def accept(self) -> socket.socket | None:
        """The next connection, if there is one and it is this user's."""
        with contextlib.suppress(BlockingIOError, ConnectionError):
            sock = self.socket.accept()[0]
            if _same_user(sock):
                return sock
            sock.close()
        return None

    def close(self) -> None:
        self.socket.close()


def find(*names: str) -> list[str]:
    """The addresses that claim these names, in their order. Any may be another user's."""
    table = Path("/proc/thread-self/net/unix").read_text(encoding="latin-1")
    addresses = set(_ADDRESS.findall(table))
    return [each for digest in map(_digest, names) for each in addresses if digest in each]


def connect(address: str) -> socket.socket | None:
    """A connection to this user's listener, or None.

    Raises BlockingIOError if the listener has too many waiting.
    """
    with contextlib.ExitStack() as undo, contextlib.suppress(ConnectionError, PermissionError):
        sock = undo.enter_context(_new_socket())
        sock.connect(f"\0{address}")
        if _same_user(sock):
            undo.pop_all()
            return sock
    return None


def can_reach(address: str) -> bool:
    """Whether this process could meet the one that listens there."""
    with contextlib.suppress(BlockingIOError):
        if sock := connect(address):
            sock.close()
            return True
    return False
