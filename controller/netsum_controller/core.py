"""The controller without its server: requests and the time go in, switch messages come out."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from random import Random

from netsum_controller import policies
from netsum_controller.bandwidth.caps import GRANULARITY, Caps
from netsum_controller.bandwidth.meeting import teams_meet
from netsum_controller.diagnosis.reviews import Reviews
from netsum_controller.errors import InvalidError
from netsum_controller.jobs import reports, status, switch_status
from netsum_controller.jobs.admission import Admission, PendingGroup, Waiter, checked_hints
from netsum_controller.jobs.adoption import Adoption
from netsum_controller.jobs.groups import Groups, default_ring
from netsum_controller.jobs.heartbeats import Accepts, Heartbeats
from netsum_controller.jobs.holders import Holder
from netsum_controller.jobs.joining import GroupStarter
from netsum_controller.jobs.lease_recovery import LeaseRecovery
from netsum_controller.jobs.lifecycle import Jobs
from netsum_controller.jobs.liveness import HELD_LEASES
from netsum_controller.jobs.operator_changes import OperatorChanges
from netsum_controller.jobs.revocation import NO_TOKEN, Caller, Revocations
from netsum_controller.policies import Policy
from netsum_controller.pool.lent import LentSwitch
from netsum_controller.pool.links import Answer, Link, Offer
from netsum_controller.pool.pool import Pool
from netsum_controller.recorder import OnChange, Recorder
from netsum_controller.routing.network import Network
from netsum_controller.slots.allocator import Allocator
from netsum_controller.slots.baselines import BaselineTable
from netsum_controller.slots.policy_timeout import PolicyTimeout
from netsum_controller.state import Group, Member, State
from netsum_controller.switches.fabric import Topology, Wiring
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import Pipeline
from netsum_protocol.v1 import controller_pb2 as pb

LEASE_SECONDS = 5.0


class Core:
    """The controller's logic, with no sockets and no clock.

    One caller at a time. Nothing is written before the first join, tick or resync.

    A request that raises RefusedError has changed nothing. Leaving and ticking never fail for want
    of the switch: what they could not write is written when it is back.

    on_change(state, changes) is called before a request returns, if it changed anything that must
    outlive the process. Renewals seldom do. With no policy given, the state's is used.

    It takes one switch's wiring and that switch, or a topology and its switches by name.
    policy_seconds limits how long a user's policy may take, in real time. keyed gives each group a
    secret key. lent_pipeline is the lent switches' build, if it is not the fabric's. granularity is
    that of the engines' timers.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        wiring: Wiring | Topology,
        switch: Switch | Mapping[str, Switch],
        *,
        policy: Policy | str | None = None,
        slots: int | None = None,
        ring: int | None = None,
        first_seq: int | None = None,
        seed: int | None = None,
        lease_seconds: float = LEASE_SECONDS,
        state: State | None = None,
        on_change: OnChange | None = None,
        policy_seconds: float | None = None,
        keyed: bool = False,
        lent_pipeline: Pipeline | None = None,
        granularity: float = GRANULARITY,
    ) -> None:
        slots = pipeline.slots if slots is None else slots
        if not 0 <= slots <= pipeline.slots:
            raise InvalidError(f"this build has 0 to {pipeline.slots} slots, not {slots}")
        if not 0 < lease_seconds < math.inf:
            raise InvalidError(f"a lease lasts a positive number of seconds, not {lease_seconds}")
        self.state = state = state or State()
        if policy is None:
            policy = policies.create(state.policy, state.parameters)
        policy = policies.create(policy) if isinstance(policy, str) else policy
        self.first_seq = first_seq
        """For groups formed from now on. None picks one at random."""
        self.lease_seconds = lease_seconds
        self._words = pipeline.words
        self._all_slots = range(pipeline.slots)
        self._now = 0.0
        self._recorder = recorder = Recorder(state, on_change)
        topology = wiring if isinstance(wiring, Topology) else Topology(switches=(wiring,))
        switches = switch if isinstance(switch, Mapping) else {topology.switches[0].name: switch}
        lent_pipeline = lent_pipeline or pipeline
        self._pool = Pool(lent_pipeline, topology, recorder, seed)
        self._network = network = Network(pipeline, topology, switches, recorder, self._pool)
        self._admission = Admission(topology, pipeline.words, state.jobs, network.locator.proves)
        ring = default_ring(pipeline.words) if ring is None else ring
        lanes = lent_pipeline.sizes.get("lanes", 0)
        groups = Groups(pipeline, state, Random(seed), ring, topology.window, keyed, lanes)
        for group in groups.by_id.values():
            network.check_stored(group)
        self._allocator = Allocator(
            slots=slots,
            policy=policy,
            state=state,
            recorder=recorder,
            network=network,
            policy_timeout=PolicyTimeout(policy_seconds),
            baselines=BaselineTable(pipeline),
            path=topology.path,
        )
        self._caps = Caps(state, self._allocator, self._pool, granularity)
        self._jobs = Jobs(state, recorder, groups, self._allocator, network)
        self._heartbeats = Heartbeats(pipeline, network, self._jobs.liveness, lease_seconds)
        self._groups = groups
        self._reviews = Reviews(state, network, pipeline.words, slots)
        self._starter = GroupStarter(
            self._admission, groups, self._jobs, recorder, network, self._start, self._memberships
        )
        self._adoption = adoption = Adoption(pipeline, groups, network, HELD_LEASES * lease_seconds)
        self._lease_recovery = LeaseRecovery(
            topology=topology,
            words=pipeline.words,
            state=state,
            admission=self._admission,
            adoption=adoption,
            groups=groups,
            jobs=self._jobs,
            network=network,
        )
        self._revocations = Revocations(state, recorder, self._jobs, self._starter)
        self._operator_changes = OperatorChanges(state, recorder, self._allocator, network)

    @property
    def policy(self) -> Policy:
        return self._allocator.policy

    @property
    def sweeps_pending(self) -> bool:
        """Whether a call to sweep, sooner than the next tick, has work to do."""
        behind = self._allocator.behind
        return any(
            node.installer.in_sync and (behind or node.sweeper.pending)
            for node in self._network.nodes.values()
        )

    @property
    def resizes(self) -> int:
        """A count that grows whenever a group's window or pool changes, or a job is ended."""
        return self._allocator.resizes + self._pool.changes + self._revocations.ended

    @property
    def next_expiry(self) -> float:
        """When the first lease runs out, unless it is renewed. A tick then ends it."""
        return min((self._expiry(*held) for held in self._jobs.leases.values()), default=math.inf)

    def idle_until(self, now: float) -> float:
        """How long ticks can wait if no request comes. A user's policy may act on the time."""
        built_in = type(self.policy) in policies.BUILT_IN.values()
        troubled = any(node.error for node in self._network.nodes.values())
        waiting = self._admission.queue or self._starter.starting
        if troubled or self._jobs.any_busy(now) or waiting or not built_in:
            return now
        overdue = map(self._heartbeats.overdue_at, self._groups.by_id.values())
        return min([self._pool.idle_until(now), *overdue])

    def job_of_lease(self, lease: str) -> tuple[str, str | None] | None:
        """The name of the lease's job, and its team if the rank has a token. Any thread may ask."""
        held = self._jobs.leases.get(lease)
        job = self.state.jobs.get(held[0].job) if held else None
        return (job.name, job.team if held[1].token else None) if held and job else None

    def names_of(self, team: str) -> set[str]:
        """The names that the team's jobs have, or had last."""
        teams = {job.name: job.team for job in self.state.recent}
        teams |= {name: owner.team for name, owner in self._admission.owners().items()}
        return {name for name, its in teams.items() if its == team}

    def window_of_lease(self, lease: str) -> int | None:
        """The window of the lease's group. Any thread may ask."""
        held = self._jobs.leases.get(lease)
        return held[0].window if held else None

    def limits_of_lease(self, lease: str) -> pb.RenewResponse | None:
        """What a renewal of the lease would answer. Any thread may ask."""
        held = self._jobs.leases.get(lease)
        job = self.state.jobs.get(held[0].job) if held else None
        liveness = self._jobs.liveness.get(held[0].id) if held else None
        if not (held and job and liveness):
            return None
        return status.limits(job, *held, self._pool.listing(held[0]), liveness.ended)

    def get_path(self) -> pb.Path:
        return self._admission.path()

    def locate(self, request: pb.LocateRequest, caller: str, now: float) -> pb.Location:
        return self._network.locator.locate(request, caller, now)

    def join(
        self,
        request: pb.JoinRequest,
        now: float,
        on_settled: Callable[[], object] | None = None,
        token: str = "",
    ) -> Waiter:
        """Admits a rank. The last rank's call starts the group, or else queues it.

        token is the id of the one that it calls with.
        """
        self._revocations.check(token)
        waiter = self._admission.admit(request)
        waiter.on_settled, waiter.member.token = on_settled, token
        with self._request(now):
            self._starter.arrive(waiter, request.queue, now)
        return waiter

    def cancel(self, waiter: Waiter, now: float) -> None:
        """Undoes a join whose caller is gone, even if its group has started meanwhile."""
        if waiter.member.lease in self._jobs.leases:
            member, group = waiter.member, waiter.pending.group
            failure = pb.Failure(group=group, rank=member.rank, detail="gave up joining")
            self.leave(pb.LeaveRequest(lease=member.lease, failure=failure), now)
        elif not waiter.membership and not waiter.error:
            self._admission.withdraw(waiter)

    def regain(self, request: pb.JoinRequest, now: float, token: str = "") -> pb.Membership:
        """A join that resumes an earlier membership. It waits for no other rank."""
        self._revocations.check(token, request.resume.lease)
        with self._request(now):
            group = self._lease_recovery.regain(request, token, now, now + self.lease_seconds)
        membership = self._memberships(group)[request.rank]
        if not membership.HasField("pool"):
            membership.pool.CopyFrom(request.resume.pool)
        return membership

    def holder(self, caller: Caller = NO_TOKEN) -> Holder:
        """Begins the stream through which a process keeps its leases. Any thread may call it."""
        renew = partial(self.renew, caller=caller)
        return Holder(self._jobs, self._pool, self.lease_seconds, renew)

    def set_token_check(self, accepts: Accepts) -> None:
        """Heartbeats keep only the leases whose tokens' ids this accepts. By default, all."""
        self._heartbeats.accepts = accepts

    def revoke(self, token: str, now: float) -> None:
        """Ends the jobs of the token with this id, and refuses its ranks from now on."""
        with self._request(now):
            self._revocations.revoke(token, now)
            self._starter.start_queued(now)

    def renew(
        self, request: pb.RenewRequest, now: float, caller: Caller = NO_TOKEN
    ) -> pb.RenewResponse:
        job, group, member = self._jobs.lease(request.lease)
        hints = checked_hints(request.hints)
        member.expires = now + self.lease_seconds
        if caller.token and not member.token:  # It joined before jobs had teams.
            member.token, job.team = caller.token, caller.team
            self._recorder.changes.jobs.add(job.name)
        if hints != member.hints:
            member.hints = hints
            reports.merge_hints(job, hints)
        self._reviews.record(job, group, member.rank, request.report, now)
        self._caps.record(group, member.rank, request.report, now)
        if self._jobs.record(group, member, request.report, now):
            self._recorder.commit(now)
        liveness = self._jobs.liveness[group.id]
        liveness.ended -= {member.rank}
        return status.limits(job, group, member, self._pool.listing(group), liveness.ended)

    def leave(self, request: pb.LeaveRequest, now: float) -> None:
        job, group, member = self._jobs.lease(request.lease)
        liveness = self._jobs.liveness[group.id]
        liveness.ended |= {member.rank}
        failure = request.failure if request.HasField("failure") else None
        liveness.failed |= failure is not None
        with self._request(now):
            self._jobs.record(group, member, request.report, now)
            self._reviews.record(job, group, member.rank, request.report, now)
            self._jobs.depart(group, member, failure, now)
            if not job.groups:
                self._reviews.conclude(job, now)
            self._starter.start_queued(now)

    def fail(self, request: pb.FailRequest, now: float, team: str | None = None) -> None:
        """With a team, only its jobs are meant."""
        with self._request(now):
            self._jobs.fail(request, now, team)

    def tick(self, now: float) -> None:
        """Ends leases that ran out, gives the policy fresh counts, and sweeps."""
        with self._request(now):
            self._heartbeats.listen(self._groups.by_id.values(), now)
            self._starter.extend_leases(now + self.lease_seconds)
            for held in [p for p in self._jobs.leases.values() if self._expiry(*p) <= now]:
                self._jobs.expire(*held, now)
            self._adoption.expire(now)
            self._starter.start_queued(now)
            self._jobs.collect_busy(now)
            self._allocator.reallocate(now)
            self._caps.tick(now)
            self._network.order_queues(by_layer=not teams_meet(self.state, self._network))
            self._network.flush(now)
            for node in self._network.nodes.values():
                node.watch(now, unused=not self.state.jobs)
            self._network.reroute(now)
            self._pool.tick(now, self._network.up, self._groups.reserved)
            self._reviews.review(now)
        self.sweep()

    def add_switch(self, offer: Offer, link: Link, now: float) -> LentSwitch:
        """Takes a lent switch into the pool. Running groups are given it at the next tick."""
        with self._request(now):
            return self._pool.add_switch(offer, link, now)

    def switch_answered(self, switch: LentSwitch, answer: Answer, now: float) -> None:
        """Takes the answer to the last order that the switch's link was sent."""
        with self._request(now):
            self._pool.take(switch, answer, now)

    def withdraw_switch(self, switch: LentSwitch, now: float) -> None:
        """Moves all groups off the switch, and then closes its link."""
        with self._request(now):
            self._pool.withdraw_switch(switch, now)

    def lose_switch(self, switch: LentSwitch, reason: str, now: float) -> None:
        """Takes a switch out of the pool at once, if it is still there."""
        with self._request(now):
            self._pool.lose_switch(switch, reason, now)

    def read_counters(self, now: float, done: Callable[[], object]) -> None:
        """Calls done once the lent switches have given their counts. A status has their last."""
        with self._request(now):
            self._pool.count_all(now, done)

    def probe(self, now: float) -> None:
        """Tests each trunk, and reroutes if one has failed or is back. Due every PROBE_SECONDS."""
        if self.send_probes():
            self.reroute(now)

    def send_probes(self) -> bool:
        """The first half of probe, which one other thread may run. Whether to call reroute."""
        return self._network.routing.send_probes()

    def reroute(self, now: float) -> None:
        with self._request(now):
            self._network.routing.report_probes(now)
            self._network.reroute(now)

    def packet_in(self, frame: bytes) -> None:
        """Takes a frame that left a switch by its CPU port. Any thread may call it."""
        self._network.hear(frame)

    def sweep(self) -> None:
        """Moves a few of the jobs that wait to, or sweeps a batch of slots that may hold a sum."""
        if self.sweeps_pending:
            with self._request(self._now):
                if self._allocator.behind:
                    self._allocator.catch_up(self._now)
                    self._network.flush(self._now)
                if not self._allocator.behind:
                    for node in self._network.nodes.values():
                        node.sweep(self._now)

    def resync(self, name: str | None = None, now: float | None = None) -> None:
        """Reads a switch that is new or may have restarted, or all, and writes the difference.

        Raises SwitchError if every leaf is down.
        """
        nodes = [n for n in self._network.nodes.values() if name in (None, n.wiring.name)]
        if not nodes:
            raise InvalidError(f"no switch is named {name!r}")
        now = self._now if now is None else now
        self._adoption.read(nodes, now)
        for node in nodes:
            node.installer.in_sync = False
        self._network.flush(now)
        self._jobs.collect(now)
        for node in nodes:
            if node.may_hold_sums(now):
                node.sweeper.mark_used(self._all_slots)
        self._network.require_any()

    def extend_leases(self, until: float) -> None:
        """Extends every lease, for when the controller was away and no rank could renew."""
        for _, member in self._jobs.leases.values():
            member.expires = until
        self._pool.excuse(until - self.lease_seconds)

    def log(
        self,
        now: float,
        subject: str,
        text: str,
        job: str = "",
        failure: bool = False,
        *,
        team: str = "",
        actor: str = "",
    ) -> None:
        with self._request(now):
            self._recorder.log(now, subject, text, job, failure, team=team, actor=actor)

    def status(self, now: float) -> pb.Status:
        if self._allocator.stale:
            self.sweep()
        self._collect(now)
        slots = pb.Slots(total=self._allocator.slots, allocated=self._allocator.allocated())
        switches = switch_status.switches(self._network, self._words, slots.total, now)
        slots.in_use = max(switch.slots_in_use for switch in switches)
        waiting = self._admission.waiting()
        return pb.Status(
            policy=self.policy.name,
            slots=slots,
            jobs=[status.job(job, now) for job in self.state.jobs.values()],
            recent=[status.job(job, now) for job in self.state.recent],
            words=self._words,
            warnings=self._recorder.warnings.values(),
            waiting=[pb.Waiting(job=g.job, group=g.group, reason=g.reason) for g in waiting],
            switches=switches,
            trunks=status.trunks(self._network),
            retired_slots=self._allocator.retired,
            parameters=status.policy(self.policy).parameters,
            teams=status.teams(self.state),
            stored_settings=status.stored_settings(self.state),
        )

    def update(self, after_event: int, now: float) -> pb.Update:
        current = self.status(now)
        events = map(status.event, self._recorder.since(after_event))
        return pb.Update(time=now, status=current, events=events)

    def job_detail(self, name: str, now: float, team: str | None = None) -> pb.JobDetail:
        job = self._jobs.find(name, team)
        self._collect(now)
        detail = status.job_detail(job, self.state.events, now)
        detail.switches.extend(switch_status.of_job(self._network, job, self._words, now))
        return detail

    def set_policy(
        self, policy: Policy, now: float, dry_run: bool = False, actor: str = ""
    ) -> list[pb.Share]:
        with self._request(now):
            return self._operator_changes.set_policy(policy, now, dry_run, actor)

    def update_job(
        self,
        name: str,
        texts: Mapping[str, str],
        now: float,
        dry_run: bool = False,
        actor: str = "",
    ) -> pb.JobChange:
        with self._request(now):
            return self._operator_changes.update_job(name, texts, now, dry_run, actor)

    def update_team(
        self,
        name: str,
        texts: Mapping[str, str],
        now: float,
        dry_run: bool = False,
        actor: str = "",
    ) -> pb.TeamChange:
        with self._request(now):
            return self._operator_changes.update_team(name, texts, now, dry_run, actor)

    def evict_job(
        self, name: str, now: float, restore: bool = False, dry_run: bool = False, actor: str = ""
    ) -> pb.JobChange:
        with self._request(now):
            job = self._jobs.running(name)
            return self._operator_changes.evict(job, not restore, now, dry_run, actor)

    def _collect(self, now: float) -> None:
        self._jobs.collect(now)
        self._pool.flush(now)
        self._reviews.review(now)

    def _expiry(self, group: Group, member: Member) -> float:
        more = self._jobs.liveness[group.id].leases(member.rank) - 1
        return self._heartbeats.expiry(group, member, member.expires + more * self.lease_seconds)

    def _start(self, pending: PendingGroup, now: float) -> Group:
        return self._jobs.start(pending, self.first_seq, now, now + self.lease_seconds)

    def _memberships(self, group: Group) -> list[pb.Membership]:
        job, listing = self.state.jobs[group.job], self._pool.listing(group)
        return status.memberships(job, group, listing, self.lease_seconds)

    @contextmanager
    def _request(self, now: float) -> Iterator[None]:
        """No rank hears that it has joined before that is stored."""
        self._now = now
        try:
            yield
        finally:
            self._pool.flush(now)
            self._starter.finish_starting(now)
            self._recorder.commit(now)
            self._starter.announce()
