"""Starts a group once its ranks have gathered and there is room, and tells them."""

from collections.abc import Callable

from netsum_controller.errors import FullError, InvalidError, RefusedError, StoreError, SwitchError
from netsum_controller.jobs.admission import Admission, Gathering, Ticket
from netsum_controller.jobs.groups import Groups
from netsum_controller.journal import Journal
from netsum_controller.switches.network import Network
from netsum_protocol.v1 import controller_pb2 as pb

_STALL_SECONDS = 5.0
"""How long a group waits for a switch, where a short silence is enough to count one as down."""


class Joining:
    """start(gathering, now) gives each ticket its membership, or raises SwitchError."""

    def __init__(
        self,
        admission: Admission,
        groups: Groups,
        journal: Journal,
        network: Network,
        start: Callable[[Gathering, float], None],
    ) -> None:
        self._admission = admission
        self._groups = groups
        self._journal = journal
        self._network = network
        self._start = start
        self._settled: list[Ticket] = []

    def arrive(self, ticket: Ticket, may_queue: bool, now: float) -> None:
        gathering = ticket.gathering
        if ticket.error:
            # It clashes with a rank that waits, and either may be the stranger.
            self._settle(gathering, ticket.error)
            self._settled.append(ticket)
            return
        if gathering.by_hosts:
            self._introduce(gathering)
            return
        try:
            if not gathering.missing:
                self._network.routing.racks.check(gathering, gathering.members, gathering.servers)
            self._groups.check_room(gathering)
        except InvalidError as error:
            self._settle(gathering, error)
        except FullError as error:
            if may_queue and self._groups.could_fit(gathering):
                self._enqueue(gathering, error, now)
            elif gathering.missing:
                self._admission.withdraw(ticket)
                raise
            else:
                self._settle(gathering, error)
        else:
            if not gathering.missing:
                self._try_start(gathering, now)

    def start_queued(self, now: float) -> None:
        for gathering in list(self._admission.queue):
            try:
                self._groups.check_room(gathering)
            except FullError as error:
                gathering.no_room = error
            else:
                self._try_start(gathering, now)

    def announce(self) -> None:
        settled, self._settled = self._settled, []
        for ticket in settled:
            if ticket.on_settled:
                ticket.on_settled()

    def _introduce(self, gathering: Gathering) -> None:
        """Too many ranks for a bitmap take no room: their hosts' leaders join next."""
        if not gathering.missing:
            for ticket in gathering.tickets.values():
                ticket.membership = pb.Membership()
            self._settle(gathering, None)

    def _enqueue(self, gathering: Gathering, why: RefusedError, now: float) -> None:
        gathering.no_room = why
        if not gathering.missing:
            self._admission.queue.append(gathering)
            self._journal.log(now, "job", gathering.reason, gathering.job)

    def _try_start(self, gathering: Gathering, now: float) -> None:
        try:
            self._start(gathering, now)
        except StoreError as error:
            self._settle(gathering, error)
        except SwitchError as error:
            gathering.stalled = now if gathering.stalled is None else gathering.stalled
            if self._network.star or now - gathering.stalled >= _STALL_SECONDS:
                self._settle(gathering, error)
            elif gathering not in self._admission.queue:
                self._enqueue(gathering, error, now)
        else:
            self._settle(gathering, None)

    def _settle(self, gathering: Gathering, error: RefusedError | None) -> None:
        self._admission.close(gathering)
        places = [ticket.place for _, ticket in sorted(gathering.tickets.items())]
        for ticket in gathering.tickets.values():
            if ticket.membership:
                ticket.membership.places.extend(places)
            ticket.error = error
            self._settled.append(ticket)
