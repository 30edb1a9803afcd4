"""One rank's packets, in and out. A position counts chunks from 0; seq = first_seq + position."""

import contextlib
import socket
from collections.abc import Iterator
from typing import Any

from netsum.engine import Config, Counters
from netsum.scapy.layers import WORD, Netsum, Words
from netsum_protocol.wire import HEADER_BYTES, VERSION, Kind, packet_bytes


class Link:
    def __init__(self, config: Config, sock: socket.socket) -> None:
        self.config = config
        self.full = (1 << config.ranks) - 1
        self.counters = Counters()
        self.corrupt = 0
        """Bad checks since the last result."""
        self.reminder = config.reminder
        """In seconds, and 0 while the switch tracks arrivals. It follows the policy."""
        self._socket = sock
        self._size = packet_bytes(config.words)
        sock.setblocking(False)

    def seq(self, position: int) -> int:
        return (self.config.first_seq + position) & WORD

    def position(self, seq: int, near: int) -> int:
        """The nearest position that has this seq. Negative before the group's first chunk."""
        half = 1 << 31
        return near + ((seq - self.seq(near) + half) & WORD) - half

    def send(
        self, kind: Kind, target: int, position: int, words: list[int] | None = None, **fields: Any
    ) -> None:
        packet = Netsum(
            kind=kind,
            group=self.config.group,
            epoch=self.config.epoch,
            source=self.config.rank,
            target=target,
            seq=self.seq(position),
            **fields,
        )
        if words:
            packet /= Words(words=words)
        # A full buffer or an absent switch loses the packet, as a link might.
        with contextlib.suppress(OSError):
            self.counters.bytes_sent += self._socket.send(bytes(packet))

    def receive(self, limit: int) -> Iterator[Netsum]:
        """The group's packets among the next datagrams that are waiting."""
        for _ in range(limit):
            try:
                datagram = self._socket.recv(self._size + 1)
            except OSError:
                return
            if len(datagram) in (HEADER_BYTES, self._size) and self._is_ours(p := Netsum(datagram)):
                self.counters.bytes_received += len(datagram)
                yield p
            else:
                self.counters.foreign += 1

    def read(self, packet: Netsum) -> list[int] | None:
        """The packet's words, or None if its check fails."""
        if packet.check == packet.expected_check():
            return packet.carried() or [0] * self.config.words
        self.counters.corrupt += 1
        self.corrupt += 1
        return None

    def _is_ours(self, p: Netsum) -> bool:
        # A partial sum's source may be a rank of the group that evicted it.
        return (
            (p.version, p.group, p.epoch) == (VERSION, self.config.group, self.config.epoch)
            and not p.bitmap & ~self.full
            and (p.kind == Kind.PARTIAL or p.source < self.config.ranks)
        )
