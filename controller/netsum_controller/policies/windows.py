"""Limits on windows, for a fabric that says how many chunks fill a link."""

from math import ceil

from netsum_controller.policies.base import View
from netsum_controller.policies.dividing import divide


def fitting(view: View, paths: float) -> dict[str, int]:
    """Each job's part of the slots, or if that is less, so many paths.

    A rank holds a slot only while it is ahead of its peers, and it can be ahead only by what its
    window has beyond the path. So a window of one path needs almost no slots.
    """
    least = ceil(paths * view.path)
    # A group takes a power of two of slots, and this way most joins change no window.
    parts = (1 << part.bit_length() >> 1 for part in divide(view))
    return {job.name: max(least, part) for job, part in zip(view.jobs, parts, strict=True)}


def behind(view: View, idle: float) -> set[str]:
    """The jobs with a link that shorter jobs leave idle for less than this share of the time.

    Only jobs that say how long they have left take part.
    """
    known = [job for job in view.jobs if job.hints.remaining_time]
    left: dict[str, float] = {}
    found = set()
    for job in sorted(known, key=lambda job: job.hints.remaining_time / job.settings.weight):
        if any(left.get(host, 1) < idle for host in job.hosts):
            found.add(job.name)
        else:
            left |= {host: left.get(host, 1) / (1 + job.hints.comm_ratio) for host in job.hosts}
    return found
