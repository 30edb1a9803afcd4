"""Checks a rank's request to join, and gathers ranks until their group is whole."""

import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import cycle

from netsum_controller.errors import (
    ConflictError,
    FullError,
    InvalidError,
    RefusedError,
    UnprovedError,
)
from netsum_controller.jobs.names import JobNames, Owner
from netsum_controller.policies import Hints
from netsum_controller.state import JobState, Member
from netsum_controller.switches.entries import ANY_MAC, checked_address
from netsum_controller.switches.fabric import Port, Topology
from netsum_protocol import wire
from netsum_protocol.launches import MAX_NAME
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb

MAX_WAITING_GROUPS, MAX_WAITING_RANKS = 1024, 8192
"""Of one team. Every join takes longer for each that waits."""
_GIVE_A_LAUNCH = "If two launches share the name, give each its own NETSUM_LAUNCH"


@dataclass(eq=False)
class Waiter:
    """A rank that waits to join. It has neither membership nor error until all have come."""

    pending: "PendingGroup"
    member: Member
    place: pb.Place
    membership: pb.Membership | None = None
    error: RefusedError | None = None
    on_settled: Callable[[], object] | None = None
    """Called once it has one or the other."""


@dataclass(eq=False, kw_only=True)
class PendingGroup:
    """A group that waits for its ranks, or for room in the switch."""

    job: str
    launch: str
    group: str
    world_size: int
    rendezvous: str = ""
    team: str = ""
    stands_for: int = 0
    """In a group of hosts, the ranks that they hold."""
    servers: int = 0
    optional: bool = False
    """Its job can do without it, and so leaves room for other jobs."""
    by_hosts: bool = False
    """Its ranks only learn each other's places, and one of each host then joins for them."""
    stalled: float | None = None
    """When a switch first kept it from starting."""
    retry_at: float = -math.inf
    no_room: RefusedError | None = None
    """Why it is queued, if it is."""
    waiters: dict[int, Waiter] = field(default_factory=dict)
    came: set[int] = field(default_factory=set)
    """Ranks that are here, or were and gave up."""

    @classmethod
    def of(cls, request: pb.JoinRequest, job: str, by_hosts: bool = False) -> "PendingGroup":
        """The group that the request names, in the job that has this name here."""
        return cls(
            job=job,
            launch=request.launch,
            group=request.group,
            world_size=request.world_size,
            rendezvous=request.rendezvous,
            team=request.team,
            stands_for=request.stands_for,
            servers=request.servers,
            optional=request.optional and not request.HasField("resume"),
            by_hosts=by_hosts,
        )

    @property
    def size(self) -> int:
        return self.world_size + self.servers

    @property
    def wide(self) -> bool:
        """As for a Group."""
        return self.size > wire.MAX_RANKS and not any(
            waiter.member.switch for waiter in self.waiters.values()
        )

    @property
    def members(self) -> list[Member]:
        return [waiter.member for _, waiter in sorted(self.waiters.items())]

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.size) if rank not in self.waiters]

    @property
    def absent(self) -> list[int]:
        """The missing ranks to blame: one that gave up waiting counts only if all did come."""
        return [rank for rank in self.missing if rank not in self.came] or self.missing

    @property
    def reason(self) -> str:
        if self.no_room and not self.missing:
            return f"queued: {self.no_room}"
        return f"waiting for {name_ranks(self.missing)}"

    def __str__(self) -> str:
        return f"group {self.group!r} of job {self.job!r}" if self.group else f"job {self.job!r}"


def checked_hints(hints: pb.Hints) -> Hints:
    for name in ("remaining_time", "comm_ratio"):
        if not 0 <= getattr(hints, name) < math.inf:
            raise InvalidError(f"{name} must be finite and not negative: {getattr(hints, name)}")
    return Hints(hints.remaining_time, hints.layers, hints.comm_ratio)


