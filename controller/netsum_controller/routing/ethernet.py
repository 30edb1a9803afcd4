"""Routes ordinary Ethernet between hosts, over the trunks that work and with no loop.

A switch forwards by destination alone, so broadcasts follow a tree. Other frames cross one spine,
chosen by their destination, and follow the tree only where no spine joins the two leaves.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count

from netsum_controller.switches.entries import mac_number
from netsum_controller.switches.fabric import Topology, TrunkLink
from netsum_controller.switches.pipeline import MULTICAST, Entries, action, key, replicas

_BROADCAST = (1 << 48) - 1

_End = tuple[str, int]
"""A switch and one of its ports."""
_Segment = dict[str, int]
"""The switches on one cable or bridge, and their ports."""


def forwarding_entries(
    topology: Topology, usable: Collection[TrunkLink], flood_group: int
) -> dict[str, Entries]:
    """Each switch's Ethernet entries. Hosts behind UDP ports need none."""
    entries: dict[str, Entries] = {switch.name: {} for switch in topology.switches}
    if not topology.switches[0].cabled:
        return entries
    links = topology.links
    segments = _segments(links)
    tree = _tree(segments, [link for link in links if link in usable], topology)
    # A shared bridge floods what it has not learnt, and only a tree keeps the copies from looping.
    shared = any(len(segment) > 2 for segment in segments.values())
    uplinks: dict[str, dict[str, TrunkLink]] = defaultdict(dict)
    for link in links:
        if link in usable and not shared:
            uplinks[link.leaf][link.spine] = link
    turns = count()
    for leaf in topology.leaves:
        ways = {name: [port] for name, port in _towards(leaf.name, tree)}
        mine = uplinks[leaf.name]
        ways |= {spine: [link.spine_port] for spine, link in mine.items()}
        for other, theirs in uplinks.items():
            if common := [link.leaf_port for spine, link in theirs.items() if spine in mine]:
                ways[other] = common
        forwards = {name: [action("forward", port=p) for p in ways[name]] for name in ways}
        for port, turn in zip(leaf.ports, turns, strict=False):
            host = key("hosts", mac=mac_number(port.mac or ""))
            for name, choices in forwards.items():
                entries[name][host] = choices[turn % len(choices)]
            entries[leaf.name][host] = action("forward", port=port.number)
    for switch in topology.switches:
        ports = {port.number for port in switch.ports}
        ports |= {segment[switch.name] for segment in tree if switch.name in segment}
        if ports:
            entries[switch.name] |= {
                key("hosts", mac=_BROADCAST): action("flood", multicast_group=flood_group),
                key(MULTICAST, id=flood_group): replicas([(port, 1) for port in ports]),
            }
    return entries


def _segments(links: Sequence[TrunkLink]) -> dict[TrunkLink, _Segment]:
    """Trunks that share a port share a bridge."""
    joined: dict[_End, set[_End]] = {}
    for link in links:
        ends = {(link.leaf, link.leaf_port), (link.spine, link.spine_port)}
        ends = ends.union(*(joined.get(end, ()) for end in ends))
        joined |= dict.fromkeys(ends, ends)
    return {link: dict(sorted(joined[link.leaf, link.leaf_port])) for link in links}


def _tree(
    segments: dict[TrunkLink, _Segment], usable: Sequence[TrunkLink], topology: Topology
) -> list[_Segment]:
    """Segments that close no loop, beginning with those of the spine that reaches most leaves."""
    reach = Counter(link.spine for link in usable)
    part = {switch.name: switch.name for switch in topology.switches}
    tree = []
    for link in sorted(usable, key=lambda link: (-len(segments[link]), -reach[link.spine])):
        parts = {part[name] for name in segments[link]}
        if len(parts) == len(segments[link]):
            part = {name: link.leaf if old in parts else old for name, old in part.items()}
            tree.append(segments[link])
    # A spine at the end of a branch leads nowhere.
    uses = Counter(name for segment in tree for name in segment)
    return [s for s in tree if sum(name not in reach or uses[name] > 1 for name in s) > 1]


def _towards(root: str, tree: Sequence[_Segment]) -> Iterator[_End]:
    """Each other switch of the tree, with its port that leads to the root."""
    reached = [root]
    for near in reached:
        for segment in tree:
            if near in segment:
                beyond = [end for end in segment.items() if end[0] not in reached]
                reached += [name for name, _ in beyond]
                yield from beyond
