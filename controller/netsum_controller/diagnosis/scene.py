"""All that is known of a job when it is judged, and the form of what is found in it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS, RankEvidence, Ratio
from netsum_controller.policies import Share
from netsum_controller.state import Group, JobState, Member, Verdict

LEAST_COST = 0.04
"""What costs a job a smaller part of its time is not worth a verdict."""
SIDE_COST = 0.035
"""Of what a job has been moved away from, which comes after whatever still holds it up."""
SHARED_COST = 0.02
"""Sharing a link is no fault, so it comes after all else."""


class Finding(NamedTuple):
    cost: float
    """About the part of the job's time that it takes. It only orders findings."""
    verdict: Verdict


class Switch(NamedTuple):
    """A switch that a group uses."""

    name: str
    host: str
    """Empty unless it is on a host's link, as in a pool."""
    load: float = 0.0
    """The part of its time in which it is busy, if it says so."""
    demand: float = 0.0
    """The part of the time in which some group has chunks for it."""
    starved: float = 0.0
    """The part of its time in which it has work, and is kept from running."""


@dataclass
class Outage:
    """A time in which a group could not use a switch."""

    host: str
    since: float
    seen_at: float
    """When it was last found so."""
    share: float
    """The part of the group's chunks that it had."""


class Who(NamedTuple):
    rank: int | None
    """In the whole job, if that is known."""
    words: str


@dataclass(eq=False)
class GroupScene:
    """One group's evidence. It outlasts the group by a window."""

    job: JobState
    group: Group
    began: float = 0.0
    """When it first reported."""
    ranks: dict[int, RankEvidence] = field(default_factory=dict)
    planes: Mapping[int, Sequence[Switch]] = field(default_factory=dict)
    """By the id under which ranks report them."""
    shares: Mapping[int, float] = field(default_factory=dict)
    far_ends: Mapping[int, str] = field(default_factory=dict)
    """The host of each plane that is one switch on a host's link, and of those lately dropped."""
    slow_hosts: frozenset[str] = frozenset()
    """Those that the pool has taken chunks from."""
    unheard_hosts: frozenset[str] = frozenset()
    """Those whose switches it has left out of late, for not answering a rank in time."""
    strained: dict[str, Switch] = field(default_factory=dict)
    """The switches that it has taken chunks from for being overloaded, as they were then."""
    outages: dict[str, Outage] = field(default_factory=dict)
    in_calls: float = 0.0
    """The part of its time, at the rank that waits least for the others."""
    speed: float = 0.0
    """Chunks for each second of a call."""
    moved_at: float = -math.inf
    described_at: float = -math.inf
    """When its switches were last looked at."""

    def digest(self, now: float) -> None:
        for rank in self.ranks.values():
            rank.digest(now)
        moving = [rank for rank in self.ranks.values() if rank.moved_at > now - WINDOW_SECONDS]
        self.in_calls = min(1.0, min((rank.busy.value for rank in moving), default=0.0))
        self.speed = max((rank.speed.value for rank in moving), default=0.0)
        self.moved_at = max((rank.moved_at for rank in moving), default=self.moved_at)

    @property
    def is_pooled(self) -> bool:
        return len(self.far_ends) > 1

    @property
    def is_capped(self) -> bool:
        """Whether its window is its team's share of a link."""
        return self.group.cap == self.group.window < self.group.max_window

    @cached_property
    def workers(self) -> list[Member]:
        return self.group.members[: len(self.group.members) - self.group.servers]

    @cached_property
    def hosts(self) -> Counter[str]:
        """How many of its ranks each has."""
        return Counter(member.host for member in self.workers)

    @cached_property
    def _job_ranks(self) -> dict[str, list[int]]:
        """By host, from a group that has all of the job's ranks."""
        whole = (g for g in self.job.groups.values() if len(g.members) == self.job.world_size)
        ranks = defaultdict(list)
        for member in next((group.members for group in whole), ()):
            ranks[member.host].append(member.rank)
        return ranks

    def who(self, rank: int) -> Who:
        """A rank of this group as the job knows it. In a group of hosts it stands for several."""
        known, host = self.ranks.get(rank), self.workers[rank].host
        said = list(known.latest.job_ranks) if known else []
        if len(said) == 1 and said[0] < self.job.world_size:
            return Who(said[0], f"rank {said[0]}")
        if len(self.workers) == self.job.world_size:
            return Who(rank, f"rank {rank}")
        if said or self.group.name.endswith("/hosts"):
            return Who(None, "a rank")
        if len(there := self._job_ranks.get(host, ())) == 1:
            return Who(min(there), f"rank {min(there)}")
        return Who(None, f"rank {rank} of group {self.group.name!r}")


@dataclass(eq=False)
class Scene:
    """One job's evidence."""

    job: JobState
    groups: list[GroupScene] = field(default_factory=list)
    share: Share = field(default_factory=Share)
    """As of its last report, since a job that has ended has none."""
    detoured: Ratio = field(default_factory=Ratio)
    """The part of its chunks that reducers finished."""
    preempted_by: dict[str, float] = field(default_factory=dict)
    """Fading counts."""

    @property
    def in_calls(self) -> float:
        return min(1.0, sum(group.in_calls for group in self.groups))


def percent(part: float) -> str:
    return f"{part:.1%}" if part < 0.095 else f"{part:.0%}"


def bit_rate(bytes_per_second: float) -> str:
    bits = 8 * bytes_per_second
    unit, prefix = (1e9, "G") if bits >= 1e9 else (1e6, "M") if bits >= 1e6 else (1e3, "k")
    return f"{bits / unit:.{int(bits < 100 * unit)}f} {prefix}bit/s"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"
