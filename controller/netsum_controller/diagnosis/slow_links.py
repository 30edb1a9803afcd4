"""Finds a link that is slower than a group's others. Links that are alike are not, however full."""

from collections import Counter
from collections.abc import Callable

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS, Ratio
from netsum_controller.diagnosis.scene import (
    LEAST_COST,
    SHARED_COST,
    SIDE_COST,
    Finding,
    GroupScene,
    bit_rate,
    duration,
    percent,
)
from netsum_controller.diagnosis.traffic import Sharers
from netsum_controller.diagnosis.ways import (
    Link,
    Way,
    Ways,
    link_verdict,
    loss_of,
    mean_rate,
    quantile_rate,
    shared_verdict,
)

_SLOWER, _SLOWER_IN_A_POOL, _SLOWER_UNLOADED = 0.75, 0.72, 0.6
"""A slow link has at most this part of the usual rate. In a pool a ping also meets other ranks'
chunks, and to a switch with no share it meets only the part of a burst that went first."""
_CHANCE_AT_WORKER, _CHANCE_AT_SPARE = 0.3, 0.9
"""Those chunks come by chance, most of all to a spare, so few bursts must be slower still."""
_OVERFLOWING = 0.02
"""A link that also loses so much is not slow by chance."""
_SETTLING, _RESETTLING = 8.0, 15.0
"""The seconds until a pool's bursts can be compared, once it has begun or has lost a switch."""
_QUARTILE_MARGIN = 1.12
"""It must be nearly as far below the rate that three in four of the others reach."""
_FULL = 0.15
"""A link holds up no call that uses less than this part of it."""
_FEW_BURSTS, _FEW_PINGS = 1.5, 3.0
_LONGER, _LONG_WAIT = 8.0, 0.05
"""With no bursts to go by, a slow link's pings take so many times as long, and so many seconds."""
_LONGER_IF_UNHEARD = 3.0
"""The same for a host whose queue has been so long that its switch passed for silent."""
_MOST_SILENCES = 0.7
"""The part of the ways that have been silent which must cross one link."""
_LEAST_SHARED_COST = 0.2
"""Sharing is named only if it costs much."""


def slow_link(group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers]) -> Finding | None:
    """Ranks on one host have one link between them, or none."""
    if len(group.hosts) < 2:
        return None
    found = _by_bursts(group, ways, sharers) or _by_pings(group, ways, sharers)
    return found or _by_silence(group, ways) or _by_the_pool(group, ways, sharers)


def _slow(
    group: GroupScene, link: Link, cost: float, rival: str, text: str, figures: dict[str, float]
) -> Finding | None:
    """With a rival, or more ranks than other hosts have, the link itself is not at fault."""
    if not rival and group.hosts[link.host] <= min(group.hosts.values()):
        verdict = link_verdict("slow_link", group, link, f"is slow: {text}", figures)
        return Finding(cost, verdict)
    verdict = shared_verdict(group, link, rival, text, figures)
    return Finding(SHARED_COST, verdict) if cost >= _LEAST_SHARED_COST else None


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


def _alike(ways: Ways, link: Link) -> list[Link]:
    """The link, and its leaf's trunks if no other rank of the group is behind those."""
    its = ways.crossing[link]
    trunks = (each for each in its[0].links if each.leaf and each != link)
    return [link, *(each for each in trunks if len(ways.crossing[each]) == len(its))]


def _is_settling(group: GroupScene) -> bool:
    ends = (outage.since + _RESETTLING for outage in group.outages.values())
    return group.moved_at < max([group.began + _SETTLING, *ends])


def _doubt(group: GroupScene, ways: Ways, link: Link) -> float:
    """How many times as high the rate of a pool's link may be, for all that its bursts show."""
    its = ways.crossing[link]
    chance = _CHANCE_AT_WORKER if link.host in group.hosts else _CHANCE_AT_SPARE
    return 1 + chance / mean_rate(its).whole if loss_of(its).value < _OVERFLOWING else 1.0


def _is_drained(ways: Ways, link: Link) -> bool:
    """Loss shrinks a rank's bursts, and empties its queue. On a slow link that would be full."""
    its = ways.crossing[link]
    wait, usual = _mean_ping(its).value, _mean_ping(ways.beside(link)).value
    return loss_of(its).value >= _OVERFLOWING and 0 < wait < usual / 2


