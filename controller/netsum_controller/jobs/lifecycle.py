"""The life of a job: its groups start, their ranks hold leases, and they leave."""

from copy import deepcopy
from dataclasses import replace

from netsum_controller.errors import NotFoundError, StoreError, SwitchError
from netsum_controller.jobs import reports
from netsum_controller.jobs.admission import Gathering
from netsum_controller.jobs.groups import Groups
from netsum_controller.jobs.presence import Presence
from netsum_controller.journal import Journal
from netsum_controller.policies import Share
from netsum_controller.slots.allocator import Memory
from netsum_controller.slots.placement import slots_of
from netsum_controller.slots.retirement import MAX_RETIRED, Failures
from netsum_controller.state import Group, Job, Member, State
from netsum_controller.switches.network import Network
from netsum_protocol.launches import MAX_NAME
from netsum_protocol.v1 import controller_pb2 as pb

RECENT_JOBS = 64
EXPIRED = "its lease ran out"
_MAX_DETAIL = 1000
_CAUSES = {
    pb.Failure.PEER_LOST: "it lost a peer",
    pb.Failure.DEADLINE: "a call timed out",
    pb.Failure.CORRUPTION: "chunks keep failing their check",
    pb.Failure.INTERRUPTED: "a call was interrupted",
}
"""The words for a failure that comes with no detail."""


