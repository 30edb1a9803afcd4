"""The controller without its server: requests and the time go in, switch messages come out."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from random import Random

from netsum_controller import policies, status
from netsum_controller.admission import Admission, Gathering, Ticket, checked_hints
from netsum_controller.counters import Counters
from netsum_controller.entries import forwarding_entries, member_entries
from netsum_controller.errors import InvalidError, NotFoundError, RefusedError, SwitchError
from netsum_controller.fabric import Wiring
from netsum_controller.groups import DEFAULT_RING, Groups
from netsum_controller.installer import Installer
from netsum_controller.memory import Memory
from netsum_controller.pipeline import Pipeline
from netsum_controller.placement import slots_of
from netsum_controller.policies import Hints, Policy
from netsum_controller.state import Group, Job, Member, State
from netsum_controller.sweeper import Sweeper
from netsum_controller.switch import Switch
from netsum_protocol.v1 import controller_pb2 as pb

LEASE_SECONDS = 5.0
RECENT_JOBS = 64
_MAX_FAILURE = 1000
_log = logging.getLogger(__name__)


class Core:
    """One caller at a time. Nothing is written before the first join, tick or resync.

    A request that raises RefusedError has changed nothing. Leaving and ticking never fail for want
    of the switch: what they could not write is written when it is back.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        wiring: Wiring,
        switch: Switch,
        *,
        policy: Policy | str = "preempt",
        slots: int | None = None,
        ring: int = DEFAULT_RING,
        first_seq: int | None = None,
        seed: int | None = None,
        lease_seconds: float = LEASE_SECONDS,
        state: State | None = None,
    ) -> None:
        slots = pipeline.slots if slots is None else slots
        if not 0 <= slots <= pipeline.slots:
            raise InvalidError(f"this build has 0 to {pipeline.slots} slots, not {slots}")
        if not 0 < lease_seconds < math.inf:
            raise InvalidError(f"a lease lasts a positive number of seconds, not {lease_seconds}")
        policy = policies.create(policy) if isinstance(policy, str) else policy
        self.state = state or State()
        self.first_seq = first_seq
        """For groups formed from now on. None picks one at random."""
        self.lease_seconds = lease_seconds
        self._words = pipeline.words
        self._switch_warning = ""
        self._admission = Admission(wiring, pipeline.words)
        self._groups = Groups(pipeline, self.state, Random(seed), ring, wiring.window)
        self._counters = Counters(pipeline, switch)
        self._installer = Installer(pipeline, switch)
        self._sweeper = Sweeper(switch, wiring.host)
        self._memory = Memory(slots, policy, self.state, self._installer, self._sweeper)
        self._leases: dict[str, tuple[Group, Member]] = {}
        self._installer.want("forwarding", forwarding_entries(wiring, pipeline.groups + 1))
        self._all_slots = range(pipeline.slots)
        for group in self._groups.by_id.values():
            self._enrol(group)

    @property
    def policy(self) -> Policy:
        return self._memory.policy

    @property
    def sweeps_pending(self) -> bool:
        """Whether a call to sweep, sooner than the next tick, has work to do."""
        return self._sweeper.pending and self._installer.in_sync

    @property
    def next_expiry(self) -> float:
        """When the first lease runs out, unless it is renewed. A tick then ends it."""
        return min((member.expires for _, member in self._leases.values()), default=math.inf)

    def get_path(self) -> pb.Path:
        return self._admission.path()

    def join(self, request: pb.JoinRequest, now: float) -> Ticket:
        """The last rank's call starts the group, and settles every ticket of the gathering."""
        ticket = self._admission.admit(request, self.state.jobs.get(request.job))
        gathering = ticket.gathering
        try:
            self._groups.check_room(gathering)
            if not gathering.missing:
                self._start(gathering, now)
        except RefusedError as error:
            if gathering.missing:
                self._admission.withdraw(ticket)
                raise
            for waiting in gathering.tickets.values():
                waiting.error = error
        return ticket

    def cancel(self, ticket: Ticket, now: float) -> None:
        """Undoes a join whose caller is gone, even if its group has started meanwhile."""
        if ticket.member.lease in self._leases:
            self.leave(pb.LeaveRequest(lease=ticket.member.lease, failure="gave up joining"), now)
        elif not ticket.membership and not ticket.error:
            self._admission.withdraw(ticket)

    def renew(self, request: pb.RenewRequest, now: float) -> pb.RenewResponse:
        group, member = self._lease(request.lease)
        job, hints = self.state.jobs[group.job], checked_hints(request.hints)
        member.expires = now + self.lease_seconds
        if hints != member.hints:
            member.hints = hints
            _merge_hints(job, hints)
        _record(job, group, member, request.report)
        return pb.RenewResponse(window=group.window)

    def leave(self, request: pb.LeaveRequest, now: float) -> None:
        group, member = self._lease(request.lease)
        _record(self.state.jobs[group.job], group, member, request.report)
        self._depart(group, member, request.failure[:_MAX_FAILURE], now)

    def tick(self, now: float) -> None:
        """Ends leases that ran out, gives the policy fresh counts, and sweeps."""
        for group, member in [pair for pair in self._leases.values() if pair[1].expires <= now]:
            self._depart(group, member, "its lease ran out", now)
        self._collect()
        self._memory.reallocate(now)
        with self._despite_switch():
            self._installer.flush()
            if not self.state.jobs and self._counters.in_use():
                self._sweeper.suspect_all()
            self._switch_warning = ""
        self.sweep()

    def sweep(self) -> None:
        """Sweeps one batch of the slots that something may have been left in."""
        if self.sweeps_pending:
            with self._despite_switch():
                self._sweeper.sweep(self._counters.in_use())

    def resync(self) -> None:
        """Reads a switch that is new or may have restarted, and writes the difference."""
        self._installer.in_sync = False
        self._collect()
        self._installer.flush()
        if self._counters.in_use():
            self._sweeper.note_used(self._all_slots)

    def extend_leases(self, until: float) -> None:
        """For when the controller itself was away, and no rank could renew."""
        for _, member in self._leases.values():
            member.expires = max(member.expires, until)

    def status(self, now: float) -> pb.Status:
        self._collect()
        slots = pb.Slots(total=self._memory.slots, allocated=self._memory.allocated())
        with self._despite_switch():
            slots.in_use = min(self._counters.in_use(), len(self._all_slots))
        return pb.Status(
            policy=self.policy.name,
            slots=slots,
            jobs=[status.job(job, now) for job in self.state.jobs.values()],
            recent=[status.job(job, now) for job in self.state.recent],
            words=self._words,
            warnings=filter(None, (self._switch_warning, self._memory.warning)),
        )

    def set_policy(self, policy: Policy, now: float, dry_run: bool = False) -> list[pb.Share]:
        try:
            plan = self._memory.plan(policy, now)
        except Exception as error:
            raise InvalidError(f"policy {policy.name} failed on these jobs: {error!r}") from error
        if not dry_run:
            before = {name: job.share for name, job in self.state.jobs.items()}
            self._memory.apply(plan)
            try:
                self._installer.flush()
            except SwitchError:
                self._memory.apply(before)
                raise
            self._memory.policy, self._memory.warning = policy, ""
        return [status.share(self.state.jobs[name], share) for name, share in plan.items()]

    def _start(self, gathering: Gathering, now: float) -> None:
        group = self._groups.create(gathering, self.first_seq)
        earlier = self._earlier_run(gathering)
        job = self.state.jobs.setdefault(
            gathering.job,
            replace(earlier, groups={}, finished=None)
            if earlier
            else Job(gathering.job, gathering.launch, now),
        )
        before = job.world_size, job.hints
        job.groups[group.id] = group
        job.world_size = max(job.world_size, gathering.world_size)
        for member in reversed(group.members):
            member.expires = now + self.lease_seconds
            _merge_hints(job, member.hints)
        self._enrol(group)
        try:
            group.baseline = self._counters.baseline(group.id)
            self._memory.reallocate(now)
            if not group.blocks:
                self._memory.place(group, job.share)
            self._installer.flush()
        except SwitchError:
            job.world_size, job.hints = before
            self._remove(job, group, now)
            raise
        if earlier:
            self.state.recent.remove(earlier)
        for ticket in gathering.tickets.values():
            ticket.membership = status.membership(group, ticket.member, self.lease_seconds)

    def _earlier_run(self, gathering: Gathering) -> Job | None:
        """A launch that comes back under its name is the same job, and keeps its counts."""
        name = (gathering.job, gathering.launch)
        runs = (job for job in self.state.recent if job.launch and (job.name, job.launch) == name)
        return next(runs, None)

    def _enrol(self, group: Group) -> None:
        self._installer.want(("members", group.id), member_entries(group))
        self._leases.update({m.lease: (group, m) for m in group.members if not m.left})

    def _lease(self, lease: str) -> tuple[Group, Member]:
        if lease not in self._leases:
            raise NotFoundError("the lease has ended, or is another controller's")
        return self._leases[lease]

    def _depart(self, group: Group, member: Member, failure: str, now: float) -> None:
        job = self.state.jobs[group.job]
        member.left = True
        del self._leases[member.lease]
        if failure and not job.failure:
            job.failure = f"rank {member.rank}: {failure}"
        # Ranks that have left still answer their peers, so the entries stay for the last one.
        if not all(peer.left for peer in group.members):
            return
        self._remove(job, group, now)
        with self._despite_switch():
            self._installer.flush()
            self._counters.collect([(job, group)])
        # With the switch away, its counters cannot show that the group left nothing behind.
        if group.held > 0 or not self._installer.in_sync:
            self._sweeper.suspect(slots_of(group.blocks))
        if not job.groups:
            job.finished, job.share = now, policies.Share()
            self.state.recent[:] = [*self.state.recent, job][-RECENT_JOBS:]

    def _remove(self, job: Job, group: Group, now: float) -> None:
        for member in group.members:
            self._leases.pop(member.lease, None)
        del job.groups[group.id]
        if not job.groups:
            del self.state.jobs[job.name]
        self._groups.release(group)
        self._installer.want(("members", group.id), {})
        self._memory.release(group)
        self._memory.reallocate(now)
        self._memory.spread(group.blocks)

    def _collect(self) -> None:
        with self._despite_switch():
            self._counters.collect((self.state.jobs[g.job], g) for g in self._groups.by_id.values())

    @contextmanager
    def _despite_switch(self) -> Iterator[None]:
        try:
            yield
        except SwitchError as error:
            if not self._switch_warning:
                _log.warning("%s", error)
            self._switch_warning = str(error)
            self._installer.in_sync = False


def _merge_hints(job: Job, hints: Hints) -> None:
    """What one rank knows, the job knows."""
    job.hints = replace(job.hints, **{key: value for key, value in asdict(hints).items() if value})


def _record(job: Job, group: Group, member: Member, report: pb.Report) -> None:
    """Reports are totals, and may come late or not at all: only growth counts."""
    retransmits = max(0, report.retransmits - member.retransmits)
    busy = report.busy_seconds - group.busy_seconds
    busy = busy if 0 < busy < math.inf else 0.0
    member.retransmits += retransmits
    group.busy_seconds += busy
    job.usage = replace(
        job.usage,
        retransmits=min(job.usage.retransmits + retransmits, (1 << 64) - 1),
        busy_seconds=job.usage.busy_seconds + busy,
    )
