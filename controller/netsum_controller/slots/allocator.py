"""Turns a policy's allocation into pages."""

from bisect import insort
from collections.abc import Iterable, Mapping
from itertools import islice

from netsum_controller.policies import JobView, Policy, Range, Share, View
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY
from netsum_controller.policies.loading import where
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.baselines import BaselineTable, hashed_blocks
from netsum_controller.slots.pages import page_entries
from netsum_controller.slots.placement import Placement, covered, page_blocks, slots_of
from netsum_controller.slots.policy_timeout import PolicyTimeout
from netsum_controller.slots.retirement import without
from netsum_controller.state import Group, JobState, State, Team

_NOTHING = Share()
_MOVES = 4
"""Jobs moved at a time, unless an operator is waiting for all of them."""
_FEW_JOBS = 32
"""Among more, a policy that needs to see every job is asked just after a join, not during it."""


class Allocator:
    """The slot allocator: it asks the policy for shares, and lays groups out on them.

    Only a group whose share changed is laid out again, whatever the number of jobs.

    A join may change every job's share. Those jobs move a few at a time, so that no request waits
    for all of them. Until then old and new ranges may overlap, which costs only speed.
    """

    def __init__(
        self,
        *,
        slots: int,
        policy: Policy,
        state: State,
        recorder: Recorder,
        network: Network,
        policy_timeout: PolicyTimeout,
        baselines: BaselineTable,
        path: int = 0,
    ) -> None:
        self.slots, self.path = slots, path
        self.resizes = 0
        """How many times a group's window has changed."""
        self._moves: dict[str, Share] = {}
        """Shares that the policy has given, and that are not laid out yet."""
        self.retired: list[int] = []
        """Slots that no group is given, whatever its share."""
        self.stale = False
        """Whether jobs have come or gone since the policy was last asked."""
        self._state = state
        self._recorder = recorder
        self._network = network
        self._policy_timeout = policy_timeout
        self._placement = Placement(slots)
        self._baselines = baselines
        self.check_supported(policy)
        self.adopt(policy)
        for job in state.jobs.values():
            # The state may come from a controller that had more slots.
            if any(part.first_slot + part.slots > slots for part in job.share.ranges):
                job.share = _NOTHING
            job.share = baselines.supported(job.share)
            for group in job.groups.values():
                group.blocks = group.blocks if job.share.ranges else []
                self._placement.add(group.blocks)
                self._install(group, job.share)

    def check_supported(self, policy: Policy) -> None:
        self._baselines.check_policy(policy)

    def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self._state.policy, self._state.parameters = policy.name, policy.model_dump(mode="json")
        self._recorder.changes.policy = True

    @property
    def behind(self) -> bool:
        return self.stale or bool(self._moves)

    def allocated(self) -> int:
        """Slots that at least one job may use."""
        return covered(part for job in self._state.jobs.values() for part in job.share.ranges)

    def plan(
        self, policy: Policy, jobs: Mapping[str, JobState], teams: Mapping[str, Team], now: float
    ) -> dict[str, Share]:
        """These jobs' shares under a policy. Raises what it raises, or ValueError if it errs."""
        views = {
            n: _view(j, self._moves.get(n, j.share), now) for n, j in jobs.items() if not j.evicted
        }
        try:
            allocation = self._policy_timeout.allocate(
                policy, View(self.slots, tuple(views.values()), self.path), now
            )
        except SystemExit as error:
            raise ValueError(f"allocate called exit({error.code!r})") from error
        if not isinstance(allocation, Mapping):
            raise ValueError(f"allocate must return a Share for each name, not {allocation!r}")
        for name, share in allocation.items():
            if name not in jobs:
                raise ValueError(f"no job is named {name!r}")
            if name in views and share != views[name].share:
                _check(share, self.slots)
                self._baselines.check_share(share)
        return {
            name: allocation.get(name, _NOTHING) if name in views else _NOTHING for name in jobs
        }

    def reallocate(self, now: float) -> None:
        self.stale = True
        self.catch_up(now)

    def catch_up(self, now: float) -> None:
        """Does a part of what was put off. Jobs with no slots yet come first."""
        jobs = self._state.jobs
        if self.stale:
            self.stale = False
            self._ask(jobs, now)
            for name in [name for name in self._moves if not jobs[name].share.ranges]:
                self._move(name)
        for name in list(islice(self._moves, _MOVES)):
            self._move(name)

    def admit(self, job: JobState, group: Group, now: float) -> None:
        if self._stands_alone(job):
            self._ask({job.name: job}, now)
        elif len(self._state.jobs) <= _FEW_JOBS:
            self._ask(self._state.jobs, now)
        else:
            self.stale = True
        if job.name in self._moves:
            self._move(job.name)
        else:
            self._place(group, job.share)
        if len(self._moves) <= _MOVES and not self.stale:
            self.catch_up(now)

    def release(self, job: JobState, group: Group, now: float) -> None:
        self._placement.remove(group.blocks)
        self._baselines.forget(group)
        if not job.groups:
            self._moves.pop(job.name, None)
        if job.groups or not self._stands_alone(job):
            self.stale = True
            if len(self._state.jobs) <= _FEW_JOBS:
                self.catch_up(now)
        self._spread(group.blocks)

    def apply(self, plan: Mapping[str, Share]) -> None:
        self._queue_moves(plan)
        for name in list(self._moves):
            self._move(name)

    def retire(self, slot: int) -> None:
        insort(self.retired, slot)
        for job in self._state.jobs.values():
            for group in job.groups.values():
                if slot in slots_of(group.blocks):
                    self._place(group, job.share)

    def _stands_alone(self, job: JobState) -> bool:
        return self.policy.independent and not job.settings.min_slots

    def _ask(self, jobs: Mapping[str, JobState], now: float) -> None:
        name = self.policy.name
        try:
            self._queue_moves(self.plan(self.policy, jobs, self._state.teams, now))
        except Exception as error:
            warning = f"policy {name} failed, so the last allocation stays: {error!r}"
            self._recorder.warn(now, "policy", warning + where(error))
        else:
            self._recorder.clear(now, "policy", f"policy {name} works again")

    def _queue_moves(self, plan: Mapping[str, Share]) -> None:
        for name, share in plan.items():
            current = self._state.jobs[name].share
            if share is current or share == current:
                self._moves.pop(name, None)
            else:
                self._moves[name] = share

    def _move(self, name: str) -> None:
        job = self._state.jobs[name]
        job.share = self._moves.pop(name)
        for group in job.groups.values():
            self._place(group, job.share)

    def _place(self, group: Group, share: Share) -> None:
        before, blocks, window = page_blocks(group), group.blocks, group.window
        usable = without(share, self.retired)
        self._placement.place(group, usable, hashed_blocks(group, usable) if share.hashed else None)
        self.resizes += group.window != window
        self._recorder.changes.jobs.add(group.job)
        new_mode = self._baselines.differs(group, share)
        if blocks and blocks == group.blocks and not new_mode:
            return
        # A chunk that is open while the rules change may never be closed.
        if new_mode:
            self._network.suspect(group, slots_of(blocks))
        self._install(group, share)
        # A chunk that was open when its page moved is never closed in its old slot.
        moved = {
            old
            for old, new in zip(before, page_blocks(group), strict=True)
            if old and (not new or (old.first_slot, old.slots) != (new.first_slot, new.slots))
        }
        self._network.suspect(group, slots_of(moved))

    def _install(self, group: Group, share: Share) -> None:
        entries = self._baselines.assign(group, share) | page_entries(group)
        self._network.want_pages(group, entries, slots_of(group.blocks))

    def _spread(self, freed: Iterable[Range]) -> None:
        """Moves groups that share slots into blocks that a departed group left unused."""
        for job in reversed(self._state.jobs.values()):
            for group in job.groups.values():
                if self._placement.any_shared(group.blocks):
                    if not self._placement.any_unused(freed):
                        return
                    self._place(group, job.share)


