"""Lets the owner's clients, outside the testbed's network namespace, reach a server inside it.

The servers see only the relay, and BMv2 checks nobody, so this is where others are kept out.
"""

import contextlib
import socket
import threading
from collections.abc import Callable, Collection

from netsum_os.addresses import split_address
from netsum_os.users import Callers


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
    with (
        client,
        contextlib.suppress(OSError),
        socket.create_connection(split_address(address)) as server,
    ):
        replies = _in_background(_copy, server, client)
        _copy(client, server)
        replies.join()


def _accept(
    listener: socket.socket, address: str, callers: Callers, users: Collection[int]
) -> None:
    host, port = listener.getsockname()
    while True:
        with contextlib.suppress(ConnectionError):
            client, endpoint = listener.accept()
            if callers.user(endpoint, [host], port) in users:
                _in_background(_carry, client, address)
            else:
                client.close()


def relay(listener: socket.socket, address: str, callers: Callers, users: Collection[int]) -> None:
    """Joins these users' clients of a listening socket to host:port, until the process ends.

    callers and users are those of the namespaces in which the socket was made.
    """
    _in_background(_accept, listener, address, callers, users)
