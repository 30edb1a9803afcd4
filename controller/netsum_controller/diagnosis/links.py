"""Finds a link that is slow or loses packets.

Each rank times its bursts, and counts its own losses, on its way to each switch. A link is at fault
if the ways that cross it are worse than those that do not. Links that are all alike are not slow,
however full they are.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log

from netsum_controller.diagnosis.evidence import LOSS_HALF_LIFE, WINDOW_SECONDS, Ratio
from netsum_controller.diagnosis.scene import (
    LEAST_COST,
    SIDE_COST,
    Finding,
    GroupScene,
    bit_rate,
    duration,
    percent,
)
from netsum_controller.diagnosis.traffic import Sharers
from netsum_controller.diagnosis.ways import Link, Way, Ways, loss_of, mean_rate, quantile_rate
from netsum_controller.state import Verdict

_SLOWER, _SLOWER_IN_A_POOL, _SLOWER_UNLOADED = 0.8, 0.72, 0.6
"""A slow link has at most this part of the usual rate. In a pool a ping also meets other ranks'
chunks, and to a switch with no share it meets only the part of a burst that went first."""
_QUARTILE_MARGIN = 1.12
"""It must be nearly as far below the rate that three in four of the others reach."""
_FULL = 0.3
"""A link holds up no call that uses less than this part of it."""
_FEW_BURSTS, _FEW_PINGS = 1.5, 3.0
_LONGER, _LONG_WAIT = 8.0, 0.05
"""With no bursts to go by, a slow link's pings take so many times as long, and so many seconds."""
_LEAST_SHARED_COST, _SHARED_COST = 0.2, 0.02
"""Sharing is no fault. It is named only if it costs much, and then after all else."""
_LEAST_LOSS, _FEW_LOSSES = 0.002, 3.0
_LOSSIER = 3.0
"""A lossy link loses this many times the part that the others do."""
_LEAST_ODDS = 3.0
"""The logarithm of how much likelier the losses are with one link at fault than with all."""
_OVERDUE_LOSSES, _QUIET_SECONDS = 6.0, 5.0
"""A link has mended if at its pace it would have lost so many more, and so long has passed."""


def link_faults(
    group: GroupScene, now: float, chunk_bytes: int, sharers: Callable[[str], Sharers]
) -> Iterator[Finding]:
    ways = Ways(group, chunk_bytes)
    lossy = _lossy_link(group, ways, now)
    slow = _slow_link(group, ways, chunk_bytes, sharers) or _queued_link(group, ways, sharers)
    slow = slow or _sidelined_link(group)
    # A queue that overflows loses packets too.
    if slow and lossy and _on_one_link(slow.verdict, lossy.verdict):
        loss = lossy.verdict.figures["loss"]
        text = f"{slow.verdict.text}, and {percent(loss)} of its chunks are lost"
        figures = slow.verdict.figures | {"loss": loss}
        yield Finding(slow.cost, replace(slow.verdict, text=text, figures=figures))
    else:
        yield from filter(None, (slow, lossy))


def dead_link(group: GroupScene, now: float, cost: float) -> Iterator[Finding]:
    """A rank that hears no switch, while another does."""
    stalls = {rank: s for rank, known in group.ranks.items() if (s := known.stall(now))}
    deaf = [rank for rank, stall in stalls.items() if 2 <= stall.switch_silence < 1e9]
    hosts = {group.workers[rank].host for rank in deaf}
    if len(hosts) == 1 and any(stall.switch_silence < 1 for stall in stalls.values()):
        link = Link(hosts.pop(), deaf[0] if len(deaf) == 1 else None)
        seconds = stalls[deaf[0]].switch_silence
        text = f"loses every packet: nothing has come back over it for {seconds:.0f} s"
        yield Finding(cost, _verdict("lossy_link", group, link, text, {"silent_seconds": seconds}))


def _on_one_link(slow: Verdict, lossy: Verdict) -> bool:
    if not (lossy.host or lossy.switch):
        return True
    alike = (slow.host, slow.switch) == (lossy.host, lossy.switch)
    return alike and slow.rank in (None, lossy.rank)


