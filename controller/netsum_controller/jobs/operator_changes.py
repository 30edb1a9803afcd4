"""An operator's changes. Each can be previewed, and is made whole or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from netsum_controller.errors import InvalidError, StoreError, SwitchError
from netsum_controller.jobs import settings, status
from netsum_controller.policies import Policy
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.allocator import Allocator
from netsum_controller.state import JobState, State
from netsum_protocol.v1 import controller_pb2 as pb


class OperatorChanges:
    """Sets the policy, changes a job's settings, and evicts or restores a job."""

    def __init__(
        self, state: State, recorder: Recorder, allocator: Allocator, network: Network
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._allocator = allocator
        self._network = network

    def set_policy(self, policy: Policy, now: float, dry_run: bool) -> list[pb.Share]:
        self._allocator.check_supported(policy)
        shares = self._install(policy, self._state.jobs, now, dry_run, self._adopted(policy))
        if not dry_run:
            self._recorder.warnings.pop(("policy", ""), None)
            words = [policy.name, *(f"{key}={value}" for key, value in policy)]
            self._recorder.log(now, "policy", f"the policy is now {' '.join(words)}")
        return shares

    def update(
        self, job: JobState, texts: Mapping[str, str], now: float, dry_run: bool
    ) -> pb.JobChange:
        wanted = settings.changed(job.settings, texts, self._allocator.slots)
        if wanted.min_slots > job.settings.min_slots:
            others = (other.settings for other in self._state.jobs.values() if other is not job)
            settings.check_room(wanted, others, self._allocator.slots)
        text = f"set {settings.spell(wanted, texts)}"
        return self._change(job, replace(job, settings=wanted), text, now, dry_run)

    def evict(self, job: JobState, evicted: bool, now: float, dry_run: bool) -> pb.JobChange:
        text = "evicted from the switch" if evicted else "restored to the switch"
        return self._change(job, replace(job, evicted=evicted), text, now, dry_run)

    def _change(
        self, job: JobState, wanted: JobState, text: str, now: float, dry_run: bool
    ) -> pb.JobChange:
        jobs = {**self._state.jobs, job.name: wanted}
        differs = (job.settings, job.evicted) != (wanted.settings, wanted.evicted)
        noted = self._updated(job, wanted) if differs else nullcontext()
        shares = self._install(self._allocator.policy, jobs, now, dry_run, noted)
        if not dry_run and differs:
            self._recorder.log(now, "job", text, job.name)
        return pb.JobChange(
            settings=status.settings(wanted.settings), evicted=wanted.evicted, shares=shares
        )

    @contextmanager
    def _adopted(self, policy: Policy) -> Iterator[None]:
        before = self._allocator.policy
        self._allocator.adopt(policy)
        try:
            yield
        except StoreError:
            self._allocator.adopt(before)
            raise

    @contextmanager
    def _updated(self, job: JobState, wanted: JobState) -> Iterator[None]:
        before = job.settings, job.evicted
        job.settings, job.evicted = wanted.settings, wanted.evicted
        self._recorder.changes.jobs.add(job.name)
        try:
            yield
        except StoreError:
            job.settings, job.evicted = before
            raise

    def _install(
        self,
        policy: Policy,
        jobs: Mapping[str, JobState],
        now: float,
        dry_run: bool,
        noted: AbstractContextManager[None],
    ) -> list[pb.Share]:
        """noted puts the change in the state, and takes it out again if it cannot be stored."""
        try:
            plan = self._allocator.plan(policy, jobs, now)
        except Exception as error:
            raise InvalidError(f"policy {policy.name} failed on these jobs: {error!r}") from error
        if not dry_run:
            before = {name: job.share for name, job in self._state.jobs.items()}
            self._allocator.apply(plan)
            self._network.flush(now)
            try:
                self._network.require_any()
                with noted:
                    self._recorder.store(now)
            except (SwitchError, StoreError):
                self._allocator.apply(before)
                self._network.flush(now)
                raise
        return [status.share(self._state.jobs[name], share) for name, share in plan.items()]
