"""Finds a rank that the others wait for.

Ranks leave an opening together. So one that computes slowly spends more of the time until the next
outside calls, and less of it waiting there. One behind a slow or lossy link also comes last, but is
inside calls for as long as its peers.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_low
from typing import NamedTuple

from netsum_controller.diagnosis.evidence import Stretch, fade
from netsum_controller.diagnosis.scene import Finding, GroupScene, Scene, Who, duration, percent
from netsum_controller.state import Verdict

STALL_SECONDS = 3.0
STOPPED = 2.0
"""The cost of whatever holds a job still, which is above any other."""
_LEAST_LEAD = 0.05
"""Of the job's time."""
_LONGEST_WEIGHT = 2.0
"""No stretch counts for more seconds, so an outage soon fades."""
_SURE_LEAD = 0.03
_FIRST_DOUBT = 0.08
"""The first few stretches cannot show their own jitter, so this much is taken for it."""
_TESTS = ((3.0, 4.8), (12.0, 3.2))
"""A half-life, and by how many standard errors a lead must pass _SURE_LEAD with it. A large lead
shows soon in the first, and a small one stands out from chance in the second."""
_FEW_STRETCHES, FEW_OPENINGS, _MOSTLY = 3, 4, 0.75
"""With fewer stretches, a rank must have come last to most of some openings."""
_MOST_WITNESSES = 16


class _Pace(NamedTuple):
    outside: float
    waiting: float
    error: float
    """The standard error of outside."""


def _spread(values: Sequence[float], apart: int) -> float:
    """Their standard deviation, from differences. A pause or a lasting change adds the largest."""
    steps = sorted(abs(a - b) for a, b in zip(values, values[apart:], strict=False))[: -1 - apart]
    return math.sqrt(sum(step * step for step in steps) / len(steps) / 2) if steps else 0.0


def _pace(stretches: Sequence[Stretch], half_life: float) -> _Pace:
    """The stretches with the most and least time outside calls count as the next ones.

    So one pause is nothing, at the rank that made it and at those that waited.
    """
    newest = stretches[-1].at
    weights = [min(s.seconds, _LONGEST_WEIGHT) * fade(newest - s.at, half_life) for s in stretches]
    whole, outsides = sum(weights), [s.outside for s in stretches]
    ordered = sorted(outsides)
    least, most = (ordered[1], ordered[-2]) if len(ordered) >= _FEW_STRETCHES else (0.0, 1.0)
    parts = (min(max(least, part), most) for part in outsides)
    near, far = _spread(outsides, 1), _spread(outsides, 3)
    # Neighbours are alike if one step of the job spans both, and then fewer are independent.
    spread = far * min(far / near, 2) if far > near > 0 else near
    return _Pace(
        outside=sum(w * part for w, part in zip(weights, parts, strict=True)) / whole,
        waiting=sum(w * s.waiting for w, s in zip(weights, stretches, strict=True)) / whole,
        error=spread * math.hypot(*weights) / whole,
    )


def _process(scene: GroupScene, rank: int) -> object:
    """Equal for one process in all of its groups, as far as that can be told."""
    known = scene.who(rank).rank
    return scene.workers[rank].host if known is None else known


def _elsewhere(job: Scene, group: GroupScene) -> dict[int, float]:
    """The part of each rank's time that it spends in the calls of the job's other groups."""
    busy: defaultdict[object, float] = defaultdict(float)
    for other in job.groups:
        if other is not group and other.in_calls:
            for rank, known in other.ranks.items():
                busy[_process(other, rank)] += known.busy.value
    return {rank: busy[_process(group, rank)] for rank in group.ranks} if busy else {}


def _culprit(group: GroupScene, rank: int) -> Who:
    report = group.ranks[rank].latest
    if report.HasField("slowest_rank") and report.slowest_rank < group.job.world_size:
        return Who(report.slowest_rank, f"rank {report.slowest_rank}")
    return group.who(rank)