class Admission:
    """The check of each join, and the groups that are still pending.

    jobs has the running jobs. proves says whether a rank has shown that it has its address.
    """

    def __init__(
        self,
        topology: Topology,
        words: int,
        jobs: Mapping[str, JobState],
        proves: Callable[[pb.JoinRequest], bool],
    ) -> None:
        self._jobs, self._proves, self._names = jobs, proves, JobNames()
        self._wiring = wiring = topology.leaves[0]
        self._window = topology.window
        self._racks = len(topology.leaves)
        star = len(topology.switches) == 1
        self._words = words
        self._by_ip = {
            port.ip: ("" if star else leaf.name, port)
            for leaf in topology.leaves
            for port in leaf.ports
        }
        self._by_udp_port = {port.udp_port: port for port in wiring.ports}
        self._next_port = cycle(wiring.ports)
        self._pending: dict[str, dict[str, PendingGroup]] = {}
        self.queue: list[PendingGroup] = []
        """Whole gatherings that wait for room, oldest first."""

    def path(self) -> pb.Path:
        """The path that a worker is to test.

        UDP ports go round, so the ranks of a launch get one each while there are enough.
        """
        return pb.Path(
            host="" if IPv4Address(self._wiring.host).is_unspecified else self._wiring.host,
            udp_port=next(self._next_port).udp_port or wire.UDP_PORT,
            words=self._words,
            racks=self._racks,
            sockets=not self._wiring.cabled,
            wants_switches=not (self._wiring.cabled or IPv4Address(self._wiring.host).is_loopback),
        )

    def admit(self, request: pb.JoinRequest) -> Waiter:
        """Adds the rank to its pending group. A waiter with an error ends that group instead."""
        member, owners = self._member(request), self.owners()
        name = self._names.choose(request, owners)
        self._check_address(request, name)
        pending = self._pending.get(name, {}).get(request.group) or PendingGroup.of(
            request, name, by_hosts=_may_go_by_hosts(request)
        )
        waiter = Waiter(pending, member, request.place)
        if request.rank in pending.waiters and not (request.launch or request.restarts):
            waiter.error = ConflictError(
                f"rank {request.rank} of {pending} is already taken, and nothing tells which of "
                f"the two belongs with the other ranks. {_GIVE_A_LAUNCH}"
            )
            return waiter
        _check_fits(request, pending, self._jobs.get(name))
        if request.team and not pending.waiters:
            self._check_backlog(pending)
        pending.waiters[request.rank] = waiter
        pending.came.add(request.rank)
        if not pending.missing:
            pending.by_hosts = _shares_memory(pending, self._jobs.get(name))
        self._pending.setdefault(name, {})[request.group] = pending
        self._names.record(request, name, owners)
        return waiter

    def withdraw(self, waiter: Waiter) -> None:
        pending = waiter.pending
        if pending.waiters.get(waiter.member.rank) is waiter:
            del pending.waiters[waiter.member.rank]
            if pending in self.queue:
                self.queue.remove(pending)
            if not pending.waiters:
                self.close(pending)

    def waiting(self) -> list[PendingGroup]:
        return [pending for groups in self._pending.values() for pending in groups.values()]

    def close(self, pending: PendingGroup) -> None:
        if pending in self.queue:
            self.queue.remove(pending)
        waiting = self._pending.get(pending.job, {})
        waiting.pop(pending.group, None)
        if not waiting:
            self._pending.pop(pending.job, None)

    def owners(self) -> dict[str, Owner]:
        """What holds each name."""
        return {**{pending.job: pending for pending in self.waiting()}, **self._jobs}

    def _check_backlog(self, pending: PendingGroup) -> None:
        others = [g for g in self.waiting() if g.team == pending.team]
        ranks = pending.size + sum(group.size for group in others)
        if len(others) >= MAX_WAITING_GROUPS or ranks > MAX_WAITING_RANKS:
            raise FullError(
                f"no room for {pending}: team {pending.team!r} may have {MAX_WAITING_GROUPS} "
                f"groups waiting to start, with {MAX_WAITING_RANKS} ranks in all"
            )

    def _check_address(self, request: pb.JoinRequest, name: str) -> None:
        """A proof shows that whoever had the address before has lost it."""
        if self._proves(request):
            return
        others = [g.members for g in self.waiting() if g.job != name]
        others += [
            g.members for j in self._jobs.values() if j.name != name for g in j.groups.values()
        ]
        host, udp_port = request.host, request.udp_port
        if any(m.udp_port == udp_port and m.host == host and not m.left for g in others for m in g):
            raise UnprovedError(f"{host}:{udp_port} is the address of a rank of another job")

    def _member(self, request: pb.JoinRequest) -> Member:
        if not request.job:
            raise InvalidError("a job needs a name")
        for what in ("job", "launch", "group", "rendezvous", "spawner", "ticket", "team"):
            text = getattr(request, what)
            if len(text) > MAX_NAME or not text.isprintable():
                raise InvalidError(f"a {what}'s name is at most {MAX_NAME} printable characters")
        if request.place.ByteSize() > MAX_NAME:
            raise InvalidError(f"a rank's place is at most {MAX_NAME} bytes")
        if request.stands_for > wire.MAX_WORLD_SIZE:
            raise InvalidError(f"a group of hosts holds at most {wire.MAX_WORLD_SIZE} ranks")
        most = wire.MAX_RANKS * min(self._racks, wire.MAX_RACKS)
        if self._racks == 1 or _may_go_by_hosts(request):
            most = wire.MAX_WORLD_SIZE
        if not 1 <= request.world_size <= most:
            raise InvalidError(f"world size {request.world_size}: a group has 1 to {most} ranks")
        if request.servers and request.world_size + request.servers > wire.MAX_RANKS:
            raise InvalidError(
                f"{request.world_size} ranks and {request.servers} servers: "
                f"a group with servers has at most {wire.MAX_RANKS} of both together"
            )
        if request.rank >= request.world_size + request.servers:
            raise InvalidError(
                f"rank {request.rank} is out of range for world size {request.world_size}"
            )
        if request.path.words not in (0, self._words):
            raise InvalidError(
                f"the switch takes {self._words} words a packet, not {request.path.words}"
            )
        switch, port = self._port(request)
        return Member(
            rank=request.rank,
            host=request.host,
            udp_port=request.udp_port,
            port=port.number,
            mac=port.mac or ANY_MAC,
            lease=secrets.token_hex(16),
            max_window=request.max_window or self._window,
            hints=checked_hints(request.hints),
            switch=switch,
            ticket=request.ticket,
            nat=request.behind_nat,
        )

    def _port(self, request: pb.JoinRequest) -> tuple[str, Port]:
        """The rank's leaf, and its port there."""
        checked_address(request.host, request.udp_port)
        if self._wiring.cabled:
            if request.host not in self._by_ip:
                raise InvalidError(f"no port of the switch leads to {request.host}")
            return self._by_ip[request.host]
        if request.path.udp_port not in self._by_udp_port:
            raise InvalidError(f"the switch has no UDP port {request.path.udp_port}")
        return "", self._by_udp_port[request.path.udp_port]


