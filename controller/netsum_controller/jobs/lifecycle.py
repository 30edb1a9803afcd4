"""The life of a job: its groups start, their ranks hold leases, and they leave."""

from copy import deepcopy
from dataclasses import replace

from netsum_controller.errors import NotFoundError, StoreError, SwitchError
from netsum_controller.jobs import failures, recent, reports, settings
from netsum_controller.jobs.admission import PendingGroup
from netsum_controller.jobs.groups import Groups
from netsum_controller.jobs.liveness import Liveness
from netsum_controller.policies import Share
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.allocator import Allocator
from netsum_controller.slots.placement import slots_of
from netsum_controller.slots.retirement import FaultDetector
from netsum_controller.state import Group, JobState, Member, State
from netsum_protocol.launches import MAX_NAME, asked_name
from netsum_protocol.v1 import controller_pb2 as pb


class Jobs:
    """The running jobs and their leases."""

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        groups: Groups,
        allocator: Allocator,
        network: Network,
    ) -> None:
        self.leases: dict[str, tuple[Group, Member]] = {}
        self.liveness: dict[int, Liveness] = {}
        """By group."""
        self._state = state
        self._recorder = recorder
        self._groups = groups
        self._allocator = allocator
        self._network = network
        self._faults = FaultDetector()
        for job in (*state.recent, *state.jobs.values()):
            failures.migrate(job)
        for group in groups.by_id.values():
            self._enrol(group)

    def lease(self, lease: str) -> tuple[JobState, Group, Member]:
        if lease not in self.leases:
            raise NotFoundError("the lease has ended, or is another controller's")
        group, member = self.leases[lease]
        return self._state.jobs[group.job], group, member

    def running(self, name: str) -> JobState:
        job = self.find(name)
        if job.finished is not None:
            raise NotFoundError(f"job {name!r} has finished")
        return job

    def find(self, name: str, team: str | None = None) -> JobState:
        """The running job of that name, or else the last to end. With a team, only among its."""
        jobs = (*self._state.jobs.values(), *reversed(self._state.recent))
        job = next((job for job in jobs if job.name == name and team in (None, job.team)), None)
        if not job:
            raise NotFoundError(f"no job is named {name[:200]!r}")
        return job

    def start(
        self,
        pending: PendingGroup,
        first_seq: int | None,
        now: float,
        expires: float,
        resumed: pb.Membership | None = None,
    ) -> Group:
        """Programs a whole pending group. A SwitchError or StoreError leaves no trace."""
        state = self._state
        group = self._groups.create(pending, first_seq, resumed)
        earlier = None
        if pending.job not in state.jobs:
            earlier = self._earlier_run(pending, bool(resumed))
            job = deepcopy(earlier) or JobState(pending.job, pending.launch, now)
            state.last_job += 1
            state.jobs[job.name] = replace(
                job,
                number=state.last_job,
                rendezvous=pending.rendezvous,
                finished=None,
                team=pending.team,
                settings=settings.returning(state.settings, job),
            )
        job = state.jobs[pending.job]
        before = job.world_size, job.hints, job.ranks
        job.groups[group.id] = group
        job.world_size = max(job.world_size, pending.world_size, pending.stands_for)
        for member in reversed(group.members):
            member.expires = expires
            reports.merge_hints(job, member.hints)
        self._enrol(group)
        if resumed:
            self.liveness[group.id].counted = reports.known_ranks(job, group)
        job.ranks = job.ranks.copy()
        for member in group.members:
            reports.enrol(job, group, member)
        try:
            self._network.collect([(job, group)], now)
            self._allocator.admit(job, group, now)
            self._network.flush(now)
            self._network.require(group)
            # One that resumes is running already, and goes on with a full disk.
            if not resumed:
                self._recorder.changes.jobs.add(job.name)
                self._recorder.store(now)
        except (SwitchError, StoreError):
            job.world_size, job.hints, job.ranks = before
            self._remove(job, group, now)
            raise
        if earlier:
            state.recent.remove(earlier)
            self._recorder.changes.recent = True
        size = f"{pending.world_size} rank{'s' * (pending.world_size > 1)}"
        self._log(now, group, f"{'resumed' if resumed else 'started'} with {size}")
        if resumed:
            failures.forgive(job)
        else:  # It has just been stored, and a job of many groups is long.
            self._recorder.changes.jobs.discard(job.name)
        return group

    def reinstate(
        self, group: Group, member: Member, lease: str, now: float, expires: float
    ) -> None:
        """Takes back a rank whose lease ran out while its group went on."""
        job = self._state.jobs[group.job]
        member.lease, member.expires = lease, expires
        member.left = reports.rank_record(job, group, member).left = False
        self.leases[lease] = group, member
        failures.forgive(job)
        self._log(now, group, f"rank {member.rank} regained its lease")

    def expire(self, group: Group, member: Member, now: float) -> None:
        """Removes a rank whose lease has run out."""
        job = self._state.jobs[group.job]
        # When a launcher kills the survivors, all the leases run out together.
        cut_off = (group.members[rank] for rank in self.liveness[group.id].cut_off)
        first = next((peer for peer in cut_off if not peer.left), member)
        failures.add(job, failures.expired(group, first, of_hosts=group.name.endswith("/hosts")))
        self._log(now, group, f"rank {member.rank}: {failures.EXPIRED}", failure=True)
        self.depart(group, member, None, now)

    def fail(self, request: pb.FailRequest, now: float, team: str | None) -> None:
        """Takes the failure of a rank that has no lease. Its job may have ended."""
        runs = [
            job
            for job in (*self._state.recent, *self._state.jobs.values())
            if request.job in (job.name, asked_name(job.name)) and job.launch == request.launch
            if team in (None, job.team)
        ]
        numbered = [job for job in runs if job.number == request.job_number]
        if not (found := numbered or (request.launch and runs)):
            raise NotFoundError(f"job {request.job[:MAX_NAME]!r} has had no such run of late")
        job, report = found[-1], request.failure
        failures.add(job, failures.reported(report))
        self._recorder.changes.jobs.add(job.name)
        self._recorder.changes.recent |= job.finished is not None
        text = failures.prefix(report.group) + failures.in_words(report)
        self._recorder.log(now, "job", text, job.name, failure=True, team=job.team)

    def depart(self, group: Group, member: Member, failure: pb.Failure | None, now: float) -> None:
        """Ends a rank's lease, and with the last one its group."""
        job = self._state.jobs[group.job]
        member.left = reports.rank_record(job, group, member).left = True
        del self.leases[member.lease]
        self._recorder.changes.jobs.add(job.name)
        if failure is not None:
            failures.add(job, failures.reported(failure))
            where = "" if failure.group == group.name else failures.prefix(failure.group)
            self._log(now, group, where + failures.in_words(failure), failure=True)
        # Ranks that have left still answer their peers, so the entries stay for the last one.
        if not all(peer.left for peer in group.members):
            return
        self._remove(job, group, now)
        self._network.flush(now)
        self._network.collect([(job, group)], now)
        for node in self._network.nodes_of(group):
            # With a switch away, its counters cannot show that the group left nothing behind.
            if group.held > 0 or node.error:
                node.sweeper.suspect(slots_of(group.blocks))
        if not job.groups:
            job.finished, job.share = now, Share()
            job.stored_at_end = settings.starting(self._state.settings, job.name)
            recent.remember(self._state.recent, job)
            self._recorder.changes.recent = True
            text = "ended" if job.failure else "finished"
            self._recorder.log(now, "job", text, job.name, team=job.team)

    def collect(self, now: float) -> None:
        """Reads every group's counters."""
        jobs = self._state.jobs
        self._network.pool.count(self._groups.by_id.values(), now)
        self._network.collect(((jobs[g.job], g) for g in self._groups.by_id.values()), now)

    def collect_busy(self, now: float) -> None:
        """Reads the counters of the groups that are not known to be idle."""
        jobs, groups = self._state.jobs, self._groups.by_id
        busy = [groups[n] for n, liveness in self.liveness.items() if now < liveness.busy_until]
        self._network.pool.count_now_and_then(busy, now)
        self._network.collect(((jobs[group.job], group) for group in busy), now)

    def any_busy(self, now: float) -> bool:
        return any(now < liveness.busy_until for liveness in self.liveness.values())

    def lasting_groups(self, name: str) -> list[Group]:
        """The job's groups from which no rank has gone."""
        groups = self._state.jobs[name].groups.values() if name in self._state.jobs else ()
        whole = (group for group in groups if not any(member.left for member in group.members))
        return [group for group in whole if not self.liveness[group.id].ended]

    def record(self, group: Group, member: Member, report: pb.Report, now: float) -> bool:
        """Takes a rank's report, and says whether that put a slot or a switch out of use."""
        job, counted = self._state.jobs[group.job], self.liveness[group.id].counted
        if member.rank in counted:
            counted.remove(member.rank)
            reports.start_from(group, member, report, self._groups.owners)
        reports.record(job, group, member, report, self._groups.owners)
        room = self._allocator.room_to_retire(job.team)
        bad = self._faults.record(group, member, report)[:room]
        for slot in bad:
            self._allocator.retire(slot, job.team)
            where = ", ".join(node.wiring.name for node in self._network.nodes_of(group))
            text = f"slot {slot} keeps spoiling sums of job {group.job!r}, and is out of use"
            text += f" for team {job.team!r}" if job.team else ""
            text += "" if self._network.star else f". The fault is in one of {where}"
            self._recorder.warn(now, "switch", text, f"slot {slot}")
        silent = self._network.pool.record(group, member.rank, report, now)
        # The pool sweeps its own. What ranks left in a silent switch is never closed.
        for node in self._network.nodes_of(group) if any(not p.entries for p in silent) else ():
            node.sweeper.suspect(slots_of(group.blocks))
        if bad or silent:
            self._network.flush(now)
        return bool(bad or silent)

    def _earlier_run(self, pending: PendingGroup, resumed: bool) -> JobState | None:
        """A launch that comes back under its name is the same job, and keeps its counts.

        After a failure it starts afresh, as when a launcher restarts it, and the failure is kept.
        """
        name = (pending.job, pending.launch, pending.team)
        for job in reversed(self._state.recent):
            alike = job.launch or job.rendezvous == pending.rendezvous
            expired = resumed and alike and failures.only_expired(job)
            if (job.name, job.launch, job.team) == name and (job.launch or expired):
                return job if expired or not job.failure else None
        return None

    def _enrol(self, group: Group) -> None:
        self._network.add(self._state.jobs[group.job], group)
        self.liveness[group.id] = Liveness()
        self.leases.update({m.lease: (group, m) for m in group.members if not m.left})

    def _remove(self, job: JobState, group: Group, now: float) -> None:
        for member in group.members:
            self.leases.pop(member.lease, None)
        self.liveness.pop(group.id).removed = True
        del job.groups[group.id]
        if not job.groups:
            del self._state.jobs[job.name]
        self._groups.release(group)
        self._network.remove(group)
        self._faults.forget(group)
        self._allocator.release(job, group, now)

    def _log(self, now: float, group: Group, text: str, failure: bool = False) -> None:
        self._recorder.changes.jobs.add(group.job)
        where = f"group {group.name!r}: " if group.name else ""
        self._recorder.log(now, "job", where + text, group.job, failure)
