"""Who is next to whom, once the bridges are seen through, and whether that makes a fabric."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product

from netsum_protocol.yaml_files import ErrorAt
from netsum_testbed.links import Link

_AT = ("links",)

Segment = list[tuple[str, Link]]
"""The hosts and switches that hear each other directly or by bridges, each with its own link."""


def segments(bridges: Collection[str], links: Sequence[Link]) -> list[Segment]:
    """Raises ErrorAt if bridges form a loop, since they run no spanning tree."""
    joined = {bridge: bridge for bridge in bridges}
    for link in links:
        if set(link.between) <= joined.keys():
            one, other = (joined[name] for name in link.between)
            if one == other:
                raise ErrorAt(_AT, f"link {link} closes a loop of bridges")
            joined = {name: one if root == other else root for name, root in joined.items()}
    found: dict[str | int, Segment] = {root: [] for root in joined.values()}
    for index, link in enumerate(links):
        key = next((joined[name] for name in link.between if name in joined), index)
        found.setdefault(key, []).extend((n, link) for n in link.between if n not in joined)
    return list(found.values())


def beside_hosts(hosts: Collection[str], found: Sequence[Segment]) -> set[str]:
    """The leaves."""
    groups = [{name for name, _ in segment} for segment in found]
    return {name for group in groups if not group.isdisjoint(hosts) for name in group} - {*hosts}


def check_wiring(
    hosts: Collection[str], bridges: Collection[str], switches: Sequence[str], links: Sequence[Link]
) -> None:
    """Raises ErrorAt unless the network is a star, or leaves and spines."""
    found = segments(bridges, links)
    leaves, trunks = beside_hosts(hosts, found), []
    for segment in found:
        names = [name for name, _ in segment]
        theirs = [name for name in names if name not in hosts]
        if len(names) < 2:
            raise ErrorAt(("bridges",), "a bridge must lead to at least two hosts or switches")
        if len(theirs) == len(names):
            trunks.append(names)
        elif len(theirs) != 1:
            raise ErrorAt(_AT, f"{names[0]} must reach one port of one switch, not {len(theirs)}")
    pairs: Counter[tuple[str, str]] = Counter()
    for names in trunks:
        lower, upper = ([n for n in names if (n in leaves) == leaf] for leaf in (True, False))
        if not (lower and upper):
            raise ErrorAt(
                _AT,
                f"{' and '.join(names)} are joined, but only one with hosts and one without may be",
            )
        if min(len(lower), len(upper)) > 1:
            raise ErrorAt(_AT, "a bridge may join one leaf to spines, or one spine to leaves")
        pairs.update(product(lower, upper))
    for (leaf, spine), count in pairs.items():
        if count > 1:
            raise ErrorAt(_AT, f"{leaf} and {spine} are joined {count} times, and may be once")
    if len(switches) > 1 and (alone := set(switches) - {name for pair in pairs for name in pair}):
        raise ErrorAt(("switches",), f"no link joins {min(alone)} to another switch")
