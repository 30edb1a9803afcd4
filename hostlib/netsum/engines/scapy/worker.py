"""The worker, which sends each chunk once, takes in results, and probes for missing ones."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from netsum.codec.runs import Run
from netsum.engines.scapy.reminders import Reminders
from netsum.engines.scapy.transport import Transport
from netsum.native import ffi, lib
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import TARGET_ALL, Flag, Kind, Op

MAX_WINDOW = 16
"""Scapy takes milliseconds over a packet, so a larger window only queues."""
STALL_RTO = 0.25
"""Seconds to wait for a result when no later one has come: a peer is usually just late."""
GAP_RTO = 0.03
"""The same, once a later one has come."""
BACKLOG_GRACE = 1.0
"""Seconds added to both while packets wait to be parsed."""
TRACKER_PROBES = 3
"""After this many probes the tracker is no longer trusted."""


@dataclass
class SentChunk:
    """A chunk with no result yet. Its input is intact, so it is encoded again to be resent."""

    run: Run
    chunk: int
    probe_at: float
    probes: int = 0


@dataclass(frozen=True, kw_only=True)
class Result:
    """A chunk's finished sum."""

    words: list[int]
    op: int
    reduced: bool
    last_rank: int


class Worker:
    """One rank's window of chunks, and its ring of results."""

    def __init__(self, transport: Transport, reminders: Reminders) -> None:
        self._transport, self._reminders = transport, reminders
        self._config = transport.config
        self._unsent: deque[Run] = deque()
        self._overtaken = 0
        self._layers = [0] * transport.config.ring
        self.in_flight: dict[int, SentChunk] = {}
        self.results: dict[int, Result] = {}
        """The last ring of results, kept for slower peers."""
        # Every result before base is in; chunks before next are sent; before end, submitted.
        self.base = self.next = self.end = 0
        self.set_window(transport.config.window)

    def set_window(self, window: int) -> None:
        self._window = max(1, min(window, self._config.ring, MAX_WINDOW))

    def submit(self, run: Run) -> None:
        if run.c.chunks:
            self._unsent.append(run)
            self.end += run.c.chunks

    def drop_runs(self) -> None:
        self._unsent.clear()
        self.in_flight.clear()

    def fill_window(self, now: float) -> None:
        while self._unsent and self.next - self.base < self._window:
            run = self._unsent[0]
            self.in_flight[self.next] = SentChunk(run, run.c.sent, now + STALL_RTO)
            self._layers[self.next % self._config.ring] = run.c.layer
            self._contribute(self.next, Kind.CONTRIBUTION)
            self.next += 1
            run.c.sent += 1
            if run.c.sent == run.c.chunks:
                self._unsent.popleft()

    def on_result(self, packet: Netsum, position: int, now: float) -> None:
        if (
            position not in self.in_flight
            or packet.bitmap != self._transport.full[self._transport.top]
        ):
            return
        if words := self._transport.read(packet):
            reduced = bool(int(packet.flags) & Flag.REDUCED)
            from_host = reduced or int(packet.flags) & Flag.URGENT
            closer = packet.global_rank if self._transport.top else packet.source
            last_rank = (packet.aux if from_host else closer) % self._config.ranks
            result = Result(words=words, op=packet.op, reduced=reduced, last_rank=last_rank)
            self.accept(position, result, now)

    def accept(self, position: int, result: Result, now: float) -> None:
        sent = self.in_flight.pop(position)
        self.results[position] = result
        self.results.pop(position - self._config.ring, None)
        lib.ns_decode(sent.run.c, sent.chunk, self._config.words, result.words)
        sent.run.c.last_rank = result.last_rank
        sent.run.c.received += 1
        self.base = min(self.in_flight, default=self.next)

        counters = self._transport.counters
        counters.chunks += 1
        counters.reducer_chunks += result.reduced
        counters.switch_chunks += not result.reduced
        self._transport.corruption.on_result()

        # Every rank sends in order, so an earlier chunk with no result is lost, or is on its way
        # through a reducer, perhaps waiting for a reminder.
        for earlier in self.in_flight.keys() & range(self._overtaken, position):
            self.in_flight[earlier].probe_at = now + self._reminders.delay_first_probe(GAP_RTO)
        self._overtaken = max(self._overtaken, position + 1)
        # While results come there is no stall, however long the later chunks have waited.
        for later in self.in_flight.keys() & range(self._overtaken, self.next):
            self.in_flight[later].probe_at = now + STALL_RTO

    def on_ask(self, packet: Netsum, position: int) -> None:
        """The switch wants the contribution again through the tracker. The reducer wants it
        directly, and would rather have the result."""
        if position in self.in_flight:
            self._transport.counters.retransmits += 1
            resend = packet.kind == Kind.RESEND
            self._contribute(position, Kind.CONTRIBUTION if resend else Kind.PARTIAL)
        elif packet.kind == Kind.ASK and position in self.results:
            self.resend_result(position, packet.source)

    def on_held(self, packet: Netsum, position: int) -> None:
        """This answer to a probe comes behind the result, so one that is still missing is lost."""
        if position in self.in_flight:
            layer = self.layer(position)
            self._transport.send(
                Kind.FETCH, packet.source, position, level=packet.level, layer=layer
            )

    def send_result(self, position: int, target: int, level: int) -> None:
        """One that is not for all is a copy, and says so by being urgent."""
        result, copy = self.results[position], target != TARGET_ALL
        self._transport.send(
            Kind.RESULT,
            target,
            position,
            result.words,
            level,
            bitmap=self._transport.full[self._transport.top],
            layer=self.layer(position),
            op=result.op,
            flags=(Flag.REDUCED.value * result.reduced) | (Flag.URGENT.value * copy),
            aux=result.last_rank,
        )

    def resend_result(self, position: int, target: int, level: int = 0) -> None:
        self._transport.counters.retransmits += 1
        self.send_result(position, target, level)

    def layer(self, position: int) -> int:
        """A chunk's packets share a layer, and so a queue: no probe passes what it probes for."""
        return self._layers[position % self._config.ring]

    def probe(self, now: float, behind: Callable[[int], int]) -> None:
        """behind gives the peers that are not known to have sent a position."""
        # A result may be among the packets that have yet to be parsed.
        grace = BACKLOG_GRACE if self._transport.backlogged else 0
        for position, sent in self.in_flight.items():
            if now < sent.probe_at + grace:
                continue
            # An urgent probe makes every rank resend, which is wasted while one has yet to send.
            all_sent = position < self._overtaken or not behind(position)
            flags = Flag.URGENT.value if all_sent and sent.probes >= TRACKER_PROBES else 0
            reducer = self._transport.reducer(0, position)
            self._transport.send(
                Kind.PROBE, reducer, position, flags=flags, layer=self.layer(position)
            )
            self._transport.counters.probes += 1
            sent.probes += 1
            wait = min(GAP_RTO * sent.probes, STALL_RTO)
            sent.probe_at = now + self._reminders.delay_next_probe(wait)

    def _contribute(self, position: int, kind: Kind) -> None:
        sent = self.in_flight[position]
        run = sent.run.c
        words = ffi.new("uint32_t[]", self._config.words)
        has_words = lib.ns_encode(run, sent.chunk, self._config.words, words)
        self._transport.send(
            kind if run.op == Op.SUM else Kind.PARTIAL,
            self._transport.reducer(0, position),
            position,
            list(words) if has_words else None,
            bitmap=1 << self._transport.me[0],
            rack_aux=self._transport.reducer(1, position),
            op=run.op,
            layer=run.layer,
        )
