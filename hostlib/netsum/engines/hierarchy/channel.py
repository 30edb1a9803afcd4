"""A rank's Unix socket to its host's aggregator, which also closes if either end dies."""

import contextlib
import os
import socket
import struct
import weakref
from typing import NamedTuple

from netsum.engines.hierarchy.shared_memory import BITMAP_BYTES
from netsum_protocol.wire import State

_MESSAGE = struct.Struct(f"<BH{BITMAP_BYTES}sBBI?")
_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()


class Message(NamedTuple):
    """What a channel carries: word that the next piece or sum is ready, or why the sender ended."""

    state: int = State.RUNNING
    witness: int = 0
    blame: int = 0
    op: int = 0
    layer: int = 0
    words: int = 0
    filled: bool = False
    """False for a piece of zeros, which is not written."""


class Channel:
    """One end of the socket between a rank and its aggregator.

    It never blocks, since at most DEPTH messages and a last one are ever unread.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.ended = False
        _channels.add(self)

    def send(self, message: Message) -> None:
        """Sends a message. If the other end has gone, receive finds out."""
        blame = message.blame.to_bytes(BITMAP_BYTES, "little")
        with contextlib.suppress(OSError):
            self.socket.send(_MESSAGE.pack(*message[:2], blame, *message[3:]), socket.MSG_NOSIGNAL)

    def receive(self) -> list[Message]:
        """Returns the messages that have come, and sets ended if the other end has closed."""
        messages = []
        while not self.ended:
            try:
                packed = self.socket.recv(_MESSAGE.size)
            except BlockingIOError:
                break
            except ConnectionResetError:  # reported once, ahead of the messages that did arrive
                continue
            if packed:
                state, witness, blame, *piece = _MESSAGE.unpack(packed)
                messages.append(Message(state, witness, int.from_bytes(blame, "little"), *piece))
            self.ended = not packed
        return messages


def _close_inherited() -> None:
    """A forked child, such as a data loader, would hide its parent's death."""
    for channel in list(_channels):
        channel.socket.close()


os.register_at_fork(after_in_child=_close_inherited)
