"""A TCP forwarder whose onward connections belong to another user, or can go silent."""

import ctypes
import os
import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from netsum_os.addresses import split_address

_LIBC = ctypes.CDLL(None)


def socket_of(user, family=socket.AF_INET):
    """A socket belongs to the file system user of the thread that makes it."""
    before = _LIBC.setfsuid(user)
    try:
        return socket.socket(family)
    finally:
        _LIBC.setfsuid(before)


def require_other_users(user):
    with socket_of(user) as opened:
        if os.fstat(opened.fileno()).st_uid != user:
            pytest.skip("needs the right to act as another user")


@contextmanager
def forwarding(address, user=None):
    """Yields its address, and an event. While that is clear nothing passes, not even a close."""
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    passing, opened = threading.Event(), []
    passing.set()

    def copy(source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and passing.wait():
                sink.sendall(data)
        passing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket_of(user or os.geteuid(), family)
                opened.extend((near, far))
                far.connect((host, port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield SimpleNamespace(address=f"127.0.0.1:{listener.getsockname()[1]}", passing=passing)
        finally:
            passing.set()
            for each in (listener, *opened):
                with suppress(OSError), each:
                    each.shutdown(socket.SHUT_RDWR)
