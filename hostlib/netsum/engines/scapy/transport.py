"""The transport: one rank's packets, in and out.

A position counts chunks from 0, and seq = first_seq + position.
"""

import contextlib
import socket
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from netsum.engines.interface import Config, Counters
from netsum.engines.pools import Pool
from netsum.engines.scapy.corruption import CorruptionJudge
from netsum.engines.scapy.paths import Paths
from netsum.scapy.layers import WORD, Netsum, Words, mix
from netsum_protocol.wire import HEADER_BYTES, LANES, VERSION, Flag, Kind, State, packet_bytes

INBOX = 1024
"""The most datagrams that are read and not yet parsed."""


class Transport:
    """One rank's socket, with its place in the group and its counters.

    At level 0 the members are the ranks of this rack, and at level 1 they are the racks.
    """

    def __init__(self, config: Config, sock: socket.socket, pool: Pool | None = None) -> None:
        """With no pool, the socket is connected to the only switch."""
        self.config = config
        self.racks = config.racks or (0,) * config.ranks
        rack = self.racks[config.rank]
        self.local_ranks = [rank for rank, its in enumerate(self.racks) if its == rack]
        self.me = (self.local_ranks.index(config.rank), rack)
        self.size = (len(self.local_ranks), max(self.racks) + 1)
        self.full = [(1 << size) - 1 for size in self.size]
        self.top = int(self.size[1] > 1)
        """The level at which a sum is a result."""
        self.paths = Paths(pool, config.ring, bool(self.top)) if pool else None
        self.counters = Counters()
        self.corruption = CorruptionJudge()
        self._socket = sock
        self._size = packet_bytes(config.words)
        self._inbox: OrderedDict[bytes, None] = OrderedDict()
        sock.setblocking(False)

    def seq(self, position: int) -> int:
        return (self.config.first_seq + position) & WORD

    def position(self, seq: int, near: int) -> int:
        """The nearest position that has this seq. Negative before the group's first chunk."""
        half = 1 << 31
        return near + ((seq - self.seq(near) + half) & WORD) - half

    def reducer(self, level: int, position: int) -> int:
        """Over racks: the rack's delegate for the chunk's lane, then the rack that finishes it."""
        seq = self.seq(position)
        return ((mix(seq) if level else seq % LANES) if self.top else seq) % self.size[level]

    def reduces(self, level: int, position: int) -> bool:
        return all(self.reducer(each, position) == self.me[each] for each in range(level + 1))

    def send(
        self,
        kind: Kind,
        target: int,
        position: int,
        words: list[int] | None = None,
        level: int = 0,
        via: int = 0,
        **fields: Any,
    ) -> None:
        """via is a switch's id. By default it is the chunk's, or the next for a heartbeat."""
        fields.setdefault("global_rank", self.config.rank if self.top else 0)
        packet = Netsum(
            kind=kind,
            group=self.config.group,
            epoch=self.config.epoch,
            source=self.me[level],
            target=target,
            seq=self.seq(position),
            level=level,
            **fields,
        )
        if words:
            packet /= Words(words=words)
        # The leaf admits a packet by its sender's rank, and names the rack in those that go up.
        packet.check = fields.get(
            "check", packet.expected_check(self._rack(packet), self.config.key)
        )
        packet.source = self.me[0]
        if int(packet.flags) & Flag.OWNED:
            packet.global_rank = packet.header_check(self.config.key)
        # A full buffer or an absent switch loses the packet, as a link might.
        with contextlib.suppress(OSError):
            if paths := self.paths:
                signal = kind in (Kind.HEARTBEAT, Kind.AVOID)
                via = via or (paths.in_turn((kind, level)) if signal else paths.of(position))
                # A peer may be asking by any switch, so heartbeats put each in doubt in turn.
                if kind in (Kind.HEARTBEAT, Kind.PROBE):
                    paths.doubt(via)
                self.counters.bytes_sent += self._socket.sendto(bytes(packet), paths.addresses[via])
            else:
                self.counters.bytes_sent += self._socket.send(bytes(packet))

    @property
    def backlogged(self) -> bool:
        return bool(self._inbox)

    def receive(self, limit: int) -> Iterator[Netsum]:
        """The group's packets among the next datagrams that are waiting."""
        self._fill_inbox()
        for _ in range(min(limit, len(self._inbox))):
            datagram, _ = self._inbox.popitem(last=False)
            if len(datagram) in (HEADER_BYTES, self._size) and self._is_ours(p := Netsum(datagram)):
                self.counters.bytes_received += len(datagram)
                yield p
            else:
                self.counters.foreign += 1

    def read(self, packet: Netsum) -> list[int] | None:
        """The packet's words, or None if its check fails."""
        if self._judge(packet.check_holds(self._rack(packet), self.config.key)):
            return packet.carried() or [0] * self.config.words
        return None

    def read_receipt(self, packet: Netsum) -> bool:
        """Whether its header check holds."""
        return self._judge(packet.global_rank == packet.header_check(self.config.key))

    def read_signal(self, packet: Netsum) -> bool:
        """Whether the check of a heartbeat or an AVOID holds."""
        intact = packet.check_holds(key=self.config.key) and packet.op <= max(State)
        if not intact:
            self.counters.corrupt += 1
            self.corruption.on_bad_heartbeat()
        return bool(intact)

    def _judge(self, intact: bool) -> bool:
        if not intact:
            self.counters.corrupt += 1
            self.corruption.on_bad_packet()
        return intact

    def _fill_inbox(self) -> None:
        """Copies that wait together count as one. Parsing and answering each of a faster peer's
        repeated probes would delay the repair, and so bring more of them."""
        with contextlib.suppress(OSError):
            for _ in range(INBOX - len(self._inbox)):
                datagram, sender = self._socket.recvfrom(self._size + 1)
                if self.paths and not self.paths.knows(sender):
                    self.counters.foreign += 1
                else:
                    self._inbox[datagram] = None

    def _bitmap_level(self, packet: Netsum) -> int:
        """A result counts the top level's members, at whichever level it travels."""
        return self.top if packet.kind == Kind.RESULT else int(packet.level)

    def _rack(self, packet: Netsum) -> tuple[int, int] | None:
        """This rack's number and size, if the packet's check depends on them."""
        return (self.me[1], self.size[0]) if self._bitmap_level(packet) < self.top else None

    def _is_ours(self, p: Netsum) -> bool:
        # A heartbeat may blame the ranks of another rack, and a partial sum's source may be a rank
        # of the group that evicted it.
        return (
            (p.version, p.group, p.epoch) == (VERSION, self.config.group, self.config.epoch)
            and p.level <= self.top
            and (p.kind == Kind.HEARTBEAT or not p.bitmap & ~self.full[self._bitmap_level(p)])
            and (p.kind == Kind.PARTIAL or p.source < self.size[p.level])
        )