def _verdict(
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


def _slow(
    group: GroupScene, link: Link, cost: float, rival: str, text: str, figures: dict[str, float]
) -> Finding | None:
    """With a rival, or more ranks than other hosts have, the link itself is not at fault."""
    ranks = group.hosts[link.host] if link.rank is None else 0
    if not rival and ranks <= min(group.hosts.values()):
        verdict = _verdict("slow_link", group, link, f"is slow: {text}", figures)
        return Finding(cost, verdict)
    among = f"with job {rival!r}" if rival else f"by {ranks} ranks"
    text = f"the link of host {link.host} is shared {among}: {text}"
    verdict = Verdict("slow_link", text, host=link.host, rival=rival, figures=figures)
    return Finding(_SHARED_COST, verdict) if cost >= _LEAST_SHARED_COST else None


def _slowest(ways: Ways, loaded: bool) -> tuple[Link, float, list[Way]] | None:
    """The link whose ways of this kind are slowest, its rate, and the ways that avoid it."""
    crossing = {link: [w for w in its if w.loaded == loaded] for link, its in ways.crossing.items()}
    means = {link: mean_rate(its) for link, its in crossing.items()}
    rates = {link: mean.value for link, mean in means.items() if mean.whole >= _FEW_BURSTS}
    if len(rates) < 2:
        return None
    link = min(rates, key=lambda link: (rates[link], bool(link.leaf)))
    least = rates[link]
    # One leaf's hosts are seldom all slow alike.
    for trunk in (each for each in rates if each.leaf and len(crossing[each]) > 1):
        if max(way.rate for way in crossing[trunk]) <= _QUARTILE_MARGIN * least:
            link = trunk
    others = [way for way in ways.beside(link) if way.loaded == loaded and way.rate]
    return (link, rates[link], others) if others else None


def _slow_link(
    group: GroupScene, ways: Ways, chunk_bytes: int, sharers: Callable[[str], Sharers]
) -> Finding | None:
    slower = _SLOWER_IN_A_POOL if len(group.planes) > 1 else _SLOWER
    # Between two hosts every chunk crosses both links, and only a third host tells them apart.
    if not (found := _slowest(ways, loaded=True)):
        slower, found = _SLOWER_UNLOADED, _slowest(ways, loaded=False)
        loaded = mean_rate(way for way in ways.every if way.loaded).value
        found = found if found and found[0].host in group.hosts and loaded <= found[1] else None
    if not found:
        return None
    link, rate, others = found
    usual = quantile_rate(others, 0.5)
    low = quantile_rate(others, 0.25) if len(others) > 3 else usual
    cost = group.in_calls * (1 - rate / usual)
    if rate > slower * min(usual, _QUARTILE_MARGIN * low) or cost < LEAST_COST:
        return None
    if group.speed * chunk_bytes * max(1, group.hosts[link.host]) < _FULL * rate:
        return None
    # An ordinary link would be free of other jobs for the rest of the time.
    rival, theirs = sharers(link.host) if link.rank is None else Sharers()
    rival = rival if rate > slower * (usual - theirs) else ""
    text = f"bursts cross it at {bit_rate(rate)}, and the others at {bit_rate(usual)}"
    figures = {"bytes_per_second": rate, "usual_bytes_per_second": usual}
    return _slow(group, link, cost, rival, text, figures)


def _mean_ping(ways: list[Way]) -> Ratio:
    return Ratio(sum(way.ping.part for way in ways), sum(way.ping.whole for way in ways))


def _queued_link(
    group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers]
) -> Finding | None:
    """Calls of many seconds begin too few bursts."""
    if mean_rate(ways.every).whole >= _FEW_BURSTS * len(group.ranks):
        return None
    pings = {link: _mean_ping(its) for link, its in ways.crossing.items() if not link.leaf}
    waits = {link: ping.value for link, ping in pings.items() if ping.whole >= _FEW_PINGS}
    if not waits:
        return None
    link = max(waits, key=waits.__getitem__)
    wait, usual = waits[link], _mean_ping(ways.beside(link))
    if usual.whole < _FEW_PINGS or wait < max(_LONG_WAIT, _LONGER * usual.value):
        return None
    text = f"a ping takes {duration(wait)} over it, and {duration(usual.value)} over the others"
    figures = {"ping_seconds": wait, "usual_ping_seconds": usual.value}
    rival, theirs = sharers(link.host) if link.rank is None else Sharers()
    rival = rival if theirs > group.speed * group.in_calls * ways.chunk_bytes / 2 else ""
    return _slow(group, link, group.in_calls / 2, rival, text, figures)


