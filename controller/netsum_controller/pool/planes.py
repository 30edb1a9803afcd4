"""Lays a group over lent switches: each as a star, or several as leaves and spines."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from netsum_controller.pool.lent import LentSwitch
from netsum_controller.state import Group, Member
from netsum_controller.switches.entries import ANY_MAC, Child, member_entries, udp_lane_entries
from netsum_controller.switches.pipeline import Entries
from netsum_protocol import wire

_Racks = Sequence[Sequence[Member]]
_RackEntries = Callable[[int, tuple[int, ...]], Entries]
"""The entries of a rack's ranks, on these ports. Most switches have the same, and share them."""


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


class _Pair(NamedTuple):
    """What one lender gives a plane. A switch cannot hold both levels of one group."""

    leaf: LentSwitch
    spine: LentSwitch


def lay_out(
    group: Group, switches: Sequence[LentSwitch], current: Sequence[Plane], room: int
) -> list[Plane]:
    """The planes to have, at most room of them, given the switches in order of preference."""
    taken = {switch for plane in current for switch in plane.entries}
    free = [switch for switch in switches if switch not in taken]
    racks = _racks(group)
    of_rack, fullest = cache(partial(_rack_entries, group, racks)), max(map(len, racks))
    if group.wide:
        teams = _teams(racks, _pairs(free, fullest))
        fresh = (_two_levels(group, racks, team, of_rack) for team in teams)
    else:
        fresh = (_star(group, switch, of_rack) for switch in free if _takes(switch, fullest))
    return [*current, *islice(fresh, max(0, room - len(current)))]


def shortage(group: Group, switches: Sequence[LentSwitch]) -> str:
    """Why these switches give a wide group no plane."""
    size, racks = len(group.members), _racks(group)
    what = f"no plane: a group of {size} is more than the {wire.MAX_RANKS} that one switch takes"
    if behind := [member.rank for member in group.members if member.nat]:
        return f"{what}, and lent switches cannot reach rank {behind[0]}, which is behind NAT"
    lent = len(list(_pairs(switches, max(map(len, racks)))))
    return (
        f"{what}, so it needs {len(racks)} lent switches, and has {lent}. "
        "Lend more with `netsum switch --controller`, or let ranks share hosts with hierarchy"
    )


def _racks(group: Group) -> _Racks:
    numbers = group.racks or [0] * len(group.members)
    racks: list[list[Member]] = [[] for _ in range(numbers[-1] + 1)]
    for number, member in zip(numbers, group.members, strict=True):
        racks[number].append(member)
    return racks


def _takes(switch: LentSwitch, ranks: int) -> bool:
    return not switch.offer.spine and len(switch.offer.udp_ports) >= ranks


def _pairs(switches: Iterable[LentSwitch], ranks: int) -> Iterator[_Pair]:
    """Each switch that takes so many ranks, with a spine from the same lender."""
    lenders: dict[tuple[str, str], list[LentSwitch]] = {}
    for switch in switches:
        lenders.setdefault((switch.offer.host, switch.offer.ticket), []).append(switch)
    for lent in lenders.values():
        leaves = (switch for switch in lent if _takes(switch, ranks))
        yield from map(_Pair, leaves, (switch for switch in lent if switch.offer.spine))


def _teams(racks: _Racks, pairs: Iterable[_Pair]) -> Iterator[list[_Pair]]:
    """A pair for each rack, as often as there are enough.

    A leaf on a host of its own rack saves that host's traffic, and a plane is as slow as its
    busiest link. So planes of the racks' own hosts come first, then planes of spares, and last
    planes of whatever is left.
    """
    by_host: dict[str, list[_Pair]] = {}
    for pair in pairs:
        by_host.setdefault(pair.leaf.offer.host, []).append(pair)
    own = [deque(pair for m in rack for pair in by_host.pop(m.host, ())) for rack in racks]
    spares = deque(pair for lent in by_host.values() for pair in lent)
    while all(own):
        yield [each.popleft() for each in own]
    while len(spares) >= len(racks):
        yield [spares.popleft() for _ in racks]
    while len(spares) + sum(map(len, own)) >= len(racks):
        near = [each.popleft() if each else None for each in own]
        yield [pair or (spares or max(own, key=len)).popleft() for pair in near]


def _star(group: Group, switch: LentSwitch, of_rack: _RackEntries) -> Plane:
    ports = _ports(group, switch, len(group.members))
    addresses = tuple(_socket(switch, port) for port in ports)
    return Plane({switch: of_rack(0, ports)}, addresses, (switch,))


def _two_levels(group: Group, racks: _Racks, team: Sequence[_Pair], of_rack: _RackEntries) -> Plane:
    """The lanes take every spine in turn, so that the plane's hosts all carry the same.

    A leaf reaches the spines by its first rank's port. A chunk waits there as that rank's words or
    as its result, and never as both, so the socket's buffer still holds a window.
    """
    spines = {pair.spine: _ports(group, pair.spine, 1)[0] for pair in team}
    ways_up = [_socket(spine, port) for spine, port in spines.items()]
    entries, ways_down, addresses = {}, [], []
    for number, (rack, (leaf, _)) in enumerate(zip(racks, team, strict=True)):
        ports = _ports(group, leaf, len(rack))
        lanes = udp_lane_entries(group, number, len(rack), ports[0], ways_up)
        entries[leaf] = of_rack(number, ports) | lanes
        addresses += [_socket(leaf, port) for port in ports]
        ways_down.append(_socket(leaf, ports[0]))
    by_port = {
        port: member_entries(group, [Child(port, ANY_MAC, *way) for way in ways_down], leaves=True)
        for port in set(spines.values())
    }
    entries |= {spine: by_port[port] for spine, port in spines.items()}
    lanes_on = Counter(lane % len(spines) for lane in range(wire.LANES))
    links = [(m.host, host, 1.0) for m, (host, _) in zip(group.members, addresses, strict=True)]
    links += [
        (below, above, lanes_on[number] / wire.LANES)
        for below, _ in ways_down
        for number, (above, _) in enumerate(ways_up)
    ]
    return Plane(entries, tuple(addresses), tuple(spines), tuple(links))


def _ports(group: Group, switch: LentSwitch, count: int) -> tuple[int, ...]:
    """Groups begin at different ports, so that they seldom share a socket's buffer."""
    return tuple((group.id * count + n) % len(switch.offer.udp_ports) + 1 for n in range(count))


def _socket(switch: LentSwitch, port: int) -> tuple[str, int]:
    return switch.offer.host, switch.offer.udp_ports[port - 1]


def _rack_entries(group: Group, racks: _Racks, rack: int, ports: tuple[int, ...]) -> Entries:
    pairs = zip(ports, racks[rack], strict=True)
    return member_entries(group, [Child(port, ANY_MAC, m.host, m.udp_port) for port, m in pairs])
