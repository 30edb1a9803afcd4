"""Each rank's way to each of its switches and back, and the links that those ways cross.

A link is at fault if the ways that cross it are worse than those that do not.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netsum_controller.diagnosis.evidence import LOSS_HALF_LIFE, Losses, RankEvidence, Ratio, fade
from netsum_controller.diagnosis.scene import GroupScene
from netsum_controller.state import Verdict

_MOST_IDLE = 7 / 8
"""Of a burst's time. If the round trip alone takes more, its rate is only known to be high."""
_FEW_CHUNKS, _LEAST_LEAVING = 4, 0.25
"""A burst times a link only if so many of its chunks, and this part of them, leave the host."""
_LOADED = 0.05
"""Of an even part of the chunks."""
_LASTING = 3
"""Loss counts only as far as so many reviews have found it, so one overflow is nothing."""


class Link(NamedTuple):
    """A host's link, a rank's where all ranks have one host, or a leaf's trunks."""

    host: str = ""
    rank: int | None = None
    leaf: str = ""


class Way(NamedTuple):
    links: list[Link]
    """The rank's own comes first."""
    rate: float
    """In bytes a second, or 0 if no burst was timed."""
    bursts: float
    ping: Ratio
    loss: Ratio
    losses: list[Losses]
    silent_at: float
    loaded: bool
    """Whether the rank has sent chunks that way of late."""


class Ways:
    """A group's ways. One to a switch on the rank's own host crosses no link, and is left out."""

    def __init__(self, group: GroupScene, chunk_bytes: int) -> None:
        self.chunk_bytes = chunk_bytes
        self._group, self._spread = group, len(group.hosts) > 1
        self._far = group.far_ends
        trips = sorted(
            way.round_trip
            for rank, known in group.ranks.items()
            for number, way in known.ways.items()
            if way.round_trip and self._leaves_host(rank, number)
        )
        self.round_trip = trips[len(trips) // 16] if trips else 0.0
        """With empty queues, which some ranks never see."""
        self._lasting = _lasting(group)
        racks = len({member.switch for member in group.workers}) > 1
        self.every = [
            w for rank, known in group.ranks.items() for w in self._of(rank, known, racks)
        ]
        self.crossing: dict[Link, list[Way]] = defaultdict(list)
        for way in self.every:
            for link in way.links:
                self.crossing[link].append(way)

    def beside(self, link: Link) -> list[Way]:
        return [way for way in self.every if link not in way.links]

    def _leaves_host(self, rank: int, number: int) -> bool:
        far = self._far.get(number)
        return far is not None and not (self._spread and far == self._group.workers[rank].host)

    def _of(self, rank: int, known: RankEvidence, racks: bool) -> Iterator[Way]:
        member = self._group.workers[rank]
        near = [Link(member.host, None if self._spread else rank)]
        near += [Link(leaf=member.switch)] * racks
        away = {n: way for n, way in known.ways.items() if self._leaves_host(rank, n)}
        bursts = max(1e-9, sum(way.rate.whole for way in known.ways.values()))
        size = sum(way.burst_bytes for way in known.ways.values()) / bursts
        crossing = sum(way.burst_bytes for way in away.values()) / bursts
        least = _LOADED * sum(way.chunks for way in known.ways.values()) / max(1, len(known.ways))
        leaving = sum(self._group.shares.get(number, 0) for number in away)
        timed = crossing >= _FEW_CHUNKS * self.chunk_bytes and leaving >= _LEAST_LEAVING
        for number, way in away.items():
            seconds = size / way.rate.value if way.rate.value else 0.0
            seconds -= min(self.round_trip, _MOST_IDLE * seconds)
            far = self._far[number]
            losses = [
                Losses(at, self._lasting[at] * lost, self._lasting[at] * in_runs)
                for at, lost, in_runs in way.losses
            ]
            yield Way(
                links=[*near, Link(far)] if far and far != member.host else near,
                rate=crossing / seconds if timed and seconds > 1e-12 else 0.0,
                bursts=way.rate.whole,
                ping=way.ping,
                loss=Ratio(sum(each.lost for each in losses), way.sent),
                losses=losses,
                silent_at=way.silent_at,
                loaded=way.chunks >= least,
            )


def _lasting(group: GroupScene) -> dict[float, float]:
    """The part of each review's losses that counts."""
    found: defaultdict[float, float] = defaultdict(float)
    ways = (way for known in group.ranks.values() for way in known.ways.values())
    losses = [each for way in ways for each in way.losses]
    first = min((each.at for each in losses), default=0.0)
    for each in losses:
        # Fading the later ones as far as the first makes them comparable.
        found[each.at] += each.lost * fade(each.at - first, LOSS_HALF_LIFE)
    most = sorted(found.values())[-_LASTING] if len(found) >= _LASTING else 0.0
    return {at: most / lost if lost > most else 1.0 for at, lost in found.items()}


def mean_rate(ways: Iterable[Way]) -> Ratio:
    timed = [way for way in ways if way.rate]
    return Ratio(sum(way.rate * way.bursts for way in timed), sum(way.bursts for way in timed))


def quantile_rate(ways: Iterable[Way], part: float) -> float:
    """The rate above the slowest part of their bursts, or 0 if none was timed."""
    rates = sorted((way.rate, way.bursts) for way in ways if way.rate)
    left = part * sum(bursts for _, bursts in rates)
    for rate, bursts in rates:
        if (left := left - bursts) < 0:
            return rate
    return 0.0


def loss_of(ways: list[Way]) -> Ratio:
    return Ratio(sum(way.loss.part for way in ways), sum(way.loss.whole for way in ways))


def shared_verdict(
    group: GroupScene, link: Link, rival: str, text: str, figures: dict[str, float]
) -> Verdict:
    """It blames no rank. With no rival, the group's own ranks share the link."""
    among = f"with job {rival!r}" if rival else f"by {group.hosts[link.host]} ranks"
    whose = f"from leaf {link.leaf} to its spines" if link.leaf else f"of host {link.host}"
    text = f"the link {whose} is shared {among}: {text}"
    return Verdict("slow_link", text, None, link.host, link.leaf, rival, figures)


def link_verdict(
    cause: str, group: GroupScene, link: Link, text: str, figures: dict[str, float]
) -> Verdict:
    if link.leaf:
        text = f"the link from leaf {link.leaf} to its spines {text}"
        return Verdict(cause, text, switch=link.leaf, figures=figures)
    there = [m.rank for m in group.workers if m.host == link.host and link.rank in (None, m.rank)]
    rank = group.who(there[0]).rank if len(there) == 1 else None
    whose = f"host {link.host}" if there else f"the switch at {link.host}"
    whose = whose if rank is None else f"rank {rank} on {link.host}"
    return Verdict(cause, f"the link of {whose} {text}", rank, link.host, figures=figures)
