"""Divides a group's chunks among its switches, so that the slowest link ends as early as it can.

A link's load is counted in tensors, each way. With n ranks, a rank's host carries 1 + (n - 2)s if
its switch has the share s, and a spare carries ns. For equal links the answer is that of BytePS
(Jiang et al., OSDI 2020).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

WHOLE = 65535
"""The share of a switch that takes every chunk."""
_LONGEST_STRIPE = 16
_INCAST = 64
"""The most packets that all ranks together should send to one switch in a row."""
_TURNS = 2
"""How often a window should go round the switches."""
_EPSILON = 1e-9
_REFINEMENTS = 8

Loads = Mapping[str, float]
"""Tensors on each host's link."""


@dataclass(frozen=True)
class Candidate:
    """A switch, or a plane of switches, that can sum a group's chunks."""

    id: int
    host: str
    links: tuple[tuple[str, str, float], ...] = ()
    """A plane's edges, as two hosts and the part of its chunks that passes between them. Those from
    each rank to its leaf come first, in the order of the ranks."""
    cabled: bool = False
    """It has a port for each rank, and so carries one tensor a link."""

    def entrance(self, rank: int) -> str:
        """The host to which this rank sends."""
        return self.links[rank][1] if self.links else self.host

    def loads(self, ranks: Sequence[str]) -> Loads:
        """If it took every chunk. Packets between the processes of one host cross no link."""
        if self.cabled:
            return {self.host: 1, **Counter(ranks)}
        loads: defaultdict[str, float] = defaultdict(float)
        for one, other, part in self.links or [(host, self.host, 1) for host in ranks]:
            if one != other:
                loads[one] += part
                loads[other] += part
        return loads


@dataclass(frozen=True)
class Division:
    """The stripe in chunks, and each candidate's share by its id."""

    stripe: int
    shares: dict[int, int]


def divide(
    ranks: Sequence[str],
    candidates: Sequence[Candidate],
    window: int,
    capacities: Mapping[str, float] | None = None,
) -> Division:
    """ranks has each member's host. A host's capacity is above 0, and is 1 unless given.

    A cabled switch that has no capacity is taken to keep up with the ranks.
    """
    if not candidates:
        return Division(1, {})
    capacities = capacities or {}
    own = Counter(ranks)
    extras: dict[int, Loads] = {}
    for candidate in candidates:
        loads = candidate.loads(ranks)
        extras[candidate.id] = {host: loads.get(host, 0) - own[host] for host in {*loads, *own}}
    fast = [each.id for each in candidates if each.cabled and each.host not in capacities]
    parts = _unburdening(extras, fast) or _fill(extras, own, capacities)
    whole = sum(parts.values())
    shares = {each.id: int(WHOLE * parts.get(each.id, 0) / whole + 1e-3) for each in candidates}
    return Division(_stripe(len(ranks), sum(map(bool, shares.values())), window), shares)


def link_loads(
    ranks: Sequence[str], candidates: Iterable[Candidate], parts: Mapping[int, float]
) -> Loads:
    """Each link's load when the candidates take chunks in these proportions."""
    whole = sum(parts.values())
    loads: defaultdict[str, float] = defaultdict(float)
    for candidate in candidates:
        if part := parts.get(candidate.id):
            for host, load in candidate.loads(ranks).items():
                loads[host] += load * part / whole
    return loads


def _unburdening(extras: Mapping[int, Loads], fast: Sequence[int]) -> dict[int, float]:
    """Equal parts for the best of the candidates that add to no link's load, if there are any.

    A switch on a host with half of the ranks is one, and with more it even lightens that link.
    """
    totals = {
        key: sum(extra.values()) for key, extra in extras.items() if max(extra.values()) < _EPSILON
    }
    least = min(totals.values(), default=0)
    best = [key for key, total in totals.items() if total < least + _EPSILON]
    return dict.fromkeys(best if least < -_EPSILON else fast or best, 1.0)


def _fill(extras: Mapping[int, Loads], own: Loads, capacities: Loads) -> dict[int, float]:
    """Water-filling: by a given time, each link has some room beyond its own ranks' tensors.

    The candidates that load a link divide its room. Stars settle in one round. A plane may be held
    back on another link, so each round divides the room by what the last one could use.
    """
    parts = dict.fromkeys(extras, 1.0)
    for _ in range(_REFINEMENTS):
        demand: defaultdict[str, float] = defaultdict(float)
        for key, part in parts.items():
            for host, extra in extras[key].items():
                demand[host] += part * max(extra, 0)
        limits = {
            key: {
                (capacities.get(host, 1) * part / demand[host], own[host] * part / demand[host])
                for host, extra in extras[key].items()
                if extra > _EPSILON
            }
            for key, part in parts.items()
        }
        last, parts = parts, _level(limits)
        if all(abs(parts.get(key, 0) - part) < 1 / WHOLE for key, part in last.items()):
            break
    return parts


def _level(limits: Mapping[int, set[tuple[float, float]]]) -> dict[int, float]:
    """The parts that add up to 1, if by time t each is the least of its limits' a * t - b."""

    def parts(time: float) -> dict[int, float]:
        found = {key: min(a * time - b for a, b in lines) for key, lines in limits.items()}
        return {key: part for key, part in found.items() if part > _EPSILON}

    early, late = 0.0, min(max((1 + b) / a for a, b in lines) for lines in limits.values())
    while late - early > _EPSILON * late:
        middle = (early + late) / 2
        early, late = (middle, late) if sum(parts(middle).values()) < 1 else (early, middle)
    return parts(late)


def _stripe(ranks: int, switches: int, window: int) -> int:
    """As long as incast and the window allow, since a run of packets to one address costs less."""
    longest = min(_LONGEST_STRIPE, _INCAST // ranks, window // (_TURNS * max(switches, 1)))
    return 1 << max(longest, 1).bit_length() - 1
