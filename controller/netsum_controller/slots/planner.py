"""Works out every job's share: first between teams, then by the policy, then within the limits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netsum_controller.policies import Policy, Share, View
from netsum_controller.slots.baselines import BaselineTable
from netsum_controller.slots.limits import limited, on_holding
from netsum_controller.slots.policy_timeout import PolicyTimeout
from netsum_controller.slots.proposals import checked, job_view
from netsum_controller.slots.teams import Holding, divide_between
from netsum_controller.state import Basis, JobState, Team


class Grant(NamedTuple):
    """A job's share, and what it was made from."""

    share: Share = Share()
    basis: Basis | None = None

    @property
    def proposed(self) -> Share:
        return self.basis.proposed if self.basis else self.share


@dataclass
class Plan:
    grants: dict[str, Grant]
    failures: dict[str, Exception] = field(default_factory=dict)
    """By team. Its jobs' grants are the policy's last proposals, within the present limits."""


@dataclass(frozen=True)
class Planner:
    slots: int
    path: int
    timeout: PolicyTimeout
    baselines: BaselineTable

    def plan(
        self,
        policy: Policy,
        jobs: Mapping[str, JobState],
        given: Mapping[str, Team],
        latest: Callable[[JobState], Grant],
        now: float,
    ) -> Plan:
        """A grant for each of these jobs, whatever the policy does. No job is changed."""
        teams: dict[str, list[JobState]] = {}
        for job in jobs.values():
            if not job.evicted:
                teams.setdefault(job.team, []).append(job)
        holdings: dict[str, Holding] = {}
        if any(teams):
            last = {j.team: basis for j in jobs.values() if (basis := latest(j).basis)}
            holdings = divide_between(teams, given, last, self.slots, policy.borrows(), now)
        # A policy is tried even with no job, so that one that cannot work is refused at once.
        views = {
            team: View(
                holdings[team].slots if holdings else self.slots,
                tuple(job_view(job, latest(job).proposed, now) for job in members),
                self.path,
                team,
            )
            for team, members in (teams or {"": []}).items()
        }
        plan = Plan(dict.fromkeys(jobs, Grant()))
        for team, answer in self.timeout.allocate(policy, views, now).items():
            view = views[team]
            try:
                shares = checked(answer(), view, jobs, self.slots, self.baselines)
            except Exception as error:
                plan.failures[team] = error
                shares = {job.name: job.share for job in view.jobs}
            for name, share in shares.items():
                settings = given.get(team, Team())
                plan.grants[name] = self._grant(share, jobs[name], settings, holdings.get(team))
        return plan

    def _grant(self, proposed: Share, job: JobState, team: Team, holding: Holding | None) -> Grant:
        if holding:
            share = on_holding(proposed, job, team, holding, self.slots)
            basis = Basis(proposed, holding.owned, holding.idle)
            return Grant(limited(share, job.settings, team), basis)
        share = limited(proposed, job.settings, team)
        return Grant(share, None if share is proposed else Basis(proposed))