def _by_bursts(group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers]) -> Finding | None:
    pooled = group.is_pooled
    if pooled and _is_settling(group):
        return None
    slower = _SLOWER_IN_A_POOL if pooled else _SLOWER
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
    doubt = _doubt(group, ways, link) if pooled else 1.0
    if doubt * rate > slower * min(usual, _QUARTILE_MARGIN * low) or cost < LEAST_COST:
        return None
    if _is_drained(ways, link):
        return None
    if group.speed * ways.chunk_bytes * max(1, group.hosts[link.host]) < _FULL * rate:
        return None
    # An ordinary link would be free of other jobs for the rest of the time. One that carries more
    # for them than a burst gets has only queued the burst, but a spare's does so when slow too.
    may_queue = link.host in group.hosts or group.is_capped
    rivals = ((each, *sharers(each.leaf or each.host)) for each in _alike(ways, link))
    shared = (
        (each, name)
        for each, name, theirs in rivals
        if rate > slower * (usual - theirs) or (may_queue and theirs > slower * rate)
    )
    link, rival = next(shared, (link, ""))
    text = f"bursts cross it at {bit_rate(rate)}, and the others at {bit_rate(usual)}"
    figures = {"bytes_per_second": rate, "usual_bytes_per_second": usual}
    return _slow(group, link, cost, rival, text, figures)


def _mean_ping(ways: list[Way]) -> Ratio:
    return Ratio(sum(way.ping.part for way in ways), sum(way.ping.whole for way in ways))


def _by_pings(group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers]) -> Finding | None:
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
    rival, theirs = sharers(link.host)
    rival = rival if theirs > group.speed * group.in_calls * ways.chunk_bytes / 2 else ""
    return _queued(group, link, group.in_calls / 2, rival, wait, usual.value)


def _queued(
    group: GroupScene, link: Link, cost: float, rival: str, wait: float, usual: float
) -> Finding | None:
    text = f"a ping takes {duration(wait)} over it, and {duration(usual)} over the others"
    figures = {"ping_seconds": wait, "usual_ping_seconds": usual}
    return _slow(group, link, cost, rival, text, figures)


def _by_silence(group: GroupScene, ways: Ways) -> Finding | None:
    """Behind a queue of a second, every switch passes for silent, and no ping is timed."""
    silent = [way for way in ways.every if way.silent_at > group.moved_at - WINDOW_SECONDS]
    for link, count in Counter(link for way in silent for link in way.links).most_common(1):
        far = {way.links[-1] for way in silent if way.links[0] == link} - {link}
        if len(far) > 1 and count >= _MOST_SILENCES * len(silent) and not link.leaf:
            text = f"{len(far)} switches have at times not answered over it for a second"
            return _slow(group, link, group.in_calls, "", text, {"silent_switches": len(far)})
    return None


def _by_the_pool(
    group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers]
) -> Finding | None:
    """One that the pool shuns. With few chunks left, its bursts may be quick."""
    excused = {switch.host for switch in group.strained.values()}
    # A window that is capped between teams gets little of a link that they share.
    if group.is_capped:
        excused |= {h for h in group.unheard_hosts | group.slow_hosts if sharers(h).busiest}
    for link in map(Link, sorted(group.unheard_hosts - excused)):
        wait, usual = _mean_ping(ways.crossing.get(link, [])), _mean_ping(ways.beside(link))
        if usual.value and wait.value >= _LONGER_IF_UNHEARD * usual.value:
            return _queued(group, link, 2 * SIDE_COST, "", wait.value, usual.value)
        if group.unheard_hosts == {link.host} and link.host not in group.hosts:
            text = "its switch has at times not answered for a second"
            return _slow(group, link, SIDE_COST, "", text, {"silent_switches": 1})
    for host in sorted(group.slow_hosts - excused):
        # A worker's link still carries its own rank's bursts, which would have shown it.
        if host in group.hosts:
            continue
        there = (n for n, plane in group.planes.items() if any(s.host == host for s in plane))
        share = sum(group.shares[number] for number in there)
        text = f"is slow, so the pool gives its switch only {percent(share)} of the chunks"
        return Finding(
            SIDE_COST, link_verdict("slow_link", group, Link(host), text, {"share": share})
        )
    return None
