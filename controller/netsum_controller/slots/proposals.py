"""What a policy is told of a job, and the checks of what it answers."""

from collections.abc import Container, Mapping
from dataclasses import replace

from netsum_controller.policies import JobView, Share, View
from netsum_controller.policies.base import MAX_PRIORITY, MAX_RATIO, MIN_PRIORITY
from netsum_controller.slots.baselines import BaselineTable
from netsum_controller.slots.teams import demand
from netsum_controller.state import JobState


def job_view(job: JobState, proposed: Share, now: float) -> JobView:
    hints, claimed = job.effective_hints, job.hints.comm_ratio
    if claimed > MAX_RATIO:
        hints = replace(hints, comm_ratio=MAX_RATIO)
    return JobView(
        name=job.name,
        world_size=job.world_size,
        age=max(0.0, now - job.started),
        demand=demand(job),
        hints=hints,
        settings=job.settings,
        usage=job.usage,
        share=proposed,
        hosts=frozenset(m.host for group in job.groups.values() for m in group.members),
        path=job.measured_path,
    )


def checked(
    allocation: object, view: View, running: Container[str], slots: int, baselines: BaselineTable
) -> dict[str, Share]:
    """The share of each job in the view. Raises ValueError if the policy has erred."""
    if not isinstance(allocation, Mapping):
        raise ValueError(f"allocate must return a Share for each name, not {allocation!r}")
    for name in allocation:
        if name not in running:
            raise ValueError(f"no job is named {name!r}")
    shares = {job.name: allocation.get(job.name, Share()) for job in view.jobs}
    for job in view.jobs:
        if (share := shares[job.name]) != job.share:
            _check(share, slots)
            baselines.check_share(share)
    return shares


def _check(share: Share, slots: int) -> None:
    """The switch checks no index and lets a priority wrap, so nothing unchecked may reach it."""
    if not (isinstance(share, Share) and isinstance(share.ranges, tuple | list)):
        raise ValueError(f"a share is written Share((Range(...),)), not {share!r}")
    for name, limit in (("window", share.window), ("span", share.span)):
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise ValueError(f"a {name} is a whole number from 1, not {limit}")
    for part in share.ranges:
        tier = 0 if part.tier is None else part.tier
        numbers = (part.first_slot, part.slots, part.priority, part.layer_cap, tier)
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError(f"{part} needs whole numbers from 0")
        if not (isinstance(part.hold, bool) and isinstance(part.borrowed, bool)):
            raise ValueError(f"{part} needs True or False for hold and borrowed")
        if part.first_slot + part.slots > slots:
            raise ValueError(f"{part} runs past the {slots} slots")
        if not MIN_PRIORITY <= part.priority <= MAX_PRIORITY - part.layer_cap:
            raise ValueError(f"{part} has priorities outside {MIN_PRIORITY} to {MAX_PRIORITY}")
