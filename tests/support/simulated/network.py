"""Simulated time, and links that misbehave."""

import heapq
from dataclasses import dataclass
from itertools import count
from random import Random

from netsum_protocol.wire import FRAMING_BYTES

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000


class Clock:
    """Nanoseconds. Events at one time happen in the order they were scheduled."""

    def __init__(self):
        self.now = 0
        self._events = []
        self._order = count()

    @property
    def seconds(self):
        return self.now / SECOND

    def at(self, when, action, *arguments):
        heapq.heappush(self._events, (max(when, self.now), next(self._order), action, arguments))

    def after(self, delay, action, *arguments):
        self.at(self.now + delay, action, *arguments)

    def run(self, limit, until=lambda: False):
        """Advances until the condition holds, or for limit at most. Returns whether it holds."""
        deadline, events = self.now + limit, self._events
        while not until():
            if not events or events[0][0] > deadline:
                self.now = deadline
                return False
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        return True


@dataclass(frozen=True)
class Faults:
    """Chances for each packet, on each link, in each direction."""

    loss: float = 0.0
    duplication: float = 0.0
    reordering: float = 0.0
    """The packet is overtaken by some tens of others."""
    delay: float = 0.0
    """The packet comes after the engines have given it up."""
    corruption: float = 0.0
    """One bit of the datagram flips."""


NO_FAULTS = Faults()


class FaultyLink:
    """One direction of a cable. Without faults it keeps order, though its timing varies.

    A link between switches carries whole frames, whose first skip bytes no fault touches.
    """

    def __init__(self, clock: Clock, random: Random, faults: Faults, deliver, skip=0):
        self.faults = faults
        self.latency = random.randrange(2 * US, 20 * US)
        self.deliver = deliver
        self.tap = None
        """A list that receives a copy of every datagram sent."""
        self.rate = None
        """Bits a second. What must wait does so in a queue with no bound and no marks."""
        self._clock = clock
        self._random = random
        self._skip = skip
        self._sender = self
        self._free_at = 0

    @property
    def backlog(self):
        """How long a datagram sent now would wait."""
        return max(0, self._sender._free_at - self._clock.now)

    def share(self, other):
        """From now on both wait in one queue, as two processes on a host do."""
        self._sender = other

    def stall(self, duration):
        """Nothing more leaves for so long, as when a host's core is taken."""
        self._sender._free_at = self._clock.now + self.backlog + duration

    def send(self, datagram: bytes):
        chance, faults = self._random.random, self.faults
        if self.tap is not None:
            self.tap.append(datagram[self._skip :])
        bits = 8 * (FRAMING_BYTES + len(datagram) - self._skip)
        takes = bits * SECOND / self.rate if self.rate else chance() * US
        sent = self._sender._free_at = self._clock.now + self.backlog + int(takes)
        for _ in range(1 + (chance() < faults.duplication)):
            if chance() < faults.loss:
                continue
            arrival = sent + self.latency
            if chance() < faults.reordering:
                arrival += int(chance() * 100 * US)
            if chance() < faults.delay:
                arrival += int(chance() * 50 * MS)
            copy = self._flipped(datagram) if chance() < faults.corruption else datagram
            self._clock.at(arrival, self.deliver, copy)

    def _flipped(self, datagram):
        damaged = bytearray(datagram)
        damaged[self._random.randrange(self._skip, len(damaged))] ^= 1 << self._random.randrange(8)
        return bytes(damaged)
