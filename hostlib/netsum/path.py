"""Opens a worker's UDP socket, and tests that packets get to the switch and back."""

import contextlib
import errno
import fcntl
import select
import socket
import struct
import time

from netsum.errors import PathError
from netsum_protocol import wire

_BUFFER_BYTES = 4 << 20
_PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 0.02

# From Linux's headers. Python's socket module lacks them.
_IP_MTU_DISCOVER, _IP_PMTUDISC_DO, _IP_MTU = 10, 2, 14
_SIOCGIFADDR = 0x8915


def open_path(host: str, port: int, words: int, seconds: float) -> socket.socket:
    """A connected socket that has carried a full packet both ways. Raises PathError."""
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        sock.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _IP_PMTUDISC_DO)
        _test(sock, host, port, words, min(seconds, _PATIENCE_SECONDS))
    except BaseException:
        sock.close()
        raise
    return sock


def _test(sock: socket.socket, host: str, port: int, words: int, seconds: float) -> None:
    switch, size = f"the switch at {host}:{port}", wire.packet_bytes(words)
    needed = (
        f"packets of {words} words need an MTU of {size + wire.IP_UDP_BYTES}: raise it, or start "
        "the fabric with fewer --words"
    )
    try:
        sock.connect((host, port))
        if not _echoes(sock, wire.HEADER_BYTES, seconds):
            raise PathError(f"{switch} does not answer: is UDP port {port} blocked?")
        if not _echoes(sock, size, seconds):
            raise PathError(
                f"only small packets come back from {switch}, so a link past {_link(sock)} has "
                f"too small an MTU, and {needed}"
            )
    except OSError as error:
        if error.errno != errno.EMSGSIZE:
            reason = error.strerror or error
            raise PathError(f"cannot reach {switch}: {reason}. Is UDP port {port} open?") from None
        mtu = sock.getsockopt(socket.IPPROTO_IP, _IP_MTU)
        raise PathError(f"{_link(sock)} to {switch} has an MTU of {mtu}, and {needed}") from None


def _echoes(sock: socket.socket, size: int, seconds: float) -> bool:
    packet = wire.Header(kind=wire.Kind.ECHO).pack().ljust(size, b"\0")
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        sock.send(packet)
        if poller.poll(1000 * _RETRY_SECONDS):
            with contextlib.suppress(BlockingIOError):
                if len(sock.recv(size + 1, socket.MSG_DONTWAIT)) == size:
                    return True
    return False


def _link(sock: socket.socket) -> str:
    """Names the interface that has the socket's address."""
    ip = sock.getsockname()[0]
    for _, name in socket.if_nameindex():
        with contextlib.suppress(OSError):
            reply = fcntl.ioctl(sock, _SIOCGIFADDR, struct.pack("40s", name.encode()))
            if socket.inet_ntoa(reply[20:24]) == ip:
                return f"link {name}"
    return f"the link from {ip}"
