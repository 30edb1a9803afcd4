"""Turns the totals that a group's ranks report into rates and waits over a stretch of busy time."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low

from netsum_protocol.v1 import controller_pb2 as pb

_SAMPLE_SECONDS = 0.7
"""The busy time that half of the ranks must report, which is a little under a report's period."""
_FRESH_SECONDS = 3.0
"""A rank with nothing new sends no report, so an older one means that it is idle."""
_LEAST_GAP = 0.5


@dataclass
class _Counts:
    """What one rank did in some time, by switch."""

    busy: float = 0.0
    chunks: Counter[int] = field(default_factory=Counter)
    pings: Counter[int] = field(default_factory=Counter)
    waited: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, before: pb.Report, after: pb.Report) -> None:
        """Only growth counts, since reports may come out of order, and ranks may say anything."""
        self.busy += _growth(before.busy_seconds, after.busy_seconds)
        earlier = {switch.id: switch for switch in before.switches}
        for switch in after.switches:
            last = earlier.get(switch.id, pb.SwitchReport())
            self.chunks[switch.id] += max(0, switch.chunks - last.chunks)
            if (pings := switch.pings - last.pings) > 0:
                self.pings[switch.id] += pings
                spent = _growth(last.ping_seconds, switch.ping_seconds)
                self.waited[switch.id] += _growth(pings * switch.least_ping_seconds, spent)


@dataclass(frozen=True)
class Sample:
    """A stretch of a group's busy time."""

    seconds: float
    rate: float
    """Chunks a busy second, at the rank that waited least for the others to call."""
    chunks: Counter[int]
    """Over all ranks, by switch."""
    waits: dict[tuple[int, int], float]
    """The seconds that a ping spent in queues, by rank and switch."""


@dataclass
class _Rank:
    report: pb.Report
    time: float
    pending: _Counts = field(default_factory=_Counts)
    lately: _Counts = field(default_factory=_Counts)
    """Since `since`, and gives the next rates."""
    since: float = 0.0
    rates: dict[int, float] = field(default_factory=dict)
    duty: float = 0.0


class Sampler:
    """One group's reports."""

    def __init__(self) -> None:
        self._ranks: dict[int, _Rank] = {}

    def record(self, rank: int, report: pb.Report, now: float) -> None:
        """A rank's first report only marks the start, as its totals may be of any age."""
        known = self._ranks.setdefault(rank, _Rank(report, now, since=now))
        known.pending.add(known.report, report)
        known.lately.add(known.report, report)
        known.report, known.time = report, now
        if (gap := now - known.since) >= _LEAST_GAP:
            known.rates = {key: chunks / gap for key, chunks in known.lately.chunks.items()}
            known.duty += (min(known.lately.busy / gap, 1) - known.duty) / 2
            known.lately, known.since = _Counts(), now

    def take(self) -> Sample | None:
        """What was reported since the last sample, once that is enough."""
        counts = {rank: known.pending for rank, known in self._ranks.items()}
        seconds = median_low([each.busy for each in counts.values()] or [0.0])
        if seconds < _SAMPLE_SECONDS:
            return None
        for known in self._ranks.values():
            known.pending = _Counts()
        enough = [each for each in counts.values() if each.busy >= _SAMPLE_SECONDS / 2]
        return Sample(
            seconds=seconds,
            rate=max(each.chunks.total() / each.busy for each in enough),
            chunks=sum((each.chunks for each in counts.values()), Counter()),
            waits={
                (rank, key): each.waited[key] / pings
                for rank, each in counts.items()
                for key, pings in each.pings.items()
            },
        )

    def rates(self, now: float) -> dict[int, float]:
        """Contributions a second at each switch, of late."""
        rates: defaultdict[int, float] = defaultdict(float)
        for known in self._fresh(now):
            for key, rate in known.rates.items():
                rates[key] += rate
        return rates

    def duty(self, now: float) -> float:
        """The part of its time that the group has lately spent in calls."""
        return median_low([known.duty for known in self._fresh(now)] or [0.0])

    def _fresh(self, now: float) -> Sequence[_Rank]:
        return [known for known in self._ranks.values() if now - known.time < _FRESH_SECONDS]


def _growth(before: float, after: float) -> float:
    return after - before if 0 <= before < after < math.inf else 0.0