def _sidelined_link(group: GroupScene) -> Finding | None:
    """One that the pool has measured as slow. With few chunks left, its bursts may be quick."""
    strained = {switch.host for switch in group.strained.values()}
    for host in sorted(group.slow_hosts - strained):
        there = (n for n, plane in group.planes.items() if any(s.host == host for s in plane))
        share = sum(group.shares[number] for number in there)
        text = f"is slow, so the pool gives its switch only {percent(share)} of the chunks"
        return Finding(SIDE_COST, _verdict("slow_link", group, Link(host), text, {"share": share}))
    return None


def _odds(mine: Ratio, every: Ratio) -> float:
    """The logarithm of the likelihood ratio, for Poisson counts."""
    parts = (mine, Ratio(every.part - mine.part, every.whole - mine.whole))
    return sum(each.part * log(each.value / every.value) for each in parts if each.value > 0)


def _is_current(ways: list[Way], now: float) -> bool:
    quiet = now - max(way.lost_at for way in ways)
    pace = loss_of(ways).part * log(2) / LOSS_HALF_LIFE
    return quiet < WINDOW_SECONDS and (quiet < _QUIET_SECONDS or quiet * pace < _OVERDUE_LOSSES)


def _is_two_sided(link: Link, ways: list[Way], loss: float) -> bool:
    """A lossy host loses its own rank's chunks, and those that others send to its switch."""
    own = loss_of([way for way in ways if way.links[0] == link])
    theirs = loss_of([way for way in ways if way.links[0] != link])
    return link.leaf != "" or all(
        side.whole * loss < _OVERDUE_LOSSES or _LOSSIER * side.value > loss
        for side in (own, theirs)
    )


def _lossy_link(group: GroupScene, ways: Ways, now: float) -> Finding | None:
    every = loss_of(ways.every)
    if every.part < _FEW_LOSSES or group.in_calls < LEAST_COST:
        return None
    suspects = []
    for link, its in ways.crossing.items():
        mine = loss_of(its)
        usual = max(0.0, Ratio(every.part - mine.part, every.whole - mine.whole).value)
        lossy = mine.part >= _FEW_LOSSES and mine.value >= max(_LEAST_LOSS, _LOSSIER * usual)
        if lossy and (odds := _odds(mine, every)) >= _LEAST_ODDS and _is_current(its, now):
            likelihood = _is_two_sided(link, its, mine.value), odds, not link.leaf
            suspects.append((likelihood, mine.value, usual, link))
    if suspects:
        _, loss, usual, link = max(suspects, key=lambda suspect: suspect[0])
        text = f"loses packets: {percent(loss)} of its chunks, and the others {percent(usual)}"
        verdict = _verdict("lossy_link", group, link, text, {"loss": loss, "usual_loss": usual})
    elif (loss := every.value) >= _LEAST_LOSS and every.part >= _FEW_LOSSES * _LOSSIER:
        if not _is_current(ways.every, now):
            return None
        text = f"packets are lost, but on no one link: {percent(loss)} of the ranks' chunks"
        verdict = Verdict("lossy_link", text, figures={"loss": loss})
    else:
        return None
    return Finding(group.in_calls * min(0.2 + 10 * loss, 0.9), verdict)
