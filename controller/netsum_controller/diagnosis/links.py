"""Finds a link that is slow or loses packets.

Each rank times its bursts, and counts its own losses, on its way to each switch. A link is at fault
if the ways that cross it are worse than those that do not. Links that are all alike are not slow,
however full they are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import log
from typing import NamedTuple

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS, Ratio, Way
from netsum_controller.diagnosis.scene import LEAST_COST, Finding, GroupScene, bit_rate, percent
from netsum_controller.state import Verdict

_SLOWER = 0.8
"""A slow link has at most this part of the usual rate."""
_APART = 0.9
"""And at most this part of the rate that three in four of the others reach."""
_FULL = 0.3
"""A link holds up no call that uses less than this part of it."""
_FEW_BURSTS = 1.5
_LEAST_LOSS, _FEW_LOSSES = 0.002, 3.0
_LOSSIER = 3.0
"""A lossy link loses this many times the part that the others do."""
_LEAST_ODDS = 3.0
"""The logarithm of how much likelier the losses are with one link at fault than with all."""
_SHARED_COST = 0.02
"""A link that is only shared comes after every fault."""


class Link(NamedTuple):
    """A host's link, a rank's where all ranks have one host, or a leaf's trunks."""

    host: str = ""
    rank: int | None = None
    leaf: str = ""


class Ways(NamedTuple):
    every: list[Way]
    crossing: dict[Link, list[Way]]

    def beside(self, link: Link) -> list[Way]:
        crossing = set(map(id, self.crossing[link]))
        return [way for way in self.every if id(way) not in crossing]


def ways_of(group: GroupScene) -> Ways:
    """A way to a switch on the rank's own host crosses no link, and is left out."""
    ways, spread = Ways([], defaultdict(list)), len(group.hosts) > 1
    racks = len({member.switch for member in group.workers}) > 1
    for rank, known in group.ranks.items():
        member = group.workers[rank]
        near = [Link(member.host, None if spread else rank)]
        near += [Link(leaf=member.switch)] * racks
        for number, way in known.ways.items():
            if plane := group.planes.get(number):
                far = plane[0].host if len(plane) == 1 else ""
                if spread and far == member.host:
                    continue
                ways.every.append(way)
                for link in [*near, Link(far)] if far and far != member.host else near:
                    ways.crossing[link].append(way)
    return ways


def _pooled(ratios: Iterator[Ratio]) -> Ratio:
    pooled = Ratio()
    for ratio in ratios:
        pooled.add(ratio.part, ratio.whole, 1)
    return pooled


def quantile_rate(ways: Sequence[Way], part: float) -> float:
    """The rate above the slowest part of their bursts, or 0 if none was timed."""
    rates = sorted((way.rate.value, way.rate.whole) for way in ways if way.rate.value)
    left = part * sum(bursts for _, bursts in rates)
    for rate, bursts in rates:
        if (left := left - bursts) < 0:
            return rate
    return 0.0


def _verdict(cause: str, group: GroupScene, link: Link, text: str, **figures: float) -> Verdict:
    if link.leaf:
        text = f"the link from leaf {link.leaf} to its spines {text}"
        return Verdict(cause, text, switch=link.leaf, figures=figures)
    there = [m.rank for m in group.workers if m.host == link.host and link.rank in (None, m.rank)]
    who = group.who(there[0]) if len(there) == 1 else None
    rank = who.rank if who else None
    whose = f"host {link.host}" if there else f"the switch at {link.host}"
    whose = whose if rank is None else f"rank {rank} on {link.host}"
    return Verdict(cause, f"the link of {whose} {text}", rank, link.host, figures=figures)


