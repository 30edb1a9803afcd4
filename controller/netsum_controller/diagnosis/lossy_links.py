"""Finds a link that loses some packets, or all."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log

from netsum_controller.diagnosis.evidence import OVERDUE_LOSSES, Ratio, have_stopped
from netsum_controller.diagnosis.scene import (
    LEAST_COST,
    SHARED_COST,
    Finding,
    GroupScene,
    percent,
)
from netsum_controller.diagnosis.traffic import Sharers
from netsum_controller.diagnosis.ways import (
    Link,
    Way,
    Ways,
    link_verdict,
    loss_of,
    shared_verdict,
)
from netsum_controller.state import Verdict

_LEAST_LOSS, _FEW_LOSSES = 0.002, 3.5
_RUN, _ALONE = 8, 0.8
"""Losses within so many seqs are a run. An overflow leaves under this part of chance's alone."""
_LEAST_OVERFLOW, _FEW_OVERFLOWS, _OVERFLOW_COST = 0.02, 8, 0.03
"""Busy queues overflow now and then, as while windows settle, so that many reviews must find it.
It often has another cause, which then comes first."""
_LOSSIER = 3.0
"""A lossy link loses this many times the part that the others do."""
_LEAST_ODDS = 3.0
"""The logarithm of how much likelier the losses are with one link at fault than with all."""


def lossy_link(
    group: GroupScene, ways: Ways, sharers: Callable[[str], Sharers], now: float
) -> Finding | None:
    every = loss_of(ways.every)
    if every.part < _FEW_LOSSES or group.in_calls < LEAST_COST:
        return None
    suspects = []
    for link, its in ways.crossing.items():
        mine = loss_of(its)
        usual = max(0.0, Ratio(every.part - mine.part, every.whole - mine.whole).value)
        stands_out = mine.part >= _FEW_LOSSES and mine.value >= _LOSSIER * usual
        if stands_out and mine.value < 2 * _LOSSIER * usual:
            # Where the others overflow too, one does so most by chance.
            stands_out = not _in_runs(ways.beside(link))
        if stands_out and (odds := _odds(mine, every)) >= _LEAST_ODDS and _matters(its, now):
            order = not _in_runs(its), _is_two_sided(link, its, mine.value), odds, not link.leaf
            suspects.append((order, usual, link))
    if suspects:
        _, usual, link = max(suspects, key=lambda suspect: suspect[0])
        loss = loss_of(lossy := ways.crossing[link]).value
        figures = {"loss": loss, "usual_loss": usual}
        if _in_runs(lossy) and (rival := sharers(link.leaf or link.host).busiest):
            text = f"its queue overflows, and loses {percent(loss)} of this job's chunks"
            return Finding(SHARED_COST, shared_verdict(group, link, rival, text, figures))
        text = f"loses packets: {percent(loss)} of its chunks, and the others {percent(usual)}"
        verdict = link_verdict("lossy_link", group, link, text, figures)
    elif every.part >= _FEW_LOSSES * _LOSSIER and _matters(ways.every, now):
        loss, lossy = every.value, ways.every
        text = f"packets are lost, but on no one link: {percent(loss)} of the ranks' chunks"
        verdict = Verdict("lossy_link", text, figures={"loss": loss})
    else:
        return None
    if _in_runs(lossy):
        text = f"{verdict.text}, in runs, as when a queue overflows"
        return Finding(_OVERFLOW_COST, replace(verdict, text=text))
    return Finding(group.in_calls * min(0.2 + 10 * loss, 0.9), verdict)


def dead_link(group: GroupScene, now: float, cost: float) -> Iterator[Finding]:
    """A rank that hears no switch, while another does."""
    stalls = {rank: s for rank, known in group.ranks.items() if (s := known.stall(now))}
    deaf = [rank for rank, stall in stalls.items() if 2 <= stall.switch_silence < 1e9]
    hosts = {group.workers[rank].host for rank in deaf}
    if len(hosts) == 1 and any(stall.switch_silence < 1 for stall in stalls.values()):
        link = Link(hosts.pop(), deaf[0] if len(deaf) == 1 else None)
        seconds = stalls[deaf[0]].switch_silence
        text = f"loses every packet: nothing has come back over it for {seconds:.0f} s"
        yield Finding(
            cost, link_verdict("lossy_link", group, link, text, {"silent_seconds": seconds})
        )


def _odds(mine: Ratio, every: Ratio) -> float:
    """The logarithm of the likelihood ratio, for Poisson counts."""
    parts = (mine, Ratio(every.part - mine.part, every.whole - mine.whole))
    return sum(each.part * log(each.value / every.value) for each in parts if each.value > 0)


def _in_runs(ways: list[Way]) -> bool:
    """Whether far fewer of their losses stand alone than if each were by chance."""
    loss = loss_of(ways)
    alone = loss.part - sum(each.in_runs for way in ways for each in way.losses)
    return alone < _ALONE * loss.part * (1 - loss.value) ** _RUN


def _matters(ways: list[Way], now: float) -> bool:
    """Whether they lose enough, and still do."""
    losses = [each for way in ways for each in way.losses]
    loss = loss_of(ways).value
    if _in_runs(ways):
        overflows = len({each.at for each in losses if each.in_runs})
        if loss < _LEAST_OVERFLOW or overflows < _FEW_OVERFLOWS:
            return False
    return loss >= _LEAST_LOSS and not have_stopped(losses, now)


def _is_two_sided(link: Link, ways: list[Way], loss: float) -> bool:
    """A lossy host loses its own rank's chunks, and those that others send to its switch."""
    own = loss_of([way for way in ways if way.links[0] == link])
    theirs = loss_of([way for way in ways if way.links[0] != link])
    return link.leaf != "" or all(
        side.whole * loss < OVERDUE_LOSSES or _LOSSIER * side.value > loss for side in (own, theirs)
    )
