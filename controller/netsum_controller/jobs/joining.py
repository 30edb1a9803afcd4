"""Starts a group once its ranks have gathered and there is room, and tells them."""

from collections.abc import Callable, Container

from netsum_controller.errors import FullError, InvalidError, RefusedError, StoreError, SwitchError
from netsum_controller.jobs.admission import Admission, PendingGroup, Waiter
from netsum_controller.jobs.groups import Groups
from netsum_controller.jobs.lifecycle import Jobs
from netsum_controller.recorder import Recorder
from netsum_controller.routing.network import Network
from netsum_controller.state import Group
from netsum_protocol.v1 import controller_pb2 as pb

_STALL_SECONDS = 5.0
"""How long a group waits for a switch, where a short silence is enough to count one as down."""


class GroupStarter:
    """Starts, queues or refuses each pending group.

    start(pending, now) programs a group, or raises SwitchError. Its ranks hear of it once its lent
    switches are ready too, and memberships(group) is what they hear.
    """

    def __init__(
        self,
        admission: Admission,
        groups: Groups,
        jobs: Jobs,
        recorder: Recorder,
        network: Network,
        start: Callable[[PendingGroup, float], Group],
        memberships: Callable[[Group], list[pb.Membership]],
    ) -> None:
        self._admission = admission
        self._groups = groups
        self._jobs = jobs
        self._recorder = recorder
        self._network = network
        self._start, self._memberships = start, memberships
        self.starting: list[tuple[PendingGroup, Group, float]] = []
        """The groups that wait for lent switches, and since when."""
        self._settled: list[Waiter] = []

    def arrive(self, waiter: Waiter, may_queue: bool, now: float) -> None:
        pending = waiter.pending
        if waiter.error:
            # It clashes with a rank that waits, and either may be the stranger.
            self._settle(pending, waiter.error)
            self._settled.append(waiter)
            return
        if pending.by_hosts:
            self._introduce(pending)
            return
        if pending.optional and pending.missing:
            return  # All its ranks are to get one answer.
        try:
            if not pending.missing:
                self._network.routing.racks.check(pending, pending.members, pending.servers)
            self._groups.check_room(pending)
        except InvalidError as error:
            self._settle(pending, error)
        except FullError as error:
            # Its ranks all wait here, so room that only their own job could make never comes.
            own = [] if pending.missing else self._jobs.lasting_groups(pending.job)
            if own and not self._groups.could_fit(pending, own):
                advice = "The job's own groups leave none: close those that it does not need"
                self._settle(pending, FullError(f"{error}. {advice}"))
            elif may_queue and not pending.optional and self._groups.could_fit(pending):
                self._enqueue(pending, error, now)
            elif pending.missing:
                self._admission.withdraw(waiter)
                raise
            else:
                self._settle(pending, error)
        else:
            if not pending.missing:
                self._try_start(pending, now)

    def start_queued(self, now: float) -> None:
        for pending in [each for each in self._admission.queue if each.retry_at <= now]:
            try:
                self._groups.check_room(pending)
            except FullError as error:
                pending.no_room = error
            else:
                self._try_start(pending, now)

    def extend_leases(self, until: float) -> None:
        """Ranks cannot renew while their group's switches are being programmed."""
        for pending, group, _ in self.starting:
            if self._network.pool.has_planes(group) or self._expects_lenders(pending):
                for member in group.members:
                    member.expires = until

    def finish_starting(self, now: float) -> None:
        for each in list(self.starting):
            pending, group, since = each
            if self._groups.by_id.get(group.id) is not group:
                self.starting.remove(each)
                self._tell(pending, SwitchError(f"{pending} ended before its switches were ready"))
            elif self._network.pool.settle(group, since, now):
                self.starting.remove(each)
                for rank, membership in enumerate(self._memberships(group)):
                    pending.waiters[rank].membership = membership
                self._tell(pending, None)

    def refuse(self, token: str, jobs: Container[str], error: RefusedError) -> None:
        """Sends away the groups of these jobs that have yet to begin, and any with this token."""
        for pending in self._admission.waiting():
            if pending.job in jobs or any(member.token == token for member in pending.members):
                self._settle(pending, error)
        for each in [each for each in self.starting if each[0].job in jobs]:
            self.starting.remove(each)
            self._tell(each[0], error)

    def announce(self) -> None:
        settled, self._settled = self._settled, []
        for waiter in settled:
            if waiter.on_settled:
                waiter.on_settled()

    def _introduce(self, pending: PendingGroup) -> None:
        """Ranks that share memory take no room: their hosts' leaders join next."""
        if not pending.missing:
            for waiter in pending.waiters.values():
                waiter.membership = pb.Membership()
            self._settle(pending, None)

    def _enqueue(self, pending: PendingGroup, why: RefusedError, now: float) -> None:
        pending.no_room = why
        if not pending.missing:
            self._admission.queue.append(pending)
            self._recorder.log(now, "job", pending.reason, pending.job, team=pending.team)

    def _try_start(self, pending: PendingGroup, now: float) -> None:
        try:
            group = self._start(pending, now)
        except StoreError as error:
            self._settle(pending, error)
        except SwitchError as error:
            pending.stalled = now if pending.stalled is None else pending.stalled
            late = now - pending.stalled >= _STALL_SECONDS
            # Lenders may still be on their way to a group that is too large for a star.
            may_wait = not late and (pending.wide or not self._network.star)
            if not (may_wait or self._expects_lenders(pending)):
                self._settle(pending, error)
            elif pending not in self._admission.queue:
                self._enqueue(pending, error, now)
            elif late:  # Each try moves other jobs' slots.
                pending.no_room, pending.retry_at = error, now + _STALL_SECONDS
        else:
            self._admission.close(pending)
            self.starting.append((pending, group, now))

    def _expects_lenders(self, pending: PendingGroup) -> bool:
        """A wide group waits for its own hosts' lenders for as long as its ranks do."""
        return pending.wide and self._network.pool.roster.expects(pending.members)

    def _settle(self, pending: PendingGroup, error: RefusedError | None) -> None:
        self._admission.close(pending)
        self._tell(pending, error)

    def _tell(self, pending: PendingGroup, error: RefusedError | None) -> None:
        places = [waiter.place for _, waiter in sorted(pending.waiters.items())]
        for waiter in pending.waiters.values():
            if waiter.membership:
                waiter.membership.places.extend(places)
            waiter.error = error
            self._settled.append(waiter)
