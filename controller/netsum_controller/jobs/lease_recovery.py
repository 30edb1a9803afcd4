"""Gives a rank back a lease that ran out, or that another controller gave."""

from itertools import count

from netsum_controller.errors import ConflictError, InvalidError
from netsum_controller.jobs.admission import Admission, PendingGroup, Waiter, checked_hints
from netsum_controller.jobs.adoption import Adoption
from netsum_controller.jobs.groups import Groups, check_ring
from netsum_controller.jobs.lifecycle import Jobs
from netsum_controller.pool.pool import MAX_PLANES
from netsum_controller.routing.network import Network
from netsum_controller.state import Group, Member, State
from netsum_controller.switches.entries import ANY_MAC, checked_address
from netsum_controller.switches.fabric import Topology
from netsum_protocol import wire
from netsum_protocol.launches import MAX_NAME, asked_name, nth_name
from netsum_protocol.v1 import controller_pb2 as pb


class LeaseRecovery:
    """Restores a group from the membership that one of its ranks presents.

    Any one rank restores its whole group, so none waits for a peer that is paused.

    The others count as having left until they ask too. No running group is ever displaced.
    """

    def __init__(
        self,
        *,
        topology: Topology,
        words: int,
        state: State,
        admission: Admission,
        adoption: Adoption,
        groups: Groups,
        jobs: Jobs,
        network: Network,
    ) -> None:
        self._words, self._state, self._admission = words, state, admission
        self._adoption, self._groups, self._jobs, self._network = adoption, groups, jobs, network
        star = len(topology.switches) == 1
        self._ports = {
            ("" if star else leaf.name, port.number, port.ip): port
            for leaf in topology.leaves
            for port in leaf.ports
        }

    def regain(self, request: pb.JoinRequest, token: str, now: float, expires: float) -> Group:
        granted = request.resume
        self._check(request)
        members = [self._member(request, rank) for rank in range(len(granted.endpoints))]
        me = members[request.rank]
        port = self._ports.get((me.switch, me.port, None))
        if port and port.udp_port != request.path.udp_port:
            raise InvalidError(f"the switch has no UDP port {request.path.udp_port} for this rank")
        group = self._groups.by_id.get(granted.group)
        if group and not (_is_of(group, request, me) and self._is_teams(group.job, request)):
            raise ConflictError(f"its group's id, {group.id}, has gone to another job")
        held = self._jobs.leases.get(granted.lease)
        if held and (held[0] is not group or held[1].rank != me.rank):
            raise ConflictError("its lease is another rank's")
        if group:
            member = group.members[me.rank]
            if member.left:
                self._jobs.reinstate(group, member, granted.lease, now, expires)
            elif not held:
                raise ConflictError(f"rank {me.rank} of job {group.job!r} has another lease")
            member.ticket, member.nat, member.token = request.ticket, request.behind_nat, token
            self._network.pool.reconsider(group)
            return group
        me.lease, me.left, me.token = granted.lease, False, token
        me.ticket, me.nat = request.ticket, request.behind_nat
        pending = PendingGroup.of(request, self._name(request))
        pending.waiters = {m.rank: Waiter(pending, m, pb.Place()) for m in members}
        self._network.routing.racks.check(pending, members, request.servers)
        self._check_addresses(pending)
        self._groups.check_room(pending, granted.group)
        self._adoption.claim(granted.group, granted.epoch, me)
        return self._jobs.start(pending, None, now, expires, granted)

    def _is_teams(self, job: str, request: pb.JoinRequest) -> bool:
        return self._state.jobs[job].team == request.team

    def _check(self, request: pb.JoinRequest) -> None:
        granted, size = request.resume, request.world_size + request.servers
        names: tuple[str, ...] = (
            request.job,
            request.launch,
            request.group,
            request.rendezvous,
            request.team,
            granted.lease,
        )
        names += (request.ticket, *(switch.host for switch in granted.pool.switches))
        named = all(len(name) <= MAX_NAME and name.isprintable() for name in names)
        ids = {switch.id for switch in granted.pool.switches if 0 < switch.id < 1 << 31}
        sized = request.rank < size == len(granted.endpoints) and request.world_size > 0
        sized &= request.stands_for <= wire.MAX_WORLD_SIZE
        sized &= len(ids) == len(granted.pool.switches) <= MAX_PLANES
        if not (request.job and granted.lease and named and sized and granted.epoch < 256):
            raise InvalidError("a lease is regained with the request and the answer that gave it")
        if request.path.words not in (0, self._words):
            raise InvalidError(
                f"the switch takes {self._words} words a packet, not {request.path.words}"
            )
        check_ring(granted.ring)
        self._groups.check_id(granted.group)

    def _check_addresses(self, pending: PendingGroup) -> None:
        """They are one rank's word, and the switch would send the group's packets there."""
        claimed = {(member.host, member.udp_port) for member in pending.members}
        for group, m in self._jobs.leases.values():
            if (m.host, m.udp_port) in claimed and group.job != pending.job:
                raise ConflictError(f"{m.host}:{m.udp_port} is the address of another job's rank")

    def _member(self, request: pb.JoinRequest, rank: int) -> Member:
        end = request.resume.endpoints[rank]
        cable = self._ports.get((end.switch, end.port, end.host))
        port = cable or self._ports.get((end.switch, end.port, None))
        checked_address(end.host, end.udp_port)
        if not port:
            raise InvalidError(f"no port of the switch leads to rank {rank}, at {end.host}")
        return Member(
            rank=rank,
            host=end.host,
            udp_port=end.udp_port,
            port=end.port,
            mac=port.mac or ANY_MAC,
            lease="",
            max_window=max(1, end.max_window),
            hints=checked_hints(request.hints),
            left=True,
            switch=end.switch,
        )

    def _name(self, request: pb.JoinRequest) -> str:
        """The job that runs the launch's other groups, or else the first name that is free."""
        launch = request.launch, request.rendezvous, request.team
        for job in self._state.jobs.values():
            mine = _is_named(job.name, request) and (job.launch, job.rendezvous, job.team) == launch
            if mine and all(group.name != request.group for group in job.groups.values()):
                return job.name
        waiting = self._admission.waiting()
        others = (g.job for g in waiting if (g.launch, g.rendezvous, g.team) != launch)
        taken = {*self._state.jobs, *others}
        return next(name for n in count(1) if (name := nth_name(request.job, n)) not in taken)


def _is_named(name: str, request: pb.JoinRequest) -> bool:
    return request.job in (name, asked_name(name))


def _is_of(group: Group, request: pb.JoinRequest, me: Member) -> bool:
    granted = request.resume
    same = (group.epoch, group.first_seq) == (granted.epoch, granted.first_seq)
    places = [(member.host, member.udp_port) for member in group.members[me.rank : me.rank + 1]]
    return same and _is_named(group.job, request) and places == [(me.host, me.udp_port)]
