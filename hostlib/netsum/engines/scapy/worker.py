"""The worker: sends each chunk once, takes in results, and probes for those that do not come."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from netsum.codec.runs import Run
from netsum.engines.scapy.link import Link
from netsum.native import ffi, lib
from netsum.scapy.layers import Netsum
from netsum_protocol.wire import TARGET_ALL, Flag, Kind, Op

MAX_WINDOW = 16
"""Scapy takes milliseconds over a packet, so a larger window only queues."""
STALL_PATIENCE = 0.25
"""Seconds to wait for a result when no later one has come: a peer is usually just late."""
GAP_PATIENCE = 0.03
BACKLOG_PATIENCE = 1.0
PATIENT_PROBES = 3
"""After this many probes the tracker is no longer trusted."""


@dataclass
class Flight:
    """A chunk with no result yet. Its input is intact, so it is encoded again to be resent."""

    run: Run
    chunk: int
    probe_at: float
    probes: int = 0


@dataclass(frozen=True)
class Result:
    words: list[int]
    op: int
    reduced: bool
    last_rank: int


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._config = link.config
        self._unsent: deque[Run] = deque()
        self._overtaken = 0
        self._layers = [0] * link.config.ring
        self.flights: dict[int, Flight] = {}
        self.results: dict[int, Result] = {}
        """The last ring of results, kept for slower peers."""
        # Every result before base is in; chunks before next are sent; before end, submitted.
        self.base = self.next = self.end = 0
        self.set_window(link.config.window)

    def set_window(self, window: int) -> None:
        self._window = max(1, min(window, self._config.ring, MAX_WINDOW))

    def submit(self, run: Run) -> None:
        if run.c.chunks:
            self._unsent.append(run)
            self.end += run.c.chunks

    def drop_runs(self) -> None:
        self._unsent.clear()
        self.flights.clear()

    def fill_window(self, now: float) -> None:
        while self._unsent and self.next - self.base < self._window:
            run = self._unsent[0]
            self.flights[self.next] = Flight(run, run.c.sent, now + STALL_PATIENCE)
            self._layers[self.next % self._config.ring] = run.c.layer
            self._contribute(self.next, Kind.CONTRIBUTION)
            self.next += 1
            run.c.sent += 1
            if run.c.sent == run.c.chunks:
                self._unsent.popleft()

    def on_result(self, packet: Netsum, position: int, now: float) -> None:
        if position not in self.flights or packet.bitmap != self._link.full[self._link.top]:
            return
        if words := self._link.read(packet):
            reduced = bool(int(packet.flags) & Flag.REDUCED)
            from_host = reduced or int(packet.flags) & Flag.URGENT
            closer = packet.ranks if self._link.top else packet.source
            last_rank = (packet.aux if from_host else closer) % self._config.ranks
            self.accept(position, Result(words, packet.op, reduced, last_rank), now)

    def accept(self, position: int, result: Result, now: float) -> None:
        flight = self.flights.pop(position)
        self.results[position] = result
        self.results.pop(position - self._config.ring, None)
        lib.ns_decode(flight.run.c, flight.chunk, self._config.words, result.words)
        flight.run.c.last_rank = result.last_rank
        flight.run.c.received += 1
        self.base = min(self.flights, default=self.next)

        counters = self._link.counters
        counters.chunks += 1
        counters.reducer_chunks += result.reduced
        counters.switch_chunks += not result.reduced
        self._link.corrupt = 0

        # Every rank sends in order, so an earlier chunk with no result is lost, or is on its way
        # through a reducer, perhaps waiting for a reminder.
        for earlier in self.flights.keys() & range(self._overtaken, position):
            self.flights[earlier].probe_at = now + GAP_PATIENCE + 2 * self._link.reminder
        self._overtaken = max(self._overtaken, position + 1)
        # While results come there is no stall, however long the later chunks have waited.
        for later in self.flights.keys() & range(self._overtaken, self.next):
            self.flights[later].probe_at = now + STALL_PATIENCE

    def on_ask(self, packet: Netsum, position: int) -> None:
        """The switch wants the contribution again through the tracker. The reducer wants it
        directly, and would rather have the result."""
        if position in self.flights:
            self._link.counters.retransmits += 1
            resend = packet.kind == Kind.RESEND
            self._contribute(position, Kind.CONTRIBUTION if resend else Kind.PARTIAL)
        elif packet.kind == Kind.ASK and position in self.results:
            self.resend_result(position, packet.source)

    def on_held(self, packet: Netsum, position: int) -> None:
        """This answer to a probe comes behind the result, so one that is still missing is lost."""
        if position in self.flights:
            layer = self.layer(position)
            self._link.send(Kind.FETCH, packet.source, position, level=packet.level, layer=layer)

    def send_result(self, position: int, target: int, level: int) -> None:
        """One that is not for all is a copy, and says so by being urgent."""
        result, copy = self.results[position], target != TARGET_ALL
        self._link.send(
            Kind.RESULT,
            target,
            position,
            result.words,
            level,
            bitmap=self._link.full[self._link.top],
            layer=self.layer(position),
            op=result.op,
            flags=(Flag.REDUCED.value * result.reduced) | (Flag.URGENT.value * copy),
            aux=result.last_rank,
        )

    def resend_result(self, position: int, target: int, level: int = 0) -> None:
        self._link.counters.retransmits += 1
        self.send_result(position, target, level)

    def layer(self, position: int) -> int:
        """A chunk's packets share a layer, and so a queue: no probe passes what it probes for."""
        return self._layers[position % self._config.ring]

    def probe(self, now: float, behind: Callable[[int], int]) -> None:
        """behind gives the peers that are not known to have sent a position."""
        # A result may be among the packets that have yet to be parsed.
        grace = BACKLOG_PATIENCE if self._link.backlogged else 0
        for position, flight in self.flights.items():
            if now < flight.probe_at + grace:
                continue
            # An urgent probe makes every rank resend, which is wasted while one has yet to send.
            all_sent = position < self._overtaken or not behind(position)
            flags = Flag.URGENT.value if all_sent and flight.probes >= PATIENT_PROBES else 0
            reducer = self._link.reducer(0, position)
            self._link.send(Kind.PROBE, reducer, position, flags=flags, layer=self.layer(position))
            self._link.counters.probes += 1
            flight.probes += 1
            wait = min(GAP_PATIENCE * flight.probes, STALL_PATIENCE)
            flight.probe_at = now + max(wait, self._link.reminder)

    def _contribute(self, position: int, kind: Kind) -> None:
        flight = self.flights[position]
        run = flight.run.c
        words = ffi.new("uint32_t[]", self._config.words)
        has_words = lib.ns_encode(run, flight.chunk, self._config.words, words)
        self._link.send(
            kind if run.op == Op.SUM else Kind.PARTIAL,
            self._link.reducer(0, position),
            position,
            list(words) if has_words else None,
            bitmap=1 << self._link.me[0],
            reserved=self._link.reducer(1, position),
            op=run.op,
            layer=run.layer,
        )