def _may_go_by_hosts(request: pb.JoinRequest) -> bool:
    """Whether the ranks are many, and so are taken to share hosts until all have come."""
    place = request.place
    return request.world_size > wire.MAX_RANKS and bool(place.host) and place.hierarchy != "off"


def _shares_memory(pending: PendingGroup, running: JobState | None) -> bool:
    """Whether the ranks of a whole group are to meet in shared memory, host by host.

    Unless it asks to or is too large for one, a job that lies wholly on one host does not: it has
    named a switch.
    """
    places = [waiter.place for waiter in pending.waiters.values()]
    wishes, hosts = {place.hierarchy or "off" for place in places}, {p.host for p in places}
    if "off" in wishes or len(hosts) == len(places):
        return False
    groups = running.groups.values() if running else ()
    spread = len(hosts) > 1 or len({m.host for g in groups for m in g.members}) > 1
    return "on" in wishes or spread or len(places) > wire.MAX_RANKS


def _check_fits(request: pb.JoinRequest, pending: PendingGroup, running: JobState | None) -> None:
    if request.world_size != pending.world_size:
        raise InvalidError(
            f"rank {request.rank} gives {pending} world size {request.world_size}, "
            f"but rank {min(pending.waiters)} gave {pending.world_size}"
        )
    if request.servers != pending.servers:
        raise InvalidError(
            f"rank {request.rank} gives {pending} {request.servers} servers, "
            f"but rank {min(pending.waiters)} gave {pending.servers}"
        )
    # A rank that has left may gather again while its old peers are still leaving.
    groups = running.groups.values() if running and not request.restarts else ()
    present = {m.rank for g in groups if g.name == request.group for m in g.members if not m.left}
    if request.rank in present or request.rank in pending.waiters:
        advice = "" if request.launch else f". {_GIVE_A_LAUNCH}"
        raise ConflictError(f"rank {request.rank} of {pending} is already taken{advice}")
    for rank, waiter in pending.waiters.items():
        if (waiter.member.host, waiter.member.udp_port) == (request.host, request.udp_port):
            raise InvalidError(
                f"ranks {rank} and {request.rank} of {pending} have the same address, "
                f"{request.host}:{request.udp_port}"
            )