def slow_rank(job: Scene, group: GroupScene) -> Iterator[Finding]:
    paced = {rank: known.stretches for rank, known in group.ranks.items() if known.stretches}
    busy = {rank: group.ranks[rank].busy.value for rank in paced}
    # Most groups end here, and cost no more.
    if len(paced) < 2 or max(busy.values()) - min(busy.values()) < _LEAST_LEAD / 2:
        return
    elsewhere = _elsewhere(job, group)
    order = sorted(paced, key=lambda rank: busy[rank] + elsewhere.get(rank, 0))
    witnesses = {*order[:3], *order[:: -(-len(order) // _MOST_WITNESSES)]}
    for half_life, errors in _TESTS:
        paces = {rank: _pace(paced[rank], half_life) for rank in witnesses}
        own = {rank: pace.outside - elsewhere.get(rank, 0) for rank, pace in paces.items()}
        rank = max(own, key=own.__getitem__)
        peers = [peer for peer in paces if peer != rank]
        typical = sorted(peers, key=own.__getitem__)[(len(peers) - 1) // 2]
        lead = min(
            own[rank] - own[typical],
            -median_low(-paces[peer].waiting for peer in peers) - paces[rank].waiting,
        )
        error = median(pace.error for pace in paces.values())
        # Among a few peers, the one that it is compared with may jitter most.
        chance = math.hypot(error, max(error, paces[typical].error) / math.sqrt(len(peers)))
        doubt = _FIRST_DOUBT / max(1, len(paced[rank]) - _FEW_STRETCHES)
        least = max(_LEAST_LEAD, _SURE_LEAD + max(doubt, errors * chance))
        if lead >= least and _is_regular(paced[rank]):
            usual = median_low(paces[peer].outside for peer in peers)
            yield Finding(lead, _late(group, rank, lead, paces[rank].outside, usual))
            return


def _is_regular(stretches: Sequence[Stretch]) -> bool:
    openings = sum(each.openings for each in stretches)
    came_last = sum(each.came_last for each in stretches)
    return openings >= FEW_OPENINGS and (
        len(stretches) >= _FEW_STRETCHES or came_last >= _MOSTLY * openings
    )


def _late(group: GroupScene, rank: int, lead: float, outside: float, usual: float) -> Verdict:
    who, host = _culprit(group, rank), group.workers[rank].host
    text = (
        f"{who.words} on {host} computes slowly: it spends {percent(outside)} of the time outside "
        f"calls and the others {percent(usual)}, so calls wait for it {percent(lead)} of the time"
    )
    figures = {"waiting": lead, "outside_calls": outside, "usual_outside_calls": usual}
    return Verdict("slow_rank", text, who.rank, host, figures=figures)


def absent_rank(job: Scene, group: GroupScene, now: float) -> Iterator[Finding]:
    """A rank that has not come to a call in which the others stand."""
    stalls = [stall for known in group.ranks.values() if (stall := known.stall(now))]
    seconds = max((stall.seconds for stall in stalls), default=0.0)
    if seconds < STALL_SECONDS:
        return
    # A rank that hears no switch finds all of its peers silent.
    votes = Counter(s.awaited for s in stalls if s.HasField("awaited") and s.switch_silence < 1)
    waiting = {
        _process(each, rank)
        for each in job.groups
        for rank, known in each.ranks.items()
        if known.stall(now) or known.moved_at > now - seconds / 2
    }
    for rank, _ in votes.most_common():
        if rank < len(group.workers) and _process(group, rank) not in waiting:
            who, host = group.who(rank), group.workers[rank].host
            text = (
                f"{who.words} on {host} is busy or paused: the others have waited "
                f"{duration(seconds)} for it in one call"
            )
            figures = {"stalled_seconds": seconds}
            yield Finding(STOPPED, Verdict("slow_rank", text, who.rank, host, figures=figures))
            return
