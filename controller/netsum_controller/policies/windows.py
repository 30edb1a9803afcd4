"""Limits on a job's window and span, in paths: the chunks in flight that keep its links busy."""

from dataclasses import replace
from statistics import median_high

from netsum_controller.policies.base import NEUTRAL_PRIORITY, JobView, View
from netsum_controller.policies.dividing import divide, limit

_LEAST_DUTY = 1 / 64
_LEAST_MEASURED = 16
"""The engine's least window. Far below it a rank stops measuring, so a wrong path would stay."""
_MEASURING_SECONDS = 2.0
"""In calls. A rank that has no path by then makes calls that are too short to fill its window."""


def paths(view: View) -> dict[str, int]:
    """Each job's path: the fabric's, or its own, or else the others' median. 0 means unknown.

    A team's few slots cannot wait for a path that never comes. It guesses the least, and a window
    that is cut to that lets its ranks measure.
    """
    own = {job.name: max(job.path, _LEAST_MEASURED) for job in view.jobs if job.path}
    usual = median_high(own.values() or [0])
    if view.team and any(job.usage.busy_seconds > _MEASURING_SECONDS for job in view.jobs):
        usual = usual or _LEAST_MEASURED
    return {job.name: view.path or own.get(job.name, usual) for job in view.jobs}


def parts(view: View) -> dict[str, int]:
    """The slots that each job can expect to have to itself, while it is in a call.

    They are powers of two, as a group takes them, and this way most joins change none.
    """
    weight = sum(job.settings.weight for job in view.jobs)
    calling = sum(job.settings.weight * _duty(job) for job in view.jobs)
    slots = int(view.slots * weight / calling) if calling else view.slots
    wanting = replace(view, slots=slots, jobs=tuple(map(_within_demand, view.jobs)))
    sizes = (min(size, view.slots) for size in divide(wanting))
    return {job.name: 1 << n.bit_length() >> 1 for job, n in zip(view.jobs, sizes, strict=True)}


def _within_demand(job: JobView) -> JobView:
    """Slots that it cannot fill go to the others, whatever its weight."""
    most = max(1 << (job.demand - 1).bit_length(), job.settings.min_slots)
    return replace(job, settings=replace(job.settings, max_slots=limit(job, most)))


def _duty(job: JobView) -> float:
    """The part of its time that it spends in calls: all of it, until that is known."""
    ratio = job.hints.comm_ratio
    return max(ratio / (1 + ratio), _LEAST_DUTY) if ratio else 1.0


def behind(view: View, idle: float, trickle: int) -> set[str]:
    """The jobs with a link that shorter jobs leave idle for less than this share of the time.

    Only jobs that say how long they have left take part. trickle is such a job's window. In a
    team, a job never gives way to one that the operator ranks lower.
    """
    known = [job for job in view.jobs if job.hints.remaining_time]
    left: dict[str, float] = {}
    found = set()
    known.sort(key=lambda job: _turn(job, trickle))
    if view.team:
        known.sort(key=_standing, reverse=True)
    for job in known:
        if any(left.get(host, 1) < idle for host in job.hosts):
            found.add(job.name)
        else:
            left |= {host: left.get(host, 1) / (1 + job.hints.comm_ratio) for host in job.hosts}
    return found


def _standing(job: JobView) -> tuple[float, float]:
    """An operator's priority that is just the neutral one still ranks above every hint."""
    return job.settings.priority or NEUTRAL_PRIORITY - 0.5, job.settings.weight


def _turn(job: JobView, trickle: int) -> float:
    """A hint counts down even while its job gives way, so one near its end proves little.

    Jobs that swapped places whenever a hint ran out would all end late.
    """
    seconds = max(job.hints.remaining_time, job.age / 2) / job.settings.weight
    return 2 * seconds if job.share.window == trickle else seconds
