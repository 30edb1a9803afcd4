"""A rank's Unix socket to its hub. It says when pieces are ready, and closes if either dies."""

import contextlib
import os
import socket
import struct
import weakref
from typing import NamedTuple

from netsum.engines.hierarchy.memory import BITMAP_BYTES
from netsum_protocol.wire import State

_NOTE = struct.Struct(f"<BH{BITMAP_BYTES}sBBI?")
_lines: "weakref.WeakSet[Line]" = weakref.WeakSet()


class Note(NamedTuple):
    """While running, a rank's next piece is ready, or the hub's next sum. Otherwise, why not."""

    state: int = State.RUNNING
    witness: int = 0
    blame: int = 0
    op: int = 0
    layer: int = 0
    words: int = 0
    filled: bool = False
    """False for a piece of zeros, which is not written."""


class Line:
    """Never blocks: at most DEPTH notes and a last one are ever unread."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.ended = False
        _lines.add(self)

    def send(self, note: Note) -> None:
        """If the other end has gone, receive finds out."""
        blame = note.blame.to_bytes(BITMAP_BYTES, "little")
        with contextlib.suppress(OSError):
            self.socket.send(_NOTE.pack(*note[:2], blame, *note[3:]), socket.MSG_NOSIGNAL)

    def receive(self) -> list[Note]:
        notes = []
        while not self.ended:
            try:
                packed = self.socket.recv(_NOTE.size)
            except BlockingIOError:
                break
            except ConnectionResetError:  # reported once, ahead of the notes that did arrive
                continue
            if packed:
                state, witness, blame, *piece = _NOTE.unpack(packed)
                notes.append(Note(state, witness, int.from_bytes(blame, "little"), *piece))
            self.ended = not packed
        return notes


def _close_inherited() -> None:
    """A forked child, such as a data loader, would hide its parent's death."""
    for line in list(_lines):
        line.socket.close()


os.register_at_fork(after_in_child=_close_inherited)
