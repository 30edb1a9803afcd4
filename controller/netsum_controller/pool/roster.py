"""The switches that are lent, and whom each may serve."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from itertools import count

from netsum_controller.errors import ConflictError, FullError, InvalidError
from netsum_controller.pool.lent import LentSwitch
from netsum_controller.pool.links import Offer
from netsum_controller.state import Group, Member
from netsum_controller.switches.entries import checked_address
from netsum_protocol import wire
from netsum_protocol.launches import MAX_NAME

MAX_LENT = 4096
KEPT_FOR_SPARES = 1024
"""Jobs cannot crowd out the operator's switches."""


class Roster:
    """The lent switches. A spare serves every job, and any other the job that has its ticket."""

    def __init__(self) -> None:
        self._by_address: dict[tuple[str, tuple[int, ...]], LentSwitch] = {}
        self._by_ticket: dict[str, list[LentSwitch]] = {}
        self._names: set[str] = set()
        self._owners: dict[str, str] = {}
        """The job that has each ticket."""
        self._tickets: dict[str, list[str]] = {}
        """By job."""

    def __iter__(self) -> Iterator[LentSwitch]:
        return iter(list(self._by_address.values()))

    def __contains__(self, switch: LentSwitch) -> bool:
        return self._by_address.get((switch.offer.host, switch.offer.udp_ports)) is switch

    def check(self, offer: Offer) -> LentSwitch | None:
        """Raises RefusedError unless the offer can be taken. Returns the switch that it renews."""
        if not (0 < len(offer.name) <= MAX_NAME and offer.name.isprintable()):
            raise InvalidError(f"a switch's name is 1 to {MAX_NAME} printable characters")
        if len(offer.ticket) > MAX_NAME:
            raise InvalidError(f"a ticket is at most {MAX_NAME} characters")
        if not 0 < len(set(offer.udp_ports)) == len(offer.udp_ports) < wire.CPU_PORT:
            raise InvalidError(f"a switch has 1 to {wire.CPU_PORT - 1} different UDP ports")
        for udp_port in (min(offer.udp_ports), max(offer.udp_ports)):
            checked_address(offer.host, udp_port, "a switch")
        earlier = self._by_address.get((offer.host, offer.udp_ports))
        if earlier and earlier.offer.ticket != offer.ticket:
            raise ConflictError(f"another switch is lent with these ports of {offer.host}")
        if not earlier and len(self._by_address) >= MAX_LENT:
            raise FullError(f"no room for another switch: {MAX_LENT} are lent already")
        own = len(self._by_address) - len(self._by_ticket.get("", ()))
        if not earlier and offer.ticket and own >= MAX_LENT - KEPT_FOR_SPARES:
            raise FullError(f"no room for another switch: jobs have lent {own} already")
        return earlier

    def free_name(self, asked: str) -> str:
        names = (f"{asked}~{n}" if n > 1 else asked for n in count(1))
        return next(name for name in names if name not in self._names)

    def reserve_name(self, name: str) -> None:
        self._names.add(name)

    def add(self, switch: LentSwitch) -> None:
        self._by_address[switch.offer.host, switch.offer.udp_ports] = switch
        self._by_ticket.setdefault(switch.offer.ticket, []).append(switch)
        self._names.add(switch.name)

    def remove(self, switch: LentSwitch) -> None:
        del self._by_address[switch.offer.host, switch.offer.udp_ports]
        self._by_ticket[switch.offer.ticket].remove(switch)
        if not self._by_ticket[switch.offer.ticket]:
            del self._by_ticket[switch.offer.ticket]
        self._names.remove(switch.name)

    def owner(self, switch: LentSwitch) -> str:
        """The job whose own it is, if one has named it."""
        return self._owners.get(switch.offer.ticket, "")

    def claim(self, group: Group) -> bool:
        """Gives the group's job the tickets that its ranks name. Says whether any was new."""
        fresh = dict.fromkeys(m.ticket for m in group.members if m.ticket not in self._owners)
        fresh.pop("", None)
        self._owners |= dict.fromkeys(fresh, group.job)
        self._tickets.setdefault(group.job, []).extend(fresh)
        return bool(fresh)

    def release(self, job: str) -> None:
        for ticket in self._tickets.pop(job, ()):
            del self._owners[ticket]

    def expects(self, members: Sequence[Member]) -> bool:
        """Whether a host of these ranks has a lender whose leaf or spine is not here yet."""
        lent = (self._by_ticket.get(ticket, ()) for ticket in {m.ticket for m in members} - {""})
        late = any(len({s.offer.spine for s in switches if s.usable}) < 2 for switches in lent)
        return late and not any(member.nat for member in members)

    def serving(self, group: Group) -> list[LentSwitch]:
        """The switches that may serve the group: its hosts' own, then the least used spares."""
        hosts, named = {m.host for m in group.members}, {m.ticket for m in group.members}
        own = [
            switch
            for ticket in self._tickets.get(group.job, ())
            for switch in self._by_ticket.get(ticket, ())
            if ticket in named or switch.offer.host in hosts
        ]
        spares = sorted(self._by_ticket.get("", ()), key=lambda switch: len(switch.seats))
        # Nothing passes between loopback and another machine.
        local = all(IPv4Address(host).is_loopback for host in hosts)
        return [
            switch
            for switch in (*own, *spares)
            if switch.usable and (switch.offer.host.startswith("127.") == local)
        ]
