"""Lays a group over leaves and spines: who is whose child, and where each lane meets."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import cycle

from netsum_controller.errors import InvalidError
from netsum_controller.state import Group, Member
from netsum_controller.switches.entries import Child, lane_entries, member_entries
from netsum_controller.switches.fabric import Topology, TrunkLink
from netsum_controller.switches.pipeline import Entries
from netsum_protocol import wire


class Racks:
    """The table entries that spread a group over leaves and spines."""

    def __init__(self, topology: Topology) -> None:
        self._host = topology.switches[0].host
        self._spraying = topology.spraying
        self._macs = {switch.name: topology.mac(switch.name) for switch in topology.switches}
        self._links = {(link.leaf, link.spine): link for link in topology.links}
        self._spines = [switch.name for switch in topology.switches if not switch.ports]

    def spines(
        self, leaves: Sequence[str], among: Collection[TrunkLink] | None = None
    ) -> list[str]:
        """The spines with a trunk, of these if given, to each leaf. A single leaf needs none."""

        def joined(leaf: str, spine: str) -> bool:
            link = self._links.get((leaf, spine))
            return link is not None and (among is None or link in among)

        spines = self._spines if len(leaves) > 1 else ()
        return [spine for spine in spines if all(joined(leaf, spine) for leaf in leaves)]

    def check(self, what: object, members: Sequence[Member], servers: int) -> None:
        sizes = Counter(member.switch for member in members)
        leaf, most = sizes.most_common(1)[0]
        # On a star, whose switch has no name, lent switches take the racks.
        if most > wire.MAX_RANKS and (leaf or servers or most > wire.MAX_WORLD_SIZE):
            where = f"{most} ranks on {leaf or 'a star'}"
            raise InvalidError(f"{what} has {where}, and a rack may have {wire.MAX_RANKS}")
        if len(sizes) > wire.MAX_RACKS:
            raise InvalidError(f"{what} is in {len(sizes)} racks, and may be in {wire.MAX_RACKS}")
        if len(sizes) > 1 and servers:
            raise InvalidError(f"{what} has servers, so it must keep to one rack")
        if len(sizes) > 1 and not self.spines(list(sizes)):
            raise InvalidError(f"no spine has trunks to all of {', '.join(sizes)}, where {what} is")

    def member_entries(self, group: Group) -> dict[str, Entries]:
        """The group's entries, by switch.

        Every spine that could serve the group has them, so a reroute is quick.
        """
        children: dict[str, list[Child]] = {}
        for m in () if group.wide else group.members:
            children.setdefault(m.switch, []).append(Child(m.port, m.mac, m.host, m.udp_port))
        leaves = list(children)
        for spine in self.spines(leaves):
            children[spine] = [
                Child(
                    self._links[leaf, spine].spine_port, self._macs[leaf], self._host, wire.UDP_PORT
                )
                for leaf in leaves
            ]
        return {switch: member_entries(group, each) for switch, each in children.items()}

    def lanes(self, group: Group, live: Sequence[str]) -> list[str]:
        """Each lane's spine. A lane leaves its own only while that is not among the live ones."""
        spines = self.spines(group.leaves)
        if not self._spraying:
            own = spines[group.id % len(spines)]
            return [own if own in live else live[group.id % len(live)]] * wire.LANES
        owns = [spines[(group.id + lane) % len(spines)] for lane in range(wire.LANES)]
        others = cycle(sorted(live, key=owns.count))
        return [own if own in live else next(others) for own in owns]

    def lane_entries(self, group: Group, lanes: Sequence[str]) -> dict[str, Entries]:
        """The entries for the group's lanes, by leaf."""
        entries = {}
        for rack, (leaf, size) in enumerate(Counter(m.switch for m in group.members).items()):
            ways = [(self._links[leaf, spine].leaf_port, self._macs[spine]) for spine in lanes]
            entries[leaf] = lane_entries(group, rack, size, ways)
        return entries
