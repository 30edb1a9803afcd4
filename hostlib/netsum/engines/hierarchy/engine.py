"""The engines that a rank sees under hierarchy. interface.Engine documents their methods."""

import select
import threading
from collections import Counter, deque

from netsum.codec.runs import Run
from netsum.engines.hierarchy.aggregator import Aggregator
from netsum.engines.hierarchy.channel import Channel, Message
from netsum.engines.hierarchy.hosts import Hosts
from netsum.engines.hierarchy.shared_memory import DEPTH, PIECE_WORDS, SharedMemory
from netsum.engines.interface import Counters, Engine, Health
from netsum.native import ffi, lib
from netsum_protocol.wire import State

LEAST_BYTES = 32 << 10
"""Where both paths exist, a shorter run goes straight to the switch."""
_STALE_SECONDS = 1.0


def _words(run: Run) -> int:
    """Rounded up to a pair, as a 64-bit value is never split."""
    return int(2 * lib.ns_chunks(run.c, 2))


class SharedEngine:
    """An engine that codes runs into shared memory, a piece at a time, as if into packets."""

    def __init__(
        self,
        *,
        rank: int,
        hosts: Hosts,
        memory: SharedMemory,
        channel: Channel,
        aggregator: Aggregator | None = None,
    ) -> None:
        self.bytes = 0
        self._rank, self._leader = rank, hosts.local[0]
        self._memory: SharedMemory | None = memory
        self._channel, self._aggregator = channel, aggregator
        self._pieces, self._sums = (
            [ffi.from_buffer("uint32_t[]", row) for row in rows]
            for rows in (memory.pieces[hosts.local.index(rank)], memory.sums)
        )
        self._unsent: deque[Run] = deque()
        self._awaited: deque[Run] = deque()
        """The run of each piece in flight."""
        self._offered = 0
        self._cause: Message | None = None
        self._lock = threading.RLock()
        self._poller = select.poll()
        self._poller.register(channel.socket, select.POLLIN)

    def submit(self, run: Run) -> None:
        run.c.chunks, run.c.sent, run.c.received = lib.ns_chunks(run.c, PIECE_WORDS), 0, 0
        if run.c.chunks:
            self._unsent.append(run)
            self._offer()

    def wait(self, run: Run, seconds: float) -> bool:
        if not run.done and not self._cause and self._poller.poll(1000 * seconds):
            for message in self._channel.receive():
                if message.state != State.RUNNING:
                    self._cause = self._cause or message
                elif not self._cause:
                    self._take()
            if self._channel.ended:
                self._cause = self._cause or Message(State.PEER_LOST, self._rank, 1 << self._leader)
            self._offer()
        return run.done or not self._cause

    def _offer(self) -> None:
        while self._unsent and len(self._awaited) < DEPTH and not self._cause:
            run, buffer = self._unsent[0], self._pieces[self._offered % DEPTH]
            c, total = run.c, _words(run)
            filled = lib.ns_encode(c, c.sent, min(total, PIECE_WORDS), buffer)
            words = min(total - c.sent * PIECE_WORDS, PIECE_WORDS)
            self._channel.send(Message(op=c.op, layer=c.layer, words=words, filled=filled))
            self._awaited.append(run)
            self._offered += 1
            self.bytes += 4 * words
            c.sent += 1
            if c.sent == c.chunks:
                self._unsent.popleft()

    def _take(self) -> None:
        total = self._sums[(self._offered - len(self._awaited)) % DEPTH]
        run = self._awaited.popleft()
        lib.ns_decode(run.c, run.c.received, PIECE_WORDS, total)
        run.c.received += 1

    def set_window(self, window: int) -> None:
        """Does nothing, since the window belongs to the leader's own engine."""

    def set_reminder(self, seconds: float) -> None:
        """Does nothing, since the reminder belongs to the leader's own engine."""

    def mark_ended(self, ranks: int) -> None:
        """The channels tell of this host's ranks, and the leader's engine of other hosts."""

    def stop(self, state: State, blame: int = 0) -> None:
        with self._lock:
            if not self._cause:
                self._cause = Message(state, self._rank, blame)
                self._channel.send(self._cause)

    def settle(self, seconds: float) -> bool:
        return not self._aggregator or self._aggregator.settle(seconds)

    def inspect(self) -> tuple[Counters, Health]:
        memory, aggregator, cause = self._memory, self._aggregator, self._cause or Message()
        age, behind, corrupt, silence = memory.read_health() if memory else (0, 0, 0, 0)
        if age > _STALE_SECONDS:
            behind, corrupt, silence = 1 << self._leader, 0, 0
        behind &= ~(1 << self._rank)
        counters, health = aggregator.engine.inspect() if aggregator else (Counters(), None)
        silence = health.switch_silence if health else silence
        state = State(cause.state)
        return counters, Health(
            state=state,
            blame=cause.blame,
            witness=cause.witness,
            behind=behind,
            corrupt=corrupt,
            switch_silence=silence,
        )

    def close(self) -> None:
        with self._lock:
            self.stop(State.LEAVING)
            self._channel.socket.close()
        if self._aggregator:
            self._aggregator.close()
        self._memory, self._pieces, self._sums = None, [], []


class HybridEngine:
    """An engine that sends short runs straight to the switch, and long ones by shared memory.

    A run's size is the same on every rank, so all choose alike.
    """

    def __init__(self, flat: Engine, shared: SharedEngine) -> None:
        self._flat, self._shared = flat, shared
        self._awaited = flat

    def _engine(self, run: Run) -> Engine:
        return self._flat if 4 * _words(run) < LEAST_BYTES else self._shared

    def submit(self, run: Run) -> None:
        self._engine(run).submit(run)

    def wait(self, run: Run, seconds: float) -> bool:
        self._awaited = self._engine(run)
        if self._awaited.wait(run, seconds):
            return True
        # Peers that wait on the other path must hear the first cause too.
        health = self._awaited.inspect()[1]
        self.stop(health.state, health.blame)
        return False

    def set_window(self, window: int) -> None:
        self._flat.set_window(window)

    def set_reminder(self, seconds: float) -> None:
        self._flat.set_reminder(seconds)

    def mark_ended(self, ranks: int) -> None:
        self._flat.mark_ended(ranks)

    def stop(self, state: State, blame: int = 0) -> None:
        self._flat.stop(state, blame)
        self._shared.stop(state, blame)

    def settle(self, seconds: float) -> bool:
        return self._flat.settle(seconds) and self._shared.settle(seconds)

    def inspect(self) -> tuple[Counters, Health]:
        (counters, flat), (more, shared) = self._flat.inspect(), self._shared.inspect()
        for name, theirs in vars(more).items():
            ours = getattr(counters, name)
            by_key = isinstance(ours, dict)
            setattr(
                counters, name, dict(Counter(ours) + Counter(theirs)) if by_key else ours + theirs
            )
        return counters, flat if self._awaited is self._flat else shared

    def close(self) -> None:
        self._flat.close()
        self._shared.close()
