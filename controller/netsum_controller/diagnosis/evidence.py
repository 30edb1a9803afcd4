"""Turns the totals that a rank reports into recent rates.

Reports may be late, absent or false, so only growth counts, and only if it is finite.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netsum_controller.pool.pool import MAX_PLANES
from netsum_protocol.v1 import controller_pb2 as pb

WINDOW_SECONDS = 30.0
HALF_LIFE = 4.0
"""Evidence counts half after so many seconds, so a change shows in about that time."""
LOSS_HALF_LIFE = 8.0
"""Losses are few, and take longer to count."""
OVERDUE_LOSSES, _QUIET_SECONDS = 6.0, 5.0
"""So many expected losses, and seconds, do not pass without one by chance."""
_SLOW_HALF_LIFE, _BURST_KEPT = 15.0, 0.85
"""Where bursts are few, they fade this slowly, and to this part with each new one."""
_FRESH_SECONDS = 3.0
"""A rank in a call reports every second."""
_LARGEST = 1e30
_NOTHING, _NO_SWITCH = pb.Report(), pb.SwitchReport()


def fade(seconds: float, half_life: float = HALF_LIFE) -> float:
    return math.pow(0.5, max(0.0, seconds) / half_life)


def growth(before: float, after: float) -> float:
    return after - before if 0 <= before < after < _LARGEST else 0.0


@dataclass(slots=True)
class Ratio:
    """One fading sum over another."""

    part: float = 0.0
    whole: float = 0.0

    def add(self, part: float, whole: float, kept: float) -> None:
        self.part, self.whole = kept * self.part + part, kept * self.whole + whole

    @property
    def value(self) -> float:
        return self.part / self.whole if self.whole > 1e-9 else 0.0


class Stretch(NamedTuple):
    """A rank's time from the end of one opening to the end of a later one."""

    at: float
    seconds: float
    outside: float
    """The part of it that was spent outside calls."""
    waiting: float
    """The part that was spent in openings."""
    openings: int
    came_last: int


class Losses(NamedTuple):
    """The chunks that one review found lost."""

    at: float
    lost: float
    in_runs: float


def have_stopped(losses: Sequence[Losses], now: float) -> bool:
    """Whether several more were due since the last, by their fading count."""
    quiet = now - max((each.at for each in losses), default=-math.inf)
    rate = sum(each.lost for each in losses) * math.log(2) / LOSS_HALF_LIFE
    return quiet > WINDOW_SECONDS or (quiet >= _QUIET_SECONDS and quiet * rate >= OVERDUE_LOSSES)


@dataclass(slots=True)
class Way:
    """What a rank has seen of its way to one switch and back."""

    chunks: float = 0.0
    """Fading at the usual pace."""
    sent: float = 0.0
    """The same, fading as losses do."""
    losses: list[Losses] = field(default_factory=list)
    rate: Ratio = field(default_factory=Ratio)
    """Of the bursts whose pings took this way, in bytes a second."""
    burst_bytes: float = 0.0
    """Its part of all timed bursts, fading."""
    ping: Ratio = field(default_factory=Ratio)
    round_trip: float = 0.0
    listed_at: float = -math.inf
    silent_at: float = -math.inf

    def fade(self, seconds: float, bursts_kept: float, losses_since: float) -> None:
        self.chunks *= fade(seconds)
        self.burst_bytes *= bursts_kept
        self.rate.add(0, 0, bursts_kept)
        self.ping.add(0, 0, bursts_kept)
        self.sent *= (kept := fade(seconds, LOSS_HALF_LIFE))
        self.losses = [
            Losses(at, kept * lost, kept * in_runs)
            for at, lost, in_runs in self.losses
            if at > losses_since
        ]

    def add(self, before: pb.SwitchReport, after: pb.SwitchReport, now: float) -> float:
        """Returns the new chunks."""
        chunks = growth(before.chunks, after.chunks)
        self.chunks += chunks
        self.sent += chunks
        if lost := min(growth(before.lost, after.lost), chunks):
            in_runs = min(growth(before.lost_in_runs, after.lost_in_runs), lost)
            self.losses.append(Losses(now, lost, in_runs))
        self.listed_at = now
        self.silent_at = now if after.silent else self.silent_at
        if bursts := growth(before.bursts, after.bursts):
            self.rate.add(growth(before.burst_rates, after.burst_rates), bursts, 1)
        if pings := growth(before.pings, after.pings):
            self.ping.add(growth(before.ping_seconds, after.ping_seconds), pings, 1)
        self.burst_bytes += growth(before.burst_bytes, after.burst_bytes)
        self.round_trip = growth(0, after.least_ping_seconds)
        return chunks


