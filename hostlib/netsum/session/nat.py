"""Finds a worker's socket as the switch sees it, and keeps a NAT's mapping for it alive."""

import contextlib
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable
from itertools import count

from netsum.engines.pools import Address
from netsum.errors import PathError
from netsum_protocol import bindings, wire
from netsum_protocol.v1 import controller_pb2 as pb

_FIRST_WAIT_SECONDS, _RETRY_SECONDS = 0.001, 0.02
KEEPALIVE_SECONDS = 5.0
"""Linux forgets a mapping that has been idle for 30 s."""
_IP_RECVERR = 11
"""From Linux's headers. Python's socket module lacks it."""
_ECHO = wire.Header(kind=wire.Kind.ECHO).pack()

Ask = Callable[[pb.LocateRequest, float], pb.Location]


def locate(
    sock: socket.socket, switch: Address, path: pb.Path, ask: Ask, seconds: float
) -> pb.Location:
    """Returns the socket's address as the switch sees it, or raises PathError.

    ask calls the controller's Locate.
    """
    host, udp_port = sock.getsockname()
    nonce, deadline = secrets.token_bytes(bindings.NONCE_BYTES), time.monotonic() + seconds
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    sock.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, not path.sockets)
    try:
        for attempt in count():
            # An offer in an ICMP error also fails the socket's next call.
            with contextlib.suppress(OSError):
                sock.sendto(bindings.request(nonce) if path.sockets else _ECHO, switch)
            request = pb.LocateRequest(host=host, udp_port=udp_port, nonce=nonce, attempt=attempt)
            if (location := ask(request, max(deadline - time.monotonic(), 0))).host:
                return location
            until = time.monotonic() + (_RETRY_SECONDS if attempt else _FIRST_WAIT_SECONDS)
            while (left := until - time.monotonic()) > 0:
                if poller.poll(1000 * left) and (offered := _read_offer(sock, switch)):
                    return offered
            if until > deadline and attempt:
                break
    finally:
        sock.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 0)
        sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    why = "the switch passes the controller no binding request: is it of this version?"
    if not path.sockets:
        why = (
            f"no port of the switch leads to {host}, or to a NAT for it. A NAT that changes the "
            "port must let related ICMP through"
        )
    raise PathError(
        f"cannot find this rank's address, as the switch sees it, in {seconds:.3g} s: {why}"
    )


def _read_offer(sock: socket.socket, switch: Address) -> pb.Location | None:
    for queue in (socket.MSG_ERRQUEUE, 0):
        with contextlib.suppress(OSError):
            packet, sender = sock.recvfrom(256, queue | socket.MSG_DONTWAIT)
            if sender == switch and (offered := bindings.offered(packet)):
                return offered
    return None


class Keepalive:
    """A thread that sends the switch an echo at intervals, so that a NAT keeps its mapping.

    A rank sends nothing else while its peers gather. After that its heartbeats do as much.
    """

    def __init__(self, sock: socket.socket, switch: Address) -> None:
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(sock, switch), name="netsum-keepalive", daemon=True
        )
        self._thread.start()

    def _run(self, sock: socket.socket, switch: Address) -> None:
        while not self._closing.wait(KEEPALIVE_SECONDS):
            with contextlib.suppress(OSError):
                sock.sendto(_ECHO, socket.MSG_DONTWAIT, switch)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