class Jobs:
    def __init__(
        self,
        state: State,
        journal: Journal,
        groups: Groups,
        memory: Memory,
        network: Network,
    ) -> None:
        self.leases: dict[str, tuple[Group, Member]] = {}
        self.presence: dict[int, Presence] = {}
        """By group."""
        self._state = state
        self._journal = journal
        self._groups = groups
        self._memory = memory
        self._network = network
        self._failures = Failures()
        for group in groups.by_id.values():
            self._enrol(group)

    def lease(self, lease: str) -> tuple[Job, Group, Member]:
        if lease not in self.leases:
            raise NotFoundError("the lease has ended, or is another controller's")
        group, member = self.leases[lease]
        return self._state.jobs[group.job], group, member

    def running(self, name: str) -> Job:
        job = self.find(name)
        if job.finished is not None:
            raise NotFoundError(f"job {name!r} has finished")
        return job

    def find(self, name: str) -> Job:
        """The running job of that name, or else the last to finish."""
        recent = (job for job in reversed(self._state.recent) if job.name == name)
        job = self._state.jobs.get(name) or next(recent, None)
        if not job:
            raise NotFoundError(f"no job is named {name[:200]!r}")
        return job

    def start(
        self,
        gathering: Gathering,
        first_seq: int | None,
        now: float,
        expires: float,
        resumed: pb.Membership | None = None,
    ) -> Group:
        """Programs a whole gathering that has room. A SwitchError or StoreError leaves no trace."""
        state = self._state
        group = self._groups.create(gathering, first_seq, resumed)
        earlier = None
        if gathering.job not in state.jobs:
            earlier = self._earlier_run(gathering, bool(resumed))
            job = deepcopy(earlier) or Job(gathering.job, gathering.launch, now)
            state.last_job += 1
            state.jobs[job.name] = replace(
                job, number=state.last_job, rendezvous=gathering.rendezvous, finished=None
            )
        job = state.jobs[gathering.job]
        before = job.world_size, job.hints
        job.groups[group.id] = group
        job.world_size = max(job.world_size, gathering.world_size, gathering.stands_for)
        for member in reversed(group.members):
            member.expires = expires
            reports.merge_hints(job, member.hints)
        self._enrol(group)
        if resumed:
            self.presence[group.id].counted = reports.known_ranks(job, group)
        try:
            self._network.collect([(job, group)], now)
            self._memory.admit(job, group, now)
            self._network.flush(now)
            self._network.require(group)
            # One that resumes is running already, and goes on with a full disk.
            if not resumed:
                self._journal.changes.jobs.add(job.name)
                self._journal.store(now)
        except (SwitchError, StoreError):
            job.world_size, job.hints = before
            self._remove(job, group, now)
            raise
        if earlier:
            state.recent.remove(earlier)
            self._journal.changes.recent = True
        for member in group.members:
            rank = reports.rank_record(job, group, member)
            rank.host, rank.left = member.host, member.left
        size = f"{gathering.world_size} rank{'s' * (gathering.world_size > 1)}"
        self._log(now, group, f"{'resumed' if resumed else 'started'} with {size}")
        if resumed:
            _forgive(job)
        return group

    def reinstate(
        self, group: Group, member: Member, lease: str, now: float, expires: float
    ) -> None:
        """Takes back a rank whose lease ran out while its group went on."""
        job = self._state.jobs[group.job]
        member.lease, member.expires = lease, expires
        member.left = reports.rank_record(job, group, member).left = False
        self.leases[lease] = group, member
        _forgive(job)
        self._log(now, group, f"rank {member.rank} regained its lease")

    def expire(self, group: Group, member: Member, now: float) -> None:
        """Removes a rank whose lease has run out."""
        failure = pb.Failure(group=group.name, rank=member.rank, detail=EXPIRED)
        self.depart(group, member, failure, now)

    def depart(self, group: Group, member: Member, failure: pb.Failure | None, now: float) -> None:
        """Ends a rank's lease, and with the last one its group."""
        job = self._state.jobs[group.job]
        member.left = reports.rank_record(job, group, member).left = True
        del self.leases[member.lease]
        self._journal.changes.jobs.add(job.name)
        if failure is not None:
            detail = failure.detail[:_MAX_DETAIL] or _CAUSES.get(failure.cause, "a call failed")
            text = f"rank {failure.rank}: {detail}"
            where = f"group {failure.group[:MAX_NAME]!r}, " if failure.group else ""
            job.failure = job.failure or where + text
            self._log(now, group, text if failure.group == group.name else where + text, True)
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
            self._state.recent[:] = [*self._state.recent, job][-RECENT_JOBS:]
            self._journal.changes.recent = True
            self._journal.log(now, "job", "ended" if job.failure else "finished", job.name)

    def collect(self, now: float) -> None:
        """Reads every group's counters."""
        jobs = self._state.jobs
        self._network.collect(((jobs[g.job], g) for g in self._groups.by_id.values()), now)

    def record(self, group: Group, member: Member, report: pb.Report, now: float) -> bool:
        """Takes a rank's report, and says whether that retired a slot."""
        job, counted = self._state.jobs[group.job], self.presence[group.id].counted
        if member.rank in counted:
            counted.remove(member.rank)
            reports.start_from(group, member, report, self._groups.owners)
        reports.record(job, group, member, report, self._groups.owners)
        room = MAX_RETIRED - len(self._memory.retired)
        bad = self._failures.record(group, member, report)[:room]
        for slot in bad:
            self._memory.retire(slot)
            where = ", ".join(node.wiring.name for node in self._network.nodes_of(group))
            text = f"slot {slot} keeps spoiling sums of job {group.job!r}, and is out of use"
            text += "" if self._network.star else f". The fault is in one of {where}"
            self._journal.warn(now, "switch", text, f"slot {slot}")
        if bad:
            self._network.flush(now)
        return bool(bad)

    def _earlier_run(self, gathering: Gathering, resumed: bool) -> Job | None:
        """A launch that comes back under its name is the same job, and keeps its counts."""
        name = (gathering.job, gathering.launch)
        for job in reversed(self._state.recent):
            expired = resumed and job.rendezvous == gathering.rendezvous and _expired(job)
            if (job.name, job.launch) == name and (job.launch or expired):
                return job
        return None

    def _enrol(self, group: Group) -> None:
        self._network.add(group)
        self.presence[group.id] = Presence()
        self.leases.update({m.lease: (group, m) for m in group.members if not m.left})

    def _remove(self, job: Job, group: Group, now: float) -> None:
        for member in group.members:
            self.leases.pop(member.lease, None)
        self.presence.pop(group.id).removed = True
        del job.groups[group.id]
        if not job.groups:
            del self._state.jobs[job.name]
        self._groups.release(group)
        self._network.remove(group)
        self._failures.forget(group)
        self._memory.release(job, group, now)

    def _log(self, now: float, group: Group, text: str, failure: bool = False) -> None:
        self._journal.changes.jobs.add(group.job)
        where = f"group {group.name!r}: " if group.name else ""
        self._journal.log(now, "job", where + text, group.job, failure)


def _expired(job: Job) -> bool:
    return job.failure.endswith(f": {EXPIRED}")


def _forgive(job: Job) -> None:
    """A lease that is regained was no failure."""
    job.failure = "" if _expired(job) else job.failure
