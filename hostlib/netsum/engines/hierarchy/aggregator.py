"""The leader's thread: sums its host's pieces, and takes them through the switch as one rank.

To the engine a host is a rank, so its heartbeats can only blame hosts. Each piece therefore opens
with a status exchange, a word for each host, in which an aggregator names a rank that it has lost.
"""

import math
import select
import threading
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from netsum.codec.runs import Array, Run, raw_run
from netsum.engines.hierarchy.channel import Channel, Message
from netsum.engines.hierarchy.hosts import Hosts
from netsum.engines.hierarchy.shared_memory import DEPTH, SharedMemory
from netsum.engines.interface import Engine, Health
from netsum_protocol.wire import Op, State

_SLICE_SECONDS = 0.05
_LINGER_SECONDS = 3.0
"""How long a leader that is closing waits for the other hosts to hear whom it lost."""
_LOSSES = (State.PEER_LOST, State.INTERRUPTED)


class _InFlight(NamedTuple):
    """A piece that is on its way through the switch, with the status exchange before it."""

    status: Run
    status_words: Array
    piece: Run


def _word(cause: Message) -> int:
    rank = (cause.blame & -cause.blame).bit_length() - 1
    return cause.state << 24 | cause.witness << 12 | rank


def _cause(word: int) -> Message:
    return Message(word >> 24, word >> 12 & 0xFFF, 1 << (word & 0xFFF))