def slow_link(
    group: GroupScene, ways: Ways, chunk_bytes: int, sharer: Callable[[str], str]
) -> Iterator[Finding]:
    """sharer gives another job that keeps a host's link busy, if one does."""
    pooled = {link: _pooled(way.rate for way in its) for link, its in ways.crossing.items()}
    rates = {link: r.value for link, r in pooled.items() if r.whole >= _FEW_BURSTS and r.value}
    if len(rates) < 2:
        return
    link = min(rates, key=lambda link: (rates[link], bool(link.leaf)))
    # One leaf's hosts are seldom all slow alike.
    for trunk in (each for each in rates if each.leaf):
        its = ways.crossing[trunk]
        if len(its) > 1 and _APART * max(way.rate.value for way in its) <= rates[link]:
            link = trunk
    others, rate = ways.beside(link), rates[link]
    usual = quantile_rate(others, 0.5)
    if rate > min(
        _SLOWER * usual, _APART * quantile_rate(others, 0.25 if len(others) > 3 else 0.5)
    ):
        return
    cost = group.in_calls * (1 - rate / usual)
    if cost < LEAST_COST or group.speed * chunk_bytes < _FULL * rate / max(
        1, group.hosts[link.host]
    ):
        return
    rates_text = f"it carries {bit_rate(rate)}, and the others {bit_rate(usual)}"
    figures = {"bytes_per_second": rate, "usual_bytes_per_second": usual}
    if rival := link.rank is None and sharer(link.host):
        text = (
            f"the link of host {link.host} is shared with job {rival!r}: for this job {rates_text}"
        )
        shared = Verdict("slow_link", text, host=link.host, rival=rival, figures=figures)
        yield Finding(_SHARED_COST, shared)
    elif link.rank is None and group.hosts[link.host] > min(group.hosts.values()):
        text = f"is shared by {group.hosts[link.host]} ranks: for each {rates_text}"
        yield Finding(_SHARED_COST, _verdict("slow_link", group, link, text, **figures))
    else:
        yield Finding(cost, _verdict("slow_link", group, link, f"is slow: {rates_text}", **figures))


def _odds(mine: Ratio, every: Ratio) -> float:
    """The logarithm of the likelihood ratio, for Poisson counts."""
    parts = (mine, Ratio(every.part - mine.part, every.whole - mine.whole))
    return sum(each.part * log(each.value / every.value) for each in parts if each.value > 0)


def lossy_link(group: GroupScene, ways: Ways, now: float) -> Iterator[Finding]:
    every = _pooled(way.loss for way in ways.every)
    if every.part < _FEW_LOSSES or max(way.lost_at for way in ways.every) < now - WINDOW_SECONDS:
        return
    suspects = []
    for link, its in ways.crossing.items():
        mine = _pooled(way.loss for way in its)
        usual = max(0.0, Ratio(every.part - mine.part, every.whole - mine.whole).value)
        if mine.part >= _FEW_LOSSES and mine.value >= max(_LEAST_LOSS, _LOSSIER * usual):
            suspects.append((_odds(mine, every), not link.leaf, mine.value, usual, link))
    odds, _, loss, usual, link = max(suspects, key=lambda s: s[:2], default=(0, 0, 0, 0, Link()))
    if odds >= _LEAST_ODDS:
        text = f"loses packets: {percent(loss)} of its chunks, and the others {percent(usual)}"
        verdict = _verdict("lossy_link", group, link, text, loss=loss, usual_loss=usual)
    elif (loss := every.value) >= _LEAST_LOSS and every.part >= _FEW_LOSSES * _LOSSIER:
        text = f"packets are lost on no one link: {percent(loss)} of each rank's chunks"
        verdict = Verdict("lossy_link", text, figures={"loss": loss})
    else:
        return
    if group.in_calls >= LEAST_COST:
        yield Finding(group.in_calls * min(0.2 + 10 * loss, 0.9), verdict)


def dead_link(group: GroupScene, now: float, cost: float) -> Iterator[Finding]:
    """A rank that hears no switch, while another does."""
    stalls = {rank: s for rank, known in group.ranks.items() if (s := known.stall(now))}
    deaf = [rank for rank, stall in stalls.items() if 2 <= stall.switch_silence < 1e9]
    hosts = {group.workers[rank].host for rank in deaf}
    if len(hosts) == 1 and any(stall.switch_silence < 1 for stall in stalls.values()):
        link = Link(hosts.pop(), deaf[0] if len(deaf) == 1 else None)
        seconds = stalls[deaf[0]].switch_silence
        text = f"loses every packet: nothing has come back over it for {seconds:.0f} s"
        yield Finding(cost, _verdict("lossy_link", group, link, text, silent_seconds=seconds))
