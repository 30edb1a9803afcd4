"""Lays a group over lent switches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netsum_controller.pool.lent import LentSwitch
from netsum_controller.state import Group
from netsum_controller.switches.entries import ANY_MAC, Child, member_entries
from netsum_controller.switches.pipeline import Entries


@dataclass(frozen=True, eq=False)
class Plane:
    """Switches that together sum a part of a group's chunks. To a rank they are one switch."""

    entries: Mapping[LentSwitch, Entries]
    """What each holds for the group, besides its pages. The home switch's plane has none."""
    addresses: tuple[tuple[str, int], ...]
    """Where each rank sends."""
    tops: tuple[LentSwitch, ...] = ()
    """Where chunks are finished."""
    links: tuple[tuple[str, str, float], ...] = ()
    """As in a Candidate."""


def lay_out(
    group: Group, switches: Sequence[LentSwitch], current: Sequence[Plane], room: int
) -> list[Plane]:
    """The planes to have, at most room of them, given the switches in order of preference."""
    taken = {switch for plane in current for switch in plane.entries}
    fitting = [
        switch
        for switch in switches
        if len(switch.offer.udp_ports) >= len(group.members)
        and not (switch.offer.spine or switch in taken)
    ]
    return [*current, *(_star(group, switch) for switch in fitting[: max(0, room - len(current))])]


def _star(group: Group, switch: LentSwitch) -> Plane:
    """Groups begin at different ports, so that they seldom share a socket's buffer."""
    host, sockets = switch.offer.host, switch.offer.udp_ports
    first = group.id * len(group.members)
    ports = [(first + member.rank) % len(sockets) for member in group.members]
    children = [Child(ports[m.rank] + 1, ANY_MAC, m.host, m.udp_port) for m in group.members]
    addresses = tuple((host, sockets[port]) for port in ports)
    return Plane({switch: member_entries(group, children)}, addresses, (switch,))
