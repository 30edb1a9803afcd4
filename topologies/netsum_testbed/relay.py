"""Lets clients outside the testbed's network namespace reach a server inside it."""

import contextlib
import socket
import threading
from collections.abc import Callable


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="netsum-relay", daemon=True)
    thread.start()
    return thread


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _carry(client: socket.socket, address: str) -> None:
    host, _, port = address.rpartition(":")
    with (
        client,
        contextlib.suppress(OSError),
        socket.create_connection((host, int(port))) as server,
    ):
        replies = _in_background(_copy, server, client)
        _copy(client, server)
        replies.join()


def _accept(door: socket.socket, address: str) -> None:
    while True:
        with contextlib.suppress(ConnectionError):
            _in_background(_carry, door.accept()[0], address)


def relay(door: socket.socket, address: str) -> None:
    """Joins each client of a listening socket to host:port, for as long as the process lives."""
    _in_background(_accept, door, address)
