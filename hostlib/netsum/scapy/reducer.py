"""The reducer: finishes in software the chunks that the switch could not, and answers probes."""

from dataclasses import dataclass, field

import numpy as np

from netsum.scapy.layers import Netsum, ranks_in
from netsum.scapy.link import Link
from netsum.scapy.worker import GAP_PATIENCE, Result, Worker
from netsum_protocol.wire import TARGET_ALL, Flag, Kind, Op


@dataclass
class OpenSum:
    words: list[int] = field(default_factory=list)
    bitmap: int = 0
    waiting: set[int] = field(default_factory=set)
    """The ranks whose probes are unanswered."""
    ask_at: float = 0.0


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
    def __init__(self, link: Link, worker: Worker) -> None:
        self._link = link
        self._worker = worker
        self._sums: dict[int, OpenSum] = {}
        self._reminders: dict[int, float] = {}
        """When each is due, by position."""

    def on_partial(self, packet: Netsum, position: int, now: float) -> None:
        held = self._open(position)
        if not held or not packet.bitmap & ~held.bitmap or not (words := self._link.read(packet)):
            return
        if int(packet.flags) & Flag.EVICTED:
            evicted_by, rival = self._link.counters.evicted_by, packet.aux >> 16
            evicted_by[rival] = evicted_by.get(rival, 0) + 1

        if not held.bitmap & ~packet.bitmap:
            # It has every rank that the open sum has, so it takes its place.
            held.words = words
        elif not held.bitmap & packet.bitmap:
            held.words = combine(packet.op, held.words, words)
        else:
            # The two cannot be told apart again, and the switch no longer has these ranks.
            self._ask(packet.bitmap & ~held.bitmap, position)
            return
        held.bitmap |= packet.bitmap

        if held.bitmap == self._link.full and position in self._worker.flights:
            del self._sums[position]
            result = Result(held.words, packet.op, True, ranks_in(packet.bitmap)[0])
            self._worker.accept(position, result, now)
            self._worker.send_result(position, TARGET_ALL)
        else:
            self._remind_later(position, now)

    def on_probe(self, packet: Netsum, position: int, now: float) -> None:
        if position in self._worker.results:
            self._worker.resend_result(position, packet.source)
            return
        # While the tracker lacks a rank, that rank is late, or will learn so from its own probe.
        held = self._open(position)
        if not held or self._link.full & ~packet.aux:
            return
        # With no tracker, nothing says that the others have sent it, until the prober insists.
        if self._link.reminder and not int(packet.flags) & Flag.URGENT:
            self._remind_later(position, now)
            return
        held.waiting.add(packet.source)
        if now < held.ask_at:
            return
        held.ask_at = now + GAP_PATIENCE
        # The replies go round the tracker, so nothing would close a slot that the chunk may hold.
        if int(packet.flags) & Flag.URGENT:
            self._link.send(Kind.FLUSH, self._link.config.rank, position)
        self._ask(self._link.full & ~held.bitmap, position)

    def after_result(self, position: int) -> None:
        """Passes a result from the switch or from a peer to the ranks that probed for it."""
        if position in self._worker.results and (held := self._sums.pop(position, None)):
            for rank in held.waiting - {self._link.config.rank}:
                self._worker.resend_result(position, rank)

    def remind(self, now: float) -> None:
        """A rank that comes after the flush may claim the slot again. Its probe brings another."""
        for position in [p for p, due in self._reminders.items() if now >= due]:
            del self._reminders[position]
            if position in self._sums:
                self._link.send(Kind.FLUSH, self._link.config.rank, position)
                self._link.counters.reminders += 1

    def _remind_later(self, position: int, now: float) -> None:
        if self._link.reminder:
            self._reminders.setdefault(position, now + self._link.reminder)

    def _open(self, position: int) -> OpenSum | None:
        """None if the chunk is finished or cannot be in flight: a peer is at most a ring ahead."""
        ahead = position - self._worker.base
        if position in self._worker.results or not 0 <= ahead < 2 * self._link.config.ring:
            return None
        return self._sums.setdefault(position, OpenSum())

    def _ask(self, ranks: int, position: int) -> None:
        for rank in ranks_in(ranks):
            self._link.send(Kind.ASK, rank, position)
