"""The reducer, which finishes in software the chunks that a switch could not, and answers probes.

At the top level its sum is the result. Below that it is the rack's delegate: its sum goes up, and
it acts for the rack at level 1 as a worker does for itself at level 0.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netsum.engines.scapy.reminders import Reminders
from netsum.engines.scapy.transport import Transport
from netsum.engines.scapy.worker import GAP_RTO, STALL_RTO, Result, Worker, contribution_kind
from netsum.scapy.layers import Netsum, ranks_in
from netsum_protocol.wire import TARGET_ALL, Flag, Kind, Op


@dataclass
class OpenSum:
    """A sum that still lacks members."""

    words: list[int] = field(default_factory=list)
    bitmap: int = 0
    waiting: set[int] = field(default_factory=set)
    """The members whose probes are unanswered."""
    ask_at: float = 0.0
    rto: float = GAP_RTO
    last_rank: int = 0
    asked: bool = False
    """Whether the reducer above wants it, rather than the spine."""

    def may_ask(self, now: float) -> bool:
        """The last replies may only be slow, and asking again would make them slower."""
        if now < self.ask_at:
            return False
        self.ask_at, self.rto = now + self.rto, min(2 * self.rto, STALL_RTO)
        return True


def combine(op: int, first: list[int], second: list[int]) -> list[int]:
    a, b = np.array(first, np.uint32), np.array(second, np.uint32)
    if op == Op.SUM:
        a += b
    elif op == Op.MAX32:
        np.maximum(a, b, out=a)
    else:
        paired = len(a) // 2 * 2
        wide = a[:paired].view(np.uint64)
        np.maximum(wide, b[:paired].view(np.uint64), out=wide)
    words: list[int] = a.tolist()
    return words


class Reducer:
    """One rank's open sums, at both levels."""

    def __init__(self, transport: Transport, worker: Worker, reminders: Reminders) -> None:
        self._transport = transport
        self._worker = worker
        self._sums: dict[tuple[int, int], OpenSum] = {}
        """By level and position."""
        self._reminders = reminders

    def on_partial(self, packet: Netsum, position: int, now: float) -> None:
        transport, level = self._transport, packet.level
        held = self._open(level, position)
        if not held or not packet.bitmap & ~held.bitmap or not (words := transport.read(packet)):
            return
        if int(packet.flags) & Flag.EVICTED:
            evicted_by, rival = transport.counters.evicted_by, packet.aux >> 16
            evicted_by[rival] = evicted_by.get(rival, 0) + 1
        else:
            held.last_rank = (
                packet.global_rank if transport.top else packet.source
            ) % transport.config.ranks

        if not held.bitmap & ~packet.bitmap:
            # It has every member that the open sum has, so it takes its place.
            held.words = words
        elif not held.bitmap & packet.bitmap:
            held.words = combine(packet.op, held.words, words)
        else:
            # The two cannot be told apart again, and the switch no longer has these members.
            self._ask(packet.bitmap & ~held.bitmap, level, position)
            return
        held.bitmap |= packet.bitmap

        if held.bitmap != transport.full[level] or position not in self._worker.in_flight:
            self._reminders.start(level, position, now)
        elif level < transport.top:
            self._send_up(held, position)
        else:
            result = Result(words=held.words, op=packet.op, reduced=True, last_rank=held.last_rank)
            self._worker.accept(position, result, now)
            self._worker.send_result(position, TARGET_ALL, level)
            for each in range(level + 1):
                self._sums.pop((each, position), None)

    def on_probe(self, packet: Netsum, position: int, now: float) -> None:
        transport, level, urgent = (
            self._transport,
            packet.level,
            int(packet.flags) & Flag.URGENT.value,
        )
        if position in self._worker.results:
            self._worker.resend_result(position, packet.source, level)
            return
        # While the tracker lacks a member, it is late, or will learn so from its own probe.
        held = self._open(level, position)
        if not held or transport.full[level] & ~packet.aux:
            return
        # With no tracker, nothing says that the others have sent it, until the prober insists.
        if self._reminders.enabled and not urgent:
            self._reminders.start(level, position, now)
            return
        held.waiting.add(packet.source)
        if not held.may_ask(now):
            return
        if level < transport.top:
            # The whole rack has sent it, so the delegate probes in the rack's name.
            self._send(Kind.PROBE, transport.reducer(1, position), 1, position, flags=urgent)
            return
        # The replies go round the tracker, so nothing would close a slot that the chunk may hold.
        if urgent:
            self._flush(level, position)
        self._ask(transport.full[level] & ~held.bitmap, level, position)

    def gather(self, position: int, now: float) -> None:
        """This rank owns the chunk and was sent a receipt: the sum is lost, and it adds another."""
        if (held := self._open(0, position)) and held.may_ask(now):
            self._ask(self._transport.full[0] & ~held.bitmap, 0, position)

    def on_ask(self, packet: Netsum, position: int) -> None:
        """For the rack's sum. One that the leaf finished left no copy, and is gathered again."""
        if packet.kind == Kind.ASK and position in self._worker.results:
            self._worker.resend_result(position, packet.source, 1)
        if not (held := self._open(0, position)):
            return
        held.asked |= packet.kind == Kind.ASK
        if missing := self._transport.full[0] & ~held.bitmap:
            self._flush(0, position)
            self._ask(missing, 0, position)
        elif position in self._worker.in_flight:
            self._transport.counters.retransmits += 1
            self._send_up(held, position)

    def after_result(self, packet: Netsum, position: int) -> None:
        """Passes a result from a switch or from a peer to the members that wait for it."""
        transport = self._transport
        for level in range(transport.top + 1) if position in self._worker.results else ():
            held = self._sums.pop((level, position), None)
            # One that came down from the spine has been to the whole rack.
            if not held or level < packet.level:
                continue
            for member in held.waiting - {transport.me[level]}:
                self._worker.resend_result(position, member, level)
            if held.asked and not transport.reduces(1, position):
                self._worker.resend_result(position, transport.reducer(1, position), 1)

    def remind(self, now: float) -> None:
        """A rank that comes after the flush may claim the slot again. Its probe brings another."""
        for key in self._reminders.take_due(now):
            if key in self._sums:
                self._flush(*key)
                self._transport.counters.reminders += 1

    def _open(self, level: int, position: int) -> OpenSum | None:
        """None if the chunk is finished, is another rank's, or cannot be in flight."""
        # A peer is at most a ring ahead.
        possible = 0 <= position - self._worker.base < 2 * self._transport.config.ring
        mine = self._transport.reduces(level, position) or self._worker.owns(position)
        if position in self._worker.results or not (possible and mine):
            return None
        return self._sums.setdefault((level, position), OpenSum())

    def _send_up(self, held: OpenSum, position: int) -> None:
        op = self._worker.in_flight[position].run.c.op
        self._send(
            Kind.PARTIAL if held.asked else contribution_kind(op),
            self._transport.reducer(1, position),
            1,
            position,
            words=held.words,
            bitmap=1 << self._transport.me[1],
            op=op,
            # If this packet closes the spine's slot, the result tells the ranks of the detour.
            flags=0 if held.asked else Flag.REDUCED.value,
            aux=held.last_rank,
            global_rank=held.last_rank,
        )

    def _flush(self, level: int, position: int) -> None:
        self._send(Kind.FLUSH, self._transport.me[level], level, position)

    def _ask(self, members: int, level: int, position: int) -> None:
        for member in ranks_in(members):
            self._send(Kind.ASK, member, level, position)

    def _send(self, kind: Kind, target: int, level: int, position: int, **fields: Any) -> None:
        layer = self._worker.layer(position)
        self._transport.send(kind, target, position, level=level, layer=layer, **fields)
