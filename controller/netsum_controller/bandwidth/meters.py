"""Measures a group's recent traffic from the totals that its ranks report."""

from dataclasses import dataclass
from math import inf
from statistics import median_low
from typing import NamedTuple

from netsum_controller.policies import Usage
from netsum_protocol.v1 import controller_pb2 as pb

_KEPT = 0.6
"""The part of a rank's past that still counts after each of its reports."""
_MEMORY_SECONDS = 60.0
"""A group that has made no call for so long no longer uses its links."""
_INSTANT = 1e-6


class Traffic(NamedTuple):
    """What a group has lately sent."""

    duty: float = 0.0
    """The part of its time in calls, at the rank that waited least for the others."""
    rate: float = 0.0
    """Chunks a second during calls."""
    round_trip: float = inf
    """Seconds, with empty queues."""
    detoured: float = 0.0
    """The part of its job's chunks that reducers finish, by the switches' counters."""


@dataclass
class _Rank:
    at: float
    busy_total: float
    chunks_total: int
    worked_at: float = -inf
    seconds: float = 0.0
    busy: float = 0.0
    chunks: float = 0.0
    round_trip: float = inf

    def record(self, report: pb.Report, now: float) -> None:
        """Only growth counts, since reports may come out of order, and ranks may say anything."""
        worked = self.busy_total < report.busy_seconds < inf
        if worked and not report.switches:
            return
        passed, self.at = max(0.0, now - self.at), now
        self.seconds = _KEPT * self.seconds + passed
        self.busy *= _KEPT
        self.chunks *= _KEPT
        if not worked:
            return
        self.busy += report.busy_seconds - self.busy_total
        self.chunks += max(0, _chunks(report) - self.chunks_total)
        self.busy_total, self.chunks_total = report.busy_seconds, _chunks(report)
        self.worked_at = now
        pings = (switch.least_ping_seconds for switch in report.switches)
        self.round_trip = median_low([ping for ping in pings if ping > 0] or [inf])


class Meter:
    """One group's reports."""

    def __init__(self) -> None:
        self._ranks: dict[int, _Rank] = {}
        self._usage, self._detoured = Usage(), 0.0

    def count(self, usage: Usage) -> None:
        """Takes its job's totals."""
        reduced = max(0, usage.reducer_chunks - self._usage.reducer_chunks)
        summed = max(0, usage.switch_chunks - self._usage.switch_chunks)
        if reduced or summed:
            self._detoured += (1 - _KEPT) * (reduced / (reduced + summed) - self._detoured)
        self._usage = usage

    def record(self, rank: int, report: pb.Report, now: float) -> None:
        """A rank's first report only marks the start, as its totals may be of any age."""
        if rank in self._ranks:
            self._ranks[rank].record(report, now)
        else:
            self._ranks[rank] = _Rank(now, report.busy_seconds, _chunks(report))

    def traffic(self, now: float) -> Traffic | None:
        """None for a group that is idle."""
        ranks = [rank for rank in self._ranks.values() if now < rank.worked_at + _MEMORY_SECONDS]
        if not ranks:
            return None
        return Traffic(
            duty=min(1, *(rank.busy / max(rank.seconds, _INSTANT) for rank in ranks)),
            rate=max(rank.chunks / max(rank.busy, _INSTANT) for rank in ranks),
            round_trip=min(rank.round_trip for rank in ranks),
            detoured=self._detoured,
        )


def _chunks(report: pb.Report) -> int:
    return sum(switch.chunks for switch in report.switches)