def _view(job: JobState, share: Share, now: float) -> JobView:
    return JobView(
        name=job.name,
        world_size=job.world_size,
        age=max(0.0, now - job.started),
        demand=sum(group.max_window for group in job.groups.values()),
        hints=job.effective_hints,
        settings=job.settings,
        usage=job.usage,
        share=share,
        hosts=frozenset(m.host for group in job.groups.values() for m in group.members),
        path=job.measured_path,
    )


def _check(share: Share, slots: int) -> None:
    """The switch checks no index and lets a priority wrap, so nothing unchecked may reach it."""
    if not (isinstance(share, Share) and isinstance(share.ranges, tuple | list)):
        raise ValueError(f"a share is written Share((Range(...),)), not {share!r}")
    for name, limit in (("window", share.window), ("span", share.span)):
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise ValueError(f"a {name} is a whole number from 1, not {limit}")
    for part in share.ranges:
        numbers = (part.first_slot, part.slots, part.priority, part.layer_cap)
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError(f"{part} needs whole numbers from 0")
        if not (isinstance(part.hold, bool) and isinstance(part.borrowed, bool)):
            raise ValueError(f"{part} needs True or False for hold and borrowed")
        if part.first_slot + part.slots > slots:
            raise ValueError(f"{part} runs past the {slots} slots")
        if not MIN_PRIORITY <= part.priority <= MAX_PRIORITY - part.layer_cap:
            raise ValueError(f"{part} has priorities outside {MIN_PRIORITY} to {MAX_PRIORITY}")
