"""Turns a policy's allocation into pages."""

import logging
from collections.abc import Iterable

from netsum_controller.entries import page_entries
from netsum_controller.installer import Installer
from netsum_controller.placement import Placement, page_blocks, slots_of
from netsum_controller.policies import JobView, Policy, Range, Share, View
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY
from netsum_controller.state import Group, Job, State
from netsum_controller.sweeper import Sweeper

_log = logging.getLogger(__name__)
_NOTHING = Share()


class Memory:
    """Only a group whose share changed is laid out again, whatever the number of jobs."""

    def __init__(
        self, slots: int, policy: Policy, state: State, installer: Installer, sweeper: Sweeper
    ) -> None:
        self.slots = slots
        self.policy = policy
        self.warning = ""
        self._state = state
        self._installer = installer
        self._sweeper = sweeper
        self._placement = Placement(slots)
        for job in state.jobs.values():
            for group in job.groups.values():
                self._placement.add(group.blocks)
                installer.want(("pages", group.id), page_entries(group))

    def allocated(self) -> int:
        """Slots that at least one job may use."""
        parts = [part for job in self._state.jobs.values() for part in job.share.ranges]
        total = end = 0
        for first, stop in sorted((p.first_slot, p.first_slot + p.slots) for p in parts):
            total += max(0, stop - max(first, end))
            end = max(end, stop)
        return total

    def plan(self, policy: Policy, now: float) -> dict[str, Share]:
        """Every job's share under a policy. Raises what it raises, or ValueError if it errs."""
        jobs = self._state.jobs
        views = tuple(_view(job, now) for job in jobs.values() if not job.evicted)
        allocation = policy.allocate(View(self.slots, views))
        for name, share in allocation.items():
            if name not in jobs:
                raise ValueError(f"no job is named {name!r}")
            if share != jobs[name].share:
                _check(share, self.slots)
        return {n: _NOTHING if j.evicted else allocation.get(n, _NOTHING) for n, j in jobs.items()}

    def reallocate(self, now: float) -> None:
        try:
            plan = self.plan(self.policy, now)
        except Exception as error:
            warning = f"policy {self.policy.name} failed, so the last allocation stays: {error!r}"
            if warning != self.warning:
                _log.warning("%s", warning)
            self.warning = warning
            plan = {name: _NOTHING for name, job in self._state.jobs.items() if job.evicted}
        else:
            self.warning = ""
        self.apply(plan)

    def apply(self, plan: dict[str, Share]) -> None:
        for name, share in plan.items():
            job = self._state.jobs[name]
            if share != job.share:
                job.share = share
                for group in job.groups.values():
                    self.place(group, share)

    def place(self, group: Group, share: Share) -> None:
        before = page_blocks(group)
        self._placement.place(group, share)
        self._installer.want(("pages", group.id), page_entries(group))
        self._sweeper.note_used(slots_of(group.blocks))
        # A chunk that was open when its page moved is never closed in its old slot.
        moved = {
            old
            for old, new in zip(before, page_blocks(group), strict=True)
            if old and (not new or (old.first_slot, old.slots) != (new.first_slot, new.slots))
        }
        self._sweeper.suspect(slots_of(moved))

    def release(self, group: Group) -> None:
        self._placement.remove(group.blocks)
        self._installer.want(("pages", group.id), {})

    def spread(self, freed: Iterable[Range]) -> None:
        """Moves groups that share slots into blocks that a departed group left unused."""
        for job in reversed(self._state.jobs.values()):
            for group in job.groups.values():
                if self._placement.any_shared(group.blocks):
                    if not self._placement.any_unused(freed):
                        return
                    self.place(group, job.share)


def _view(job: Job, now: float) -> JobView:
    return JobView(
        name=job.name,
        world_size=job.world_size,
        age=now - job.started,
        demand=sum(group.max_window for group in job.groups.values()),
        hints=job.hints,
        settings=job.settings,
        usage=job.usage,
        share=job.share,
    )


def _check(share: Share, slots: int) -> None:
    """The switch checks no index and lets a priority wrap, so nothing unchecked may reach it."""
    if share.window is not None and not (isinstance(share.window, int) and share.window >= 1):
        raise ValueError(f"a window is a whole number from 1, not {share.window}")
    for part in share.ranges:
        numbers = (part.first_slot, part.slots, part.priority, part.layer_cap)
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError(f"{part} needs whole numbers from 0")
        if part.first_slot + part.slots > slots:
            raise ValueError(f"{part} runs past the {slots} slots")
        if not MIN_PRIORITY <= part.priority <= MAX_PRIORITY - part.layer_cap:
            raise ValueError(f"{part} has priorities outside {MIN_PRIORITY} to {MAX_PRIORITY}")
