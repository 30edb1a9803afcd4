"""The ranks of a group hear from each other through its Gloo, which outlives PyTorch's store."""

import contextlib
import time
import zlib
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor

from netsum.errors import DeadlineError, PeerLostError
from netsum.settings import Identity
from netsum.torch.calls.transfer import Message
from netsum.torch.carriers.gloo import Gloo
from netsum_protocol.units import name_ranks

_NOTE_BYTES = 512
_LEFT = "\x04"
_INSTANT = timedelta(milliseconds=1)


def _note(text: str = "") -> Tensor:
    padded = text.encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES, b"\0")
    return torch.frombuffer(bytearray(padded), dtype=torch.uint8)


def _text(note: Tensor) -> str:
    return note.numpy().tobytes().rstrip(b"\0").decode(errors="ignore")


def _until(deadline: float) -> timedelta:
    """Gloo rounds down to milliseconds, and takes zero for no limit."""
    return timedelta(seconds=max(0.0, deadline - time.monotonic())) + 2 * _INSTANT


class RollCall:
    """One rank's part in rounds in which each sends a note to every other. Nobody polls.

    A rank that has ended is missed at once, since its connections close.
    """

    def __init__(self, who: Identity, gloo: Gloo, token: str) -> None:
        """token is random and the same on every rank, so the program's own tags are others."""
        self._who, self._gloo = who, gloo
        self._tag = 1 << 30 | zlib.crc32(token.encode()) >> 3
        self._peers = [rank for rank in range(who.world_size) if rank != who.rank]

    def first_trouble(self, mine: str, deadline: float) -> str:
        """Returns what went wrong for the lowest rank that had any trouble, or "".

        Raises PeerLostError, or DeadlineError with the ranks that did not answer.
        """
        notes = {peer: _note() for peer in self._peers}
        coming = self._post(lambda peer: self._gloo.receive(notes[peer], peer, self._tag))
        notes[self._who.rank] = _note(mine)
        sent = self._send(notes[self._who.rank])
        if gone := [peer for peer in self._peers if peer not in coming]:
            raise self._lost(gone)
        for peer, message in coming.items():
            if message.outcome(_until(deadline)):
                if time.monotonic() < deadline:
                    raise self._lost([peer])
                late = tuple(each for each in coming if coming[each].outcome(_INSTANT))
                cause = f"the group's first call timed out, waiting for {name_ranks(late)}"
                raise DeadlineError(f"{self._who}: {cause}", late)
            if _text(notes[peer]) == _LEFT:
                raise PeerLostError(f"{self._who}: rank {peer} left before this call", (peer,))
        for message in sent:
            message.outcome(_until(deadline))
        return next(filter(None, (_text(notes[rank]) for rank in sorted(notes))), "")

    def leave(self) -> None:
        """Answers the next round in advance, with word that this rank has left."""
        self._send(_note(_LEFT))

    def _send(self, note: Tensor) -> list[Message]:
        sent = list(self._post(lambda peer: self._gloo.send(note, peer, self._tag)).values())
        self._gloo.kept += sent
        return sent

    def _post(self, start: Callable[[int], Message]) -> dict[int, Message]:
        """A message for each peer whose connection is still open."""
        messages = {}
        for peer in self._peers:
            with contextlib.suppress(RuntimeError):
                messages[peer] = start(peer)
        return messages

    def _lost(self, ranks: list[int]) -> PeerLostError:
        cause = "stopped answering before the group's first call"
        return PeerLostError(f"{self._who}: {name_ranks(ranks)} {cause}", tuple(ranks))
