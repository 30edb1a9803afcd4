"""Finds a switch that is down, or that cannot keep up."""

from collections.abc import Iterator, Set

from netsum_controller.diagnosis.evidence import WINDOW_SECONDS
from netsum_controller.diagnosis.ranks import STOPPED
from netsum_controller.diagnosis.scene import SIDE_COST, Finding, GroupScene, duration, percent
from netsum_controller.state import Verdict

_OVERLOADED = 0.8
"""The part of the time with chunks for it in which such a switch is busy."""
_OVERLOADED_IF_SLOW = 0.55
"""The same where its link seems slow, since a link that is slow would leave it idle."""
_LEAST_LOAD = 0.15
_LEAST_STARVED = 0.12
"""Of its time. Whatever comes meanwhile waits, so a job loses up to as much."""
_LEAST_IN_CALLS = 0.1
_LEAST_SHARE = 0.05
_PAST_COST = 0.03


def _called(name: str) -> str:
    return "the switch" if name == "switch" else f"switch {name}"


def switch_down(group: GroupScene, now: float) -> Iterator[Finding]:
    stalled = any(known.stall(now) for known in group.ranks.values())
    for name, outage in group.outages.items():
        seconds, ago = outage.seen_at - outage.since, now - outage.seen_at
        figures = {"down_seconds": seconds}
        if ago > WINDOW_SECONDS or (outage.share < _LEAST_SHARE and not stalled):
            continue
        if ago:
            cost, text = _PAST_COST, f"was down for {duration(seconds)}, until {ago:.0f} s ago"
            if seconds < 1:
                continue
        elif outage.share == 1 or (stalled and outage.host not in group.unheard_hosts):
            cost, text = STOPPED + outage.share, f"has been down for {seconds:.0f} s"
        else:
            cost = SIDE_COST
            text = (
                f"has been down for {seconds:.0f} s, and the others carry its "
                f"{percent(outage.share)} of the chunks"
            )
            figures["share"] = outage.share
        text = f"{_called(name)} {text}"
        yield Finding(cost, Verdict("switch_down", text, None, outage.host, name, figures=figures))


def switch_overloaded(group: GroupScene, slow_hosts: Set[str]) -> Iterator[Finding]:
    """slow_hosts are those whose links seem slow."""
    switches = [switch for plane in group.planes.values() for switch in plane if switch.demand]
    if not switches or group.in_calls < _LEAST_IN_CALLS:
        return
    for was in group.strained.values():
        load = min(1.0, was.load / was.demand)
        text = (
            f"{_called(was.name)} is overloaded: it was busy for {percent(load)} of the time in "
            "calls, so the pool has moved chunks to the others"
        )
        verdict = Verdict("switch_overloaded", text, None, was.host, was.name, "", {"load": load})
        yield Finding(2 * SIDE_COST, verdict)
    switch = max(switches, key=lambda switch: switch.starved)
    if switch.starved >= _LEAST_STARVED:
        part = min(1.0, switch.starved)
        text = (
            f"{_called(switch.name)} is overloaded: its packets wait for a processor for "
            f"{percent(part)} of the time"
        )
        figures = {"starved": part}
        verdict = Verdict("switch_overloaded", text, None, switch.host, switch.name, "", figures)
        yield Finding(min(part, group.in_calls), verdict)
    switch = max(switches, key=lambda switch: switch.load / switch.demand)
    least = _OVERLOADED_IF_SLOW if switch.host in slow_hosts else _OVERLOADED
    if switch.load >= max(_LEAST_LOAD, least * switch.demand):
        during = min(1.0, switch.load / switch.demand)
        text = (
            f"{_called(switch.name)} is overloaded: it is busy for {percent(during)} of the time "
            f"in calls, which take {percent(group.in_calls)} of the job's time"
        )
        figures = {"load": during, "in_calls": group.in_calls}
        verdict = Verdict("switch_overloaded", text, None, switch.host, switch.name, "", figures)
        yield Finding(0.95 * group.in_calls, verdict)
