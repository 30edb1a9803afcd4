"""An operator's changes. Each can be previewed, and is made whole or not at all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from netsum_controller.errors import InvalidError, NotFoundError, StoreError, SwitchError
from netsum_controller.jobs import settings, status
from netsum_controller.policies import Policy, Settings
from netsum_controller.policies.loading import where
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.allocator import Allocator, held
from netsum_controller.state import JobState, State, Team
from netsum_protocol.launches import base_name
from netsum_protocol.v1 import controller_pb2 as pb


@dataclass(frozen=True)
class _Configuration:
    """All that an operator decides."""

    policy: Policy
    teams: Mapping[str, Team]
    stored: Mapping[str, Settings]
    jobs: Mapping[str, tuple[Settings, bool]]
    """Each running job's settings, and whether it is evicted."""


class OperatorChanges:
    """Sets the policy, changes a team or a job's settings, and evicts or restores a job."""

    def __init__(
        self, state: State, recorder: Recorder, allocator: Allocator, network: Network
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._allocator = allocator
        self._network = network

    def set_policy(self, policy: Policy, now: float, dry_run: bool, actor: str) -> list[pb.Share]:
        self._allocator.check_supported(policy)

        def log() -> None:
            self._recorder.warnings.pop(("policy", ""), None)
            words = [policy.name, *(f"{key}={value}" for key, value in policy)]
            self._recorder.log(now, "policy", f"the policy is now {' '.join(words)}", actor=actor)

        return self._install(replace(self._current(), policy=policy), now, dry_run, log)

    def update_job(
        self, name: str, texts: Mapping[str, str], now: float, dry_run: bool, actor: str
    ) -> pb.JobChange:
        """Changes NAME and all its launches for good, or one launch, NAME~2, until it ends."""
        current, running, slots = self._current(), self._state.jobs, self._allocator.slots
        job, stored, jobs = running.get(name), current.stored, dict(current.jobs)
        if not job and name != base_name(name):
            raise NotFoundError(
                f"no job named {name[:200]!r} is running, and settings are kept for all the "
                f"launches of {base_name(name)[:200]!r} together"
            )
        before = job.settings if job else stored.get(name, Settings())
        wanted = settings.changed(before, texts, slots)
        if wanted.min_slots > before.min_slots:
            others = (other.settings for other in running.values() if other is not job)
            settings.check_room(wanted, others, slots)
        if name == base_name(name):
            stored = settings.with_entry("job", stored, name, wanted)
        for other in running.values():
            if other is job:
                jobs[name] = wanted, other.evicted
            elif base_name(other.name) == name:
                shared = {key: getattr(wanted, key) for key in texts if key != "min_slots"}
                jobs[other.name] = replace(other.settings, **shared), other.evicted
        text = f"set {settings.spell(wanted, texts)}"
        team = name.partition(":")[0] if ":" in name and not job else ""
        shares = self._install(
            replace(current, stored=stored, jobs=jobs),
            now,
            dry_run,
            lambda: self._recorder.log(now, "job", text, name, team=team, actor=actor),
        )
        evicted = bool(job and job.evicted)
        return pb.JobChange(settings=status.settings(wanted), evicted=evicted, shares=shares)

    def update_team(
        self, name: str, texts: Mapping[str, str], now: float, dry_run: bool, actor: str
    ) -> pb.TeamChange:
        current = self._current()
        wanted = settings.changed_team(current.teams.get(name, Team()), texts)
        text = f"set {settings.spell(wanted, texts)}"
        shares = self._install(
            replace(current, teams=settings.with_entry("team", current.teams, name, wanted)),
            now,
            dry_run,
            lambda: self._recorder.log(now, "team", text, team=name, actor=actor),
        )
        return pb.TeamChange(settings=status.team_settings(wanted), shares=shares)

    def evict(
        self, job: JobState, evicted: bool, now: float, dry_run: bool, actor: str
    ) -> pb.JobChange:
        current = self._current()
        text = "evicted from the switch" if evicted else "restored to the switch"
        shares = self._install(
            replace(current, jobs={**current.jobs, job.name: (job.settings, evicted)}),
            now,
            dry_run,
            lambda: self._recorder.log(now, "job", text, job.name, actor=actor),
        )
        return pb.JobChange(settings=status.settings(job.settings), evicted=evicted, shares=shares)

    def _current(self) -> _Configuration:
        state = self._state
        jobs = {name: (job.settings, job.evicted) for name, job in state.jobs.items()}
        return _Configuration(self._allocator.policy, state.teams, state.settings, jobs)

    def _adopt(self, wanted: _Configuration) -> None:
        state, changes = self._state, self._recorder.changes
        if wanted.policy is not self._allocator.policy:
            self._allocator.adopt(wanted.policy)
        changes.teams |= {name for name, _ in state.teams.items() ^ wanted.teams.items()}
        changes.settings |= {name for name, _ in state.settings.items() ^ wanted.stored.items()}
        state.teams, state.settings = dict(wanted.teams), dict(wanted.stored)
        for name, job in state.jobs.items():
            if (job.settings, job.evicted) != wanted.jobs[name]:
                job.settings, job.evicted = wanted.jobs[name]
                changes.jobs.add(name)

    def _install(
        self, wanted: _Configuration, now: float, dry_run: bool, log: Callable[[], None]
    ) -> list[pb.Share]:
        """Programs the switch and stores the change. It calls log if anything has changed."""
        running, policy = self._state.jobs, wanted.policy
        jobs = {
            name: replace(running[name], settings=given, evicted=evicted)
            for name, (given, evicted) in wanted.jobs.items()
        }
        plan = self._allocator.plan(policy, jobs, wanted.teams, now)
        # A policy that is failing already must not stand in the way of a limit.
        failing = policy is self._allocator.policy and ("policy", "") in self._recorder.warnings
        if plan.failures and not failing:
            error = next(iter(plan.failures.values()))
            raise InvalidError(
                f"policy {policy.name} failed on these jobs: {error!r}{where(error)}"
            ) from error
        if not dry_run:
            before, grants = self._current(), {name: held(job) for name, job in running.items()}
            self._allocator.apply(plan.grants)
            self._network.flush(now)
            try:
                self._network.require_any()
                self._adopt(wanted)
                self._recorder.store(now)
            except (SwitchError, StoreError):
                self._adopt(before)
                self._allocator.apply(grants)
                self._network.flush(now)
                raise
            if wanted != before or policy is not before.policy:
                log()
        return [status.share(running[name], grant.share) for name, grant in plan.grants.items()]
