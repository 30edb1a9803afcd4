"""Starts this process's exit monitor, and gives it what to send for each group."""

import contextlib
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence

from netsum.engines.exit_monitor import process as program
from netsum.engines.pools import Address
from netsum.native import ffi, lib
from netsum.settings import Identity
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import HEADER_BYTES

_KEY_BYTES = 8


def _ended_heartbeats(who: Identity, m: pb.Membership) -> list[bytes]:
    place = {"ranks": who.world_size, "rank": who.rank, "servers": m.servers, "racks": [*m.racks]}
    name = {"group": m.group, "epoch": m.epoch, "first_seq": m.first_seq, "key": m.key}
    config, packet = ffi.new("ns_config *", place | name), ffi.new("uint8_t[]", HEADER_BYTES)
    return [
        ffi.buffer(packet, lib.ns_ended_heartbeat(config, turn, packet))[:]
        for turn in range(lib.NS_ENDED_HEARTBEATS)
    ]


class _ExitMonitor:
    """This process's handle on its exit monitor, which runs only while it has groups."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._keys: set[bytes] = set()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def register(
        self,
        sock: socket.socket,
        who: Identity,
        membership: pb.Membership,
        switches: Sequence[Address],
    ) -> bytes:
        """Hands the monitor a group's socket and last heartbeats. Returns a key for unregister."""
        key = os.urandom(_KEY_BYTES)
        message = marshal.dumps((key, list(switches), _ended_heartbeats(who, membership)))
        with self._lock:
            self._running = self._running or _start()
            self._keys.add(key)
            # If someone has killed the exit monitor, the controller is left to tell the peers.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._running[1], [message], [sock.fileno()])
        return key

    def redirect(self, key: bytes, switches: Sequence[Address]) -> None:
        """Replaces the switches through which a group's last heartbeats are to go."""
        with self._lock, contextlib.suppress(ConnectionError):
            if self._running:
                self._running[1].send(marshal.dumps((key, list(switches), [])), socket.MSG_NOSIGNAL)

    def unregister(self, key: bytes) -> None:
        with self._lock:
            self._keys.discard(key)
            if not self._running:
                return
            process, channel = self._running
            if self._keys:
                self.redirect(key, ())
            else:
                self._running = None
                with channel:
                    process.kill()
                    process.wait()

    def disown(self) -> None:
        """Lets go of the monitor in a forked child, which would otherwise hide its parent's end."""
        if self._running:
            process, channel = self._running
            channel.close()
            process.poll()  # It finds no such child, and so will not warn that one still runs.
        self._lock, self._keys, self._running = threading.RLock(), set(), None


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """In its own session, the exit monitor survives a kill of the rank's process group."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs, contextlib.ExitStack() as undo:
        undo.enter_context(ours).setblocking(True)
        theirs.setblocking(True)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", program.__file__],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        undo.pop_all()
    return process, ours


EXIT_MONITOR = _ExitMonitor()
os.register_at_fork(after_in_child=EXIT_MONITOR.disown)
