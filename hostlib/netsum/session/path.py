"""Opens a worker's UDP socket, and tests that packets get to the switch and back."""

import contextlib
import errno
import logging
import select
import socket
import time

from netsum.engines.pools import Address
from netsum.errors import PathError
from netsum_protocol import interfaces, mtu, wire

_BUFFER_BYTES = 4 << 20
_TEST_SECONDS = 5.0
_RETRY_SECONDS = 0.02

_log = logging.getLogger("netsum")


def open_path(
    host: str, port: int, words: int, seconds: float, may_fragment: bool = False, tested: str = ""
) -> tuple[socket.socket, Address]:
    """A socket on an IP address that has carried a full packet both ways, and the switch's address.

    The socket is bound and not connected, since it may have a pool of switches to talk to.
    may_fragment says that the switch's port is a socket, for which IP joins fragments.
    tested is an IP address from which the path is known to work, and needs no test.
    Raises PathError.
    """
    # Only a connected socket learns the route's address and MTU, and hears of a closed port.
    with _new_socket(may_fragment) as probe:
        _test(probe, host, port, words, min(seconds, _TEST_SECONDS), tested)
        source, switch = probe.getsockname()[0], probe.getpeername()
    with contextlib.ExitStack() as undo:
        sock = undo.enter_context(_new_socket(may_fragment))
        sock.bind((source, 0))
        undo.pop_all()
    return sock, switch


def _new_socket(may_fragment: bool) -> socket.socket:
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    mtu.allow_fragments(sock, may_fragment)
    return sock


def _test(
    sock: socket.socket, host: str, port: int, words: int, seconds: float, tested: str
) -> None:
    switch, size = f"the switch at {host}:{port}", wire.packet_bytes(words)
    try:
        sock.connect((host, port))
        if sock.getsockname()[0] == tested:
            return
        if not _echoes(sock, wire.HEADER_BYTES, seconds):
            raise PathError(f"{switch} does not answer: is UDP port {port} blocked?")
        if not _echoes(sock, size, seconds):
            raise PathError(f"only small packets come back from {switch}: {_narrow(sock, words)}")
    except OSError as error:
        if error.errno != errno.EMSGSIZE:
            reason = error.strerror or error
            raise PathError(f"cannot reach {switch}: {reason}. Is UDP port {port} open?") from None
        raise PathError(f"full packets cannot go to {switch}: {_narrow(sock, words)}") from None
    if mtu.of_socket(sock) < mtu.needed(words):
        _log.warning(
            "netsum: packets to %s are fragmented, which is slower: %s",
            switch,
            _narrow(sock, words),
        )


def _narrow(sock: socket.socket, words: int) -> str:
    """Names the link that is too narrow, and the build that fits it."""
    ip, known, needed = sock.getsockname()[0], mtu.of_socket(sock), mtu.needed(words)
    link = f"link {name}" if (name := interfaces.holding(ip)) else f"the link from {ip}"
    cause = f"the path from {link} has an MTU of {known}"
    if known >= needed:
        # That link says nothing of its MTU, so the advice is for the next that is common.
        cause = f"a link past {link} has too small an MTU"
        known = next((n for n in (mtu.ETHERNET_MTU, mtu.TUNNEL_MTU) if n < needed), needed - 1)
    return (
        f"{cause}, and packets of {words} words need an MTU of {needed}. Raise it, or start the "
        f"fabric with --words {mtu.fitting(known, mtu.BUILD_WORDS)}"
    )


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
