"""Turns the totals that a group's ranks report into rates and waits over a stretch of busy time."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low

from netsum_protocol.v1 import controller_pb2 as pb

_SAMPLE_SECONDS = 0.7
"""The busy time that half of the ranks must report, which is a little under a report's period."""
FRESH_SECONDS = 3.0
"""A rank with nothing new sends no report, so an older one means that it is idle."""
_LEAST_GAP = 0.5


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


@dataclass(frozen=True)
class _Progress:
    """What one rank did between two reports, by switch."""

    busy: float
    chunks: Counter[int]
    waits: dict[int, float]


@dataclass
class _Rank:
    latest: pb.Report
    sampled: pb.Report
    """Where the next sample begins."""
    rated: pb.Report
    """Where the next rates begin."""
    rated_at: float
    rates: dict[int, float] = field(default_factory=dict)
    duty: float = 0.0


class Sampler:
    """One group's reports."""

    def __init__(self) -> None:
        self._ranks: dict[int, _Rank] = {}

    def record(self, rank: int, report: pb.Report, now: float) -> None:
        """A rank's first report only marks the start, as its totals may be of any age."""
        if not report.switches:  # An idle rank leaves them out.
            return
        known = self._ranks.setdefault(rank, _Rank(report, report, report, now))
        known.latest = report
        if (gap := now - known.rated_at) >= _LEAST_GAP:
            progress = _progress(known.rated, report)
            known.rates = {key: chunks / gap for key, chunks in progress.chunks.items()}
            duty = min(progress.busy / gap, 1)
            known.duty = (duty + (known.duty or duty)) / 2
            known.rated, known.rated_at = report, now

    def take(self) -> Sample | None:
        """What was reported since the last sample, once that is enough."""
        busy = [_busy(known.sampled, known.latest) for known in self._ranks.values()]
        if (seconds := median_low(busy or [0.0])) < _SAMPLE_SECONDS:
            return None
        ranks = {
            rank: _progress(known.sampled, known.latest) for rank, known in self._ranks.items()
        }
        for known in self._ranks.values():
            known.sampled = known.latest
        enough = [each for each in ranks.values() if each.busy >= _SAMPLE_SECONDS / 2]
        return Sample(
            seconds=seconds,
            rate=max(each.chunks.total() / each.busy for each in enough),
            chunks=sum((each.chunks for each in ranks.values()), Counter()),
            waits={(r, key): wait for r, each in ranks.items() for key, wait in each.waits.items()},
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
        return [known for known in self._ranks.values() if now - known.rated_at < FRESH_SECONDS]


def _progress(before: pb.Report, after: pb.Report) -> _Progress:
    """Only growth counts, since reports may come out of order, and ranks may say anything."""
    progress = _Progress(_busy(before, after), Counter(), {})
    earlier = {switch.id: switch for switch in before.switches}
    # A slow switch may have had a queue for every ping so far.
    usual = median_low([each.least_ping_seconds for each in after.switches if each.pings] or [0.0])
    for switch in after.switches:
        last = earlier.get(switch.id, pb.SwitchReport())
        progress.chunks[switch.id] = max(0, switch.chunks - last.chunks)
        if (pings := switch.pings - last.pings) > 0:
            ping = _growth(last.ping_seconds, switch.ping_seconds) / pings
            progress.waits[switch.id] = _growth(min(switch.least_ping_seconds, usual), ping)
    return progress


def _busy(before: pb.Report, after: pb.Report) -> float:
    return _growth(before.busy_seconds, after.busy_seconds)


def _growth(before: float, after: float) -> float:
    return after - before if 0 <= before < after < math.inf else 0.0