class RankEvidence:
    """One rank of one group. Taking a report costs nothing until the next review."""

    __slots__ = (
        "_digested",
        "_digested_at",
        "_paced",
        "busy",
        "latest",
        "moved_at",
        "reported_at",
        "speed",
        "stretches",
        "ways",
    )

    def __init__(self) -> None:
        self.latest = self._digested = _NOTHING
        self._paced = _NOTHING.pace
        self.reported_at = self._digested_at = self.moved_at = -math.inf
        self.busy = Ratio()
        """The part of its time that is spent in calls."""
        self.speed = Ratio()
        """Chunks for each second of a call, once that is open."""
        self.stretches: deque[Stretch] = deque()
        self.ways: dict[int, Way] = {}
        """By the switch's id."""

    def take(self, report: pb.Report, now: float) -> None:
        if report.switches:  # An idle rank leaves them out.
            self.latest, self.reported_at = report, now

    def stall(self, now: float) -> pb.Stall | None:
        """The call in which it stands still now, if any."""
        fresh = now - self.reported_at < _FRESH_SECONDS
        return self.latest.stall if fresh and 0 < self.latest.stall.seconds < _LARGEST else None

    def digest(self, now: float) -> None:
        before, after, at = self._digested, self.latest, self.reported_at
        if after is not before:
            seconds = at - self._digested_at
            if before is _NOTHING:
                seconds = max(growth(0, after.pace.seconds), growth(0, after.busy_seconds))
            self._digested, self._digested_at = after, at
            # A controller that has just started gets totals of any age.
            if before is _NOTHING and seconds > WINDOW_SECONDS:
                self._paced = after.pace
            else:
                self._add(before, after, max(seconds, 0.0), now)
                self._add_stretch(after.pace)
        while self.stretches and self.stretches[0].at < now - WINDOW_SECONDS:
            self.stretches.popleft()

    def _add(self, before: pb.Report, after: pb.Report, seconds: float, now: float) -> None:
        earlier = {switch.id: switch for switch in before.switches[:MAX_PLANES]}
        news = [(earlier.get(each.id, _NO_SWITCH), each) for each in after.switches[:MAX_PLANES]]
        bursts = sum(growth(last.bursts, switch.bursts) for last, switch in news)
        # Long calls begin few bursts, which must last until there are more.
        bursts_kept = max(fade(seconds), fade(seconds, _SLOW_HALF_LIFE) * _BURST_KEPT**bursts)
        # A pool may drop a switch for the very fault that its way has shown.
        oldest = self.reported_at - WINDOW_SECONDS
        self.ways = {number: way for number, way in self.ways.items() if way.listed_at > oldest}
        # One stray loss must not bring back those that have stopped.
        losses = [each for way in self.ways.values() for each in way.losses]
        losses_since = now if have_stopped(losses, now - seconds) else oldest
        for way in self.ways.values():
            way.fade(seconds, bursts_kept, losses_since)
        moved, kept = 0.0, fade(seconds)
        for last, switch in news:
            if switch.id not in self.ways:
                self.ways[switch.id] = Way()
            moved += self.ways[switch.id].add(last, switch, now)
        # Time in which everything stands still says nothing of how calls usually go.
        if moved:
            self.moved_at = self.reported_at
            busy = growth(before.busy_seconds, after.busy_seconds)
            waiting = growth(before.pace.opening_seconds, after.pace.opening_seconds)
            self.busy.add(busy, seconds, kept)
            self.speed.add(moved, max(0.0, busy - waiting), kept)

    def _add_stretch(self, pace: pb.Pace) -> None:
        last, self._paced = self._paced, pace
        openings, seconds = pace.openings - last.openings, growth(last.seconds, pace.seconds)
        if openings > 0 and seconds > 1e-9:
            busy = min(growth(last.busy_seconds, pace.busy_seconds), seconds)
            waiting = min(growth(last.opening_seconds, pace.opening_seconds), busy)
            came_last = min(max(0, pace.came_last - last.came_last), openings)
            outside, waiting = 1 - busy / seconds, waiting / seconds
            self.stretches.append(
                Stretch(self.reported_at, seconds, outside, waiting, openings, came_last)
            )
