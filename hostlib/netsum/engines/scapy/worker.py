"""The worker, which sends each chunk once, takes in results, and probes for missing ones."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from netsum.codec.runs import Run
from netsum.engines.scapy.reminders import Reminders
from netsum.engines.scapy.transport import Transport
from netsum.native import ffi, lib
from netsum.scapy.layers import Netsum, Words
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


def contribution_kind(op: int) -> Kind:
    """A maximum has a kind of its own, so that a switch that takes none never sums it."""
    return Kind.CONTRIBUTION if op == Op.SUM else Kind.MAXIMUM


@dataclass
class SentChunk:
    """A chunk with no result yet. Its input is intact, so it is encoded again to be resent."""

    run: Run
    chunk: int
    probe_at: float
    route: int
    """OWNED, SOURCED or 0."""
    root: int
    probes: int = 0


@dataclass(frozen=True, kw_only=True)
class Result:
    """A chunk's finished sum."""

    words: list[int]
    op: int
    reduced: bool
    last_rank: int
    receipt: bool = False
    """The words are this rank's own, for an owner that lost the sum."""
    route: int = 0
    root: int = 0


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
            chunk = lib.ns_chunk_in_turn(run.c, run.c.sent)
            route, root = self._route(run, chunk)
            self.in_flight[self.next] = SentChunk(run, chunk, now + STALL_RTO, route, root)
            self._layers[self.next % self._config.ring] = run.c.layer
            if paths := self._transport.paths:
                paths.agree(run.c.pool)
                paths.take(self.next)
            self._contribute(self.next)
            self.next += 1
            run.c.sent += 1
            if run.c.sent == run.c.chunks:
                self._unsent.popleft()

    def reroute(self, now: float) -> None:
        """Sends the open chunks of switches that have become unusable through others."""
        for position, sent in self.in_flight.items():
            if self._transport.paths and self._transport.paths.take(position):
                sent.probes, sent.probe_at = 0, now + STALL_RTO
                self._transport.counters.retransmits += 1
                self._contribute(position)

    def owns(self, position: int) -> bool:
        """Whether this rank awaits a chunk that it alone needs."""
        sent = self.in_flight.get(position)
        return sent is not None and (sent.route, sent.root) == (Flag.OWNED, self._config.rank)

    def on_result(self, packet: Netsum, position: int, now: float) -> None:
        if (
            position not in self.in_flight
            or packet.bitmap != self._transport.full[self._transport.top]
        ):
            return
        sent = self.in_flight[position]
        receipt = sent.route == Flag.OWNED and not packet.carried()
        if receipt:
            words = self._own_words(sent) if self._transport.read_receipt(packet) else None
        elif (sent.route, sent.root) == (Flag.SOURCED, self._config.rank) and not packet.carried():
            words = self._transport.read(packet / Words(words=self._own_words(sent)))
        else:
            words = self._transport.read(packet)
        if words:
            reduced = bool(int(packet.flags) & Flag.REDUCED)
            from_host = reduced or int(packet.flags) & Flag.URGENT
            closer = packet.global_rank if self._transport.top else packet.source
            last_rank = (packet.aux if from_host else closer) % self._config.ranks
            result = Result(
                words=words, op=packet.op, reduced=reduced, last_rank=last_rank, receipt=receipt
            )
            self.accept(position, result, now)

    def accept(self, position: int, result: Result, now: float) -> None:
        sent = self.in_flight.pop(position)
        self.results[position] = replace(result, route=sent.route, root=sent.root)
        self.results.pop(position - self._config.ring, None)
        if sent.route != Flag.OWNED or sent.root == self._config.rank:
            lib.ns_decode(sent.run.c, sent.chunk, self._config.words, result.words)
        sent.run.c.last_rank = result.last_rank
        sent.run.c.received += 1
        self.base = min(self.in_flight, default=self.next)

        counters = self._transport.counters
        counters.chunks += 1
        counters.reducer_chunks += result.reduced
        counters.switch_chunks += not result.reduced
        self._transport.corruption.on_result()
        if paths := self._transport.paths:
            paths.on_result(position)

        # Every rank sends in order, so an earlier chunk with no result is lost, or is on its way
        # through a slower switch or a reducer, perhaps waiting for a reminder.
        for earlier in self.in_flight.keys() & range(self._overtaken, position):
            self.in_flight[earlier].probe_at = now + self._reminders.delay_first_probe(GAP_RTO)
        self._overtaken = max(self._overtaken, position + 1)
        # While results come there is no stall, however long the later chunks have waited.
        for later in self.in_flight.keys() & range(self._overtaken, self.next):
            self.in_flight[later].probe_at = now + STALL_RTO

    def on_ask(self, packet: Netsum, position: int) -> None:
        """The switch wants the contribution again through the tracker. The reducer wants it
        directly, and would rather have the result. A receipt will do for any rank but the owner."""
        sent, result = self.in_flight.get(position), self.results.get(position)
        if packet.kind == Kind.RESEND:
            if sent:
                self._transport.counters.retransmits += 1
                self._contribute(position)
        elif sent:
            self._send_partial(position, packet.source, self._encode(sent), sent.run.c.op)
        elif result and result.receipt and packet.source == result.root:
            self._send_partial(position, packet.source, result.words, result.op)
        elif result:
            self.resend_result(position, packet.source)

    def on_held(self, packet: Netsum, position: int) -> None:
        """This answer to a probe comes behind the result, so one that is still missing is lost."""
        if position in self.in_flight:
            layer = self.layer(position)
            self._transport.send(
                Kind.FETCH, packet.source, position, level=packet.level, layer=layer
            )

    def send_result(self, position: int, target: int, level: int) -> None:
        """One that is not for all is a copy, says so by being urgent, and keeps its words."""
        result = self.results[position]
        flags = result.route if target == TARGET_ALL else Flag.URGENT.value
        # A receipt's check must never pass for that of a sum of zeros.
        spared = {"check": 0} if result.receipt else {}
        self._transport.send(
            Kind.RESULT,
            target,
            position,
            None if result.receipt else result.words,
            level,
            bitmap=self._transport.full[self._transport.top],
            layer=self.layer(position),
            op=result.op,
            flags=flags | Flag.REDUCED.value * result.reduced | Flag.OWNED.value * result.receipt,
            aux=result.last_rank,
            rack_aux=result.root,
            **spared,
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

    def _route(self, run: Run, chunk: int) -> tuple[int, int]:
        """A chunk's route and root. Over racks, or for a lone rank, no words are spared."""
        root = lib.ns_chunk_root(run.c, chunk, self._config.words)
        if self._transport.top or self._config.ranks == 1 or not 0 <= root < self._config.ranks:
            return 0, 0
        return (Flag.OWNED if run.c.route == lib.NS_TO_OWNER else Flag.SOURCED).value, root

    def _encode(self, sent: SentChunk) -> list[int] | None:
        words = ffi.new("uint32_t[]", self._config.words)
        return list(words) if lib.ns_encode(sent.run.c, sent.chunk, len(words), words) else None

    def _own_words(self, sent: SentChunk) -> list[int]:
        return self._encode(sent) or [0] * self._config.words

    def _contribute(self, position: int) -> None:
        sent, transport = self.in_flight[position], self._transport
        run = sent.run.c
        transport.send(
            contribution_kind(run.op),
            transport.reducer(0, position),
            position,
            self._encode(sent),
            bitmap=1 << transport.me[0],
            flags=sent.route,
            rack_aux=transport.reducer(1, position) if transport.top else sent.root,
            op=run.op,
            layer=run.layer,
        )

    def _send_partial(self, position: int, target: int, words: list[int] | None, op: int) -> None:
        self._transport.counters.retransmits += 1
        bitmap, layer = 1 << self._transport.me[0], self.layer(position)
        self._transport.send(
            Kind.PARTIAL, target, position, words, bitmap=bitmap, op=op, layer=layer
        )
