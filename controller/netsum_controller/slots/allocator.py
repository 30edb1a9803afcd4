"""Turns a policy's allocation into pages."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from netsum_controller.policies import Policy, Range, Share
from netsum_controller.policies.loading import where
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.baselines import BaselineTable, hashed_blocks
from netsum_controller.slots.pages import page_entries
from netsum_controller.slots.placement import (
    Placement,
    capped_window,
    covered,
    page_blocks,
    slots_of,
    widened,
)
from netsum_controller.slots.planner import Grant, Plan, Planner
from netsum_controller.slots.policy_timeout import PolicyTimeout
from netsum_controller.slots.retirement import MAX_RETIRED, without
from netsum_controller.state import Group, JobState, State, Team

_MOVES = 4
"""Jobs moved at a time, unless an operator is waiting for all of them."""
_FEW_JOBS = 32
"""Among more, a policy that needs to see every job is asked just after a join, not during it."""


def held(job: JobState) -> Grant:
    return Grant(job.share, job.basis)


class Allocator:
    """The slot allocator: it has shares planned, and lays groups out on them.

    Only a group whose share changed is laid out again, whatever the number of jobs.

    A join may change every job's share. Those jobs move a few at a time, so that no request waits
    for all of them. Until then old and new ranges may overlap, which costs only speed. The jobs of
    a team with max_slots move together, so that they are never on more.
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
        self.slots = slots
        self.resizes = 0
        """How many times a group's window has changed."""
        self._moves: dict[str, Grant] = {}
        """Grants that are not laid out yet."""
        self._retired: dict[str, set[int]] = {}
        """By team, the slots that its groups are not given. Those of team "" are given to none."""
        self.stale = False
        """Whether jobs have come or gone since the policy was last asked."""
        self._state = state
        self._recorder = recorder
        self._network = network
        self._planner = Planner(slots, path, policy_timeout, baselines)
        self._placement = Placement(slots)
        self._baselines = baselines
        self.check_supported(policy)
        self.adopt(policy)
        for job in state.jobs.values():
            # The state may come from a controller that had more slots.
            ranges = (*job.share.ranges, *held(job).proposed.ranges)
            if any(part.first_slot + part.slots > slots for part in ranges):
                job.share, job.basis = Grant()
            job.share = baselines.supported(job.share)
            if job.basis:
                job.basis = replace(job.basis, proposed=baselines.supported(job.basis.proposed))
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

    @property
    def retired(self) -> list[int]:
        return sorted(set().union(*self._retired.values()))

    def allocated(self) -> int:
        """Slots that at least one job may use."""
        return covered(part for job in self._state.jobs.values() for part in job.share.ranges)

    def plan(
        self, policy: Policy, jobs: Mapping[str, JobState], teams: Mapping[str, Team], now: float
    ) -> Plan:
        """What these jobs would be given, under a policy and these teams' settings."""
        return self._planner.plan(
            policy, jobs, teams, lambda job: self._moves.get(job.name) or held(job), now
        )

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

    def apply(self, grants: Mapping[str, Grant]) -> None:
        self._queue_moves(grants)
        for name in list(self._moves):
            self._move(name)

    def cap(self, group: Group, cap: int | None) -> None:
        """Limits the group's window, whatever its share. None lifts the limit."""
        before, group.cap = group.window, cap
        group.window = capped_window(group, self._usable(group, self._state.jobs[group.job].share))
        self.resizes += group.window != before

    def room_to_retire(self, team: str) -> int:
        return MAX_RETIRED - len(self._retired.get(team, ()))

    def retire(self, slot: int, team: str = "") -> None:
        """A team's reports may be false, so they put a slot out of use only for that team."""
        self._retired.setdefault(team, set()).add(slot)
        for job in self._state.jobs.values():
            for group in job.groups.values():
                if team in ("", job.team) and slot in slots_of(group.blocks):
                    self._place(group, job.share)

    def _stands_alone(self, job: JobState) -> bool:
        if job.team or job.settings.min_slots or not self.policy.independent:
            return False
        return not any(other.team for other in self._state.jobs.values())

    def _ask(self, jobs: Mapping[str, JobState], now: float) -> None:
        name, plan = self.policy.name, self.plan(self.policy, jobs, self._state.teams, now)
        self._queue_moves(plan.grants)
        if plan.failures:
            team, error = next(iter(plan.failures.items()))
            whose = f" for team {team!r}" if team else ""
            warning = f"policy {name} failed{whose}, so the last allocation stays: {error!r}"
            self._recorder.warn(now, "policy", warning + where(error))
        else:
            self._recorder.clear(now, "policy", f"policy {name} works again")

    def _queue_moves(self, grants: Mapping[str, Grant]) -> None:
        for name, grant in grants.items():
            if grant == held(self._state.jobs[name]):
                self._moves.pop(name, None)
            else:
                self._moves[name] = grant

    def _move(self, name: str) -> None:
        jobs, names = self._state.jobs, [name] if name in self._moves else []
        team = self._state.teams.get(jobs[name].team)
        if names and team and team.max_slots is not None:
            names = [other for other in self._moves if jobs[other].team == jobs[name].team]
        for job in map(jobs.__getitem__, names):
            job.share, job.basis = self._moves.pop(job.name)
            for group in job.groups.values():
                self._place(group, job.share)

    def _place(self, group: Group, share: Share) -> None:
        before, blocks, window = page_blocks(group), group.blocks, group.window
        usable = self._usable(group, share)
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

    def _usable(self, group: Group, share: Share) -> Share:
        job = self._state.jobs[group.job]
        usable = widened(group, share) if job.basis and not job.basis.idle else share
        retired = (self._retired.get(team, ()) for team in ("", job.team))
        return without(usable, sorted(set().union(*retired)))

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