class Aggregator:
    """The thread on a host's leader that sums the host's pieces and sends them as one rank's.

    It runs until the leader leaves or any rank fails. The caller closes the engine after it.
    """

    def __init__(
        self, *, engine: Engine, hosts: Hosts, memory: SharedMemory, channels: list[Channel]
    ) -> None:
        self.engine = engine
        self._hosts, self._memory, self._channels = hosts, memory, channels
        self._leader = hosts.local[0]
        self._offers = [deque[Message]() for _ in channels]
        self._left: set[int] = set()
        self._in_flight: deque[_InFlight] = deque()
        self._summed = 0
        self._publish_at, self._give_up_at = 0.0, math.inf
        self._indices = {channel.socket.fileno(): index for index, channel in enumerate(channels)}
        self._poller = select.poll()
        for descriptor in self._indices:
            self._poller.register(descriptor, select.POLLIN)
        self._thread = threading.Thread(target=self._serve, name="netsum-aggregator", daemon=True)
        self._thread.start()

    def settle(self, seconds: float) -> bool:
        self._give_up_at = min(self._give_up_at, time.monotonic() + _LINGER_SECONDS)
        self._thread.join(seconds)
        return not self._thread.is_alive() and self.engine.settle(seconds)

    def close(self) -> None:
        """Waits for the thread. The leader's own channel must have stopped or closed."""
        self.settle(0)
        self._thread.join()

    def _serve(self) -> None:
        try:
            cause = None
            while cause is None:
                self._publish_health()
                cause = self._listen() or self._send() or self._deliver()
            self._end(cause)
        finally:
            self.engine.stop(State.INTERRUPTED, 1 << self._hosts.index)
            for channel in self._channels:
                channel.socket.close()
            # A closed group may be kept for its statistics, and must not keep the memory.
            self._in_flight.clear()
            del self._memory

    def _listen(self) -> Message | None:
        wait = 0 if self._in_flight else 1000 * _SLICE_SECONDS if any(self._offers) else None
        for descriptor, _ in self._poller.poll(wait):
            index = self._indices[descriptor]
            channel = self._channels[index]
            for message in channel.receive():
                if message.state == State.RUNNING:
                    self._offers[index].append(message)
                elif message.state == State.LEAVING and index:
                    self._left.add(index)
                    self._poller.unregister(descriptor)
                else:
                    return message
            if channel.ended and index not in self._left:
                return Message(State.PEER_LOST, self._leader, 1 << self._hosts.local[index])
        return None

    def _send(self) -> Message | None:
        while all(self._offers):
            offers = [queue.popleft() for queue in self._offers]
            slot, op, words = self._summed % DEPTH, Op(offers[0].op), offers[0].words
            self._summed += 1
            total = self._memory.sums[slot, :words]
            pieces = self._memory.pieces[:, slot, :words]
            filled = [piece for piece, offer in zip(pieces, offers, strict=True) if offer.filled]
            _combine(op, filled, total)
            layer = offers[0].layer
            piece = raw_run(total if filled else None, total, total.nbytes, op=op, layer=layer)
            self._in_flight.append(_InFlight(*self._exchange_status(0, layer), piece))
            self.engine.submit(piece)
        for index in self._left if any(self._offers) else ():
            if not self._offers[index]:
                rank = self._hosts.local[index]
                return Message(State.PEER_LOST, rank, 1 << rank)
        return None

    def _exchange_status(self, word: int, layer: int = 0) -> tuple[Run, Array]:
        status_words = np.zeros(len(self._hosts.ranks), np.uint32)
        status_words[self._hosts.index] = word
        run = raw_run(status_words, status_words, status_words.nbytes, layer=layer)
        self.engine.submit(run)
        return run, status_words

    def _deliver(self) -> Message | None:
        alive = not self._in_flight or self.engine.wait(self._in_flight[0].piece, _SLICE_SECONDS)
        while self._in_flight and self._in_flight[0].status.done:
            if word := int(self._in_flight[0].status_words.max()):
                cause = _cause(word)
                self.engine.stop(State.INTERRUPTED, self._hosts.holding(cause.blame))
                return cause
            if not self._in_flight[0].piece.done:
                break
            self._in_flight.popleft()
            # The leader hears last, as it may exit the moment that its call returns.
            for channel in reversed(self._channels):
                channel.send(Message())
        return None if alive else self._translate(self.engine.inspect()[1])

    def _translate(self, health: Health) -> Message:
        """A host that has gone has lost its leader. On one that is late, any rank may be."""
        ranks = self._hosts.leaders if health.state in _LOSSES else self._hosts.members
        return Message(health.state, self._hosts.ranks[health.witness][0], ranks(health.blame))

    def _publish_health(self) -> None:
        if (now := time.monotonic()) < self._publish_at:
            return
        self._publish_at = now + _SLICE_SECONDS
        health = self.engine.inspect()[1]
        waiting = zip(self._hosts.local, self._offers, strict=True)
        here = sum(1 << rank for rank, offers in waiting if not offers)
        behind = self._hosts.members(health.behind) if self._in_flight else here
        self._memory.write_health(behind, health.corrupt, health.switch_silence)

    def _end(self, cause: Message) -> None:
        leaving = cause.state == State.LEAVING
        for channel in self._channels:
            channel.send(
                Message(State.PEER_LOST, self._leader, 1 << self._leader) if leaving else cause
            )
        state, hosts = State(cause.state), self._hosts.holding(cause.blame)
        if state in _LOSSES and cause.blame & ~self._hosts.leaders():
            run, _ = self._exchange_status(_word(cause))
            while self.engine.wait(run, _SLICE_SECONDS) and not run.done:
                if time.monotonic() >= self._give_up_at:
                    break
            # A host that missed the status exchange learns only that this one has failed.
            self.engine.stop(State.INTERRUPTED, 1 << self._hosts.index)
        else:
            self.engine.stop(state, hosts)


def _combine(op: Op, pieces: list[Array], total: Array) -> None:
    if op == Op.MAX64:
        pieces, total = [piece.view(np.uint64) for piece in pieces], total.view(np.uint64)
    if len(pieces) == 1:
        total[:] = pieces[0]
    combine = np.add if op == Op.SUM else np.maximum
    for count, piece in enumerate(pieces[1:]):
        combine(total if count else pieces[0], piece, out=total)
