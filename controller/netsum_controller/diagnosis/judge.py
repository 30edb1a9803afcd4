"""Chooses a job's verdict among what is found in its scene."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from netsum_controller.diagnosis import lossy_links, ranks, slots, slow_links, switches
from netsum_controller.diagnosis.evidence import WINDOW_SECONDS
from netsum_controller.diagnosis.scene import Finding, GroupScene, Scene, bit_rate, percent
from netsum_controller.diagnosis.traffic import Sharers
from netsum_controller.diagnosis.ways import Ways
from netsum_controller.state import Verdict

_LONG_CALL_SECONDS = 1.0
_TOO_FEW = "it has made too few calls of late to say"


class Surroundings(NamedTuple):
    """What is the same for all jobs at one review."""

    now: float
    chunk_bytes: int
    holders: slots.Holders
    sharers: Callable[[str, str], Sharers]
    """Given a job and a host."""


def judge(scene: Scene, around: Surroundings) -> Verdict:
    found = sorted(_findings(scene, around), key=lambda finding: -finding.cost)
    if not found:
        return _no_cause(scene, around)
    first, *others = (finding.verdict for finding in found)
    # Faults of different hosts are independent. Other findings may follow from the first.
    for other in filter(_is_of_a_host, others if _is_of_a_host(first) else ()):
        if (other.host, other.rank) != (first.host, first.rank):
            return replace(first, text=f"{first.text}; also, {other.text}")
    return first


def _is_of_a_host(verdict: Verdict) -> bool:
    faulty = verdict.cause in ("slow_rank", "slow_link", "lossy_link")
    return faulty and bool(verdict.host) and not verdict.rival


def _findings(scene: Scene, around: Surroundings) -> Iterator[Finding]:
    now = around.now
    moving = [group for group in scene.groups if group.in_calls and len(group.workers) > 1]
    short = [*slots.short_of_slots(scene, around.holders, around.chunk_bytes)] if moving else []
    preempted = any(each.verdict.rival and "detoured" in each.verdict.figures for each in short)
    for group in scene.groups:
        yield from switches.switch_down(group, now)
        yield from lossy_links.dead_link(group, now, ranks.STOPPED)
        yield from ranks.absent_rank(scene, group, now)
    for group in moving:
        yield from ranks.slow_rank(scene, group)
        # A pool's links are full already, and some overflow with the chunks that hosts must sum.
        faults = [] if preempted and group.is_pooled else [*_link_faults(group, around)]
        slow = {f.verdict.host for f in faults if f.verdict.cause == "slow_link"} - {""}
        overloads = [*switches.switch_overloaded(group, slow)]
        yield from overloads
        # Pings wait in such a switch, and its queue loses chunks, as if its link were at fault.
        hosts = {each.verdict.host for each in overloads} - {""}
        yield from (each for each in faults if each.verdict.host not in hosts)
    yield from short


def _link_faults(group: GroupScene, around: Surroundings) -> Iterator[Finding]:
    ways, sharers = Ways(group, around.chunk_bytes), partial(around.sharers, group.job.name)
    lossy = lossy_links.lossy_link(group, ways, sharers, around.now)
    slow = slow_links.slow_link(group, ways, sharers)
    # A queue that overflows loses packets too.
    if slow and lossy and _on_one_link(slow.verdict, lossy.verdict):
        loss = lossy.verdict.figures["loss"]
        text = f"{slow.verdict.text}, and {percent(loss)} of its chunks are lost"
        figures = slow.verdict.figures | {"loss": loss}
        yield Finding(slow.cost, replace(slow.verdict, text=text, figures=figures))
    else:
        yield from filter(None, (slow, lossy))


def _on_one_link(slow: Verdict, lossy: Verdict) -> bool:
    if not (lossy.host or lossy.switch):
        return True
    alike = (slow.host, slow.switch) == (lossy.host, lossy.switch)
    return alike and slow.rank in (None, lossy.rank)


def _no_cause(scene: Scene, around: Surroundings) -> Verdict:
    known = [rank for group in scene.groups for rank in group.ranks.values()]
    stalls = [stall.seconds for rank in known if (stall := rank.stall(around.now))]
    if (stalled := max(stalls, default=0.0)) >= ranks.STALL_SECONDS:
        text = f"a call has stood still for {stalled:.0f} s, and no one rank or switch explains it"
        return Verdict(text=text, figures={"stalled_seconds": stalled})
    if not scene.groups:
        return Verdict(text=f"no call has gone through a switch in the last {WINDOW_SECONDS:.0f} s")
    if not scene.in_calls:
        return Verdict(text=_TOO_FEW)
    main = max(scene.groups, key=lambda group: group.in_calls)
    heard = [rank for rank in main.ranks.values() if rank.moved_at > around.now - WINDOW_SECONDS]
    if len(heard) < len(main.workers):
        return Verdict(text=f"only {len(heard)} of {len(main.workers)} ranks have reported of late")
    openings = sum(stretch.openings for stretch in heard[0].stretches)
    long_calls = heard[0].busy.part >= _LONG_CALL_SECONDS * max(1, openings)
    if openings < ranks.FEW_OPENINGS and not long_calls:
        return Verdict(text=_TOO_FEW)
    rate = main.speed * around.chunk_bytes
    text = (
        f"nothing is wrong: calls take {percent(scene.in_calls)} of its time, "
        f"and move {bit_rate(rate)} for each rank"
    )
    if main.is_capped:
        text += ", on links that it shares with another team"
    return Verdict("healthy", text, figures={"in_calls": scene.in_calls, "bytes_per_second": rate})
