"""Keeps lanes and ordinary Ethernet on the trunks and spines that work."""

from collections import Counter
from collections.abc import Mapping

from netsum_controller.errors import InvalidError, SwitchError
from netsum_controller.recorder import Recorder
from netsum_controller.routing.ethernet import forwarding_entries
from netsum_controller.routing.probes import Probes
from netsum_controller.routing.racks import Racks
from netsum_controller.state import Group
from netsum_controller.switches.fabric import Topology, TrunkLink
from netsum_controller.switches.nodes import Node
from netsum_controller.switches.pipeline import Pipeline


class Routing:
    """The routes of lanes and of ordinary Ethernet.

    It only says what the switches should hold. Its caller flushes them.
    """

    def __init__(
        self, pipeline: Pipeline, topology: Topology, nodes: Mapping[str, Node], recorder: Recorder
    ) -> None:
        self.racks = Racks(topology)
        self.probes = Probes(topology)
        self.links = topology.links
        self._topology = topology
        self._nodes = nodes
        self._recorder = recorder
        self._flood_group = pipeline.groups + 1
        self._lanes: dict[int, tuple[Group, list[str]]] = {}
        self._unsent: dict[str, SwitchError] = {}
        self._live = self._for_ethernet = set(self.links)
        self._seen: tuple[set[TrunkLink], set[str]] = set(), set()
        """The failed trunks, and the switches out of reach, when the lanes were last laid."""
        hosts = sum(bool(port.mac) for leaf in topology.leaves for port in leaf.ports)
        for node in nodes.values():
            probes = self.probes.entries(node.label)
            if (room := pipeline.sizes["hosts"] - len(probes) - 1) < hosts:
                raise InvalidError(f"the fabric has {hosts} hosts, and this build takes {room}")
            node.installer.want("probes", probes)
        self._want_ethernet()

    def works(self, link: TrunkLink) -> bool:
        """Whether the trunk is usable.

        A leaf that is out of reach may still forward, so its trunks stay as they were.
        """
        return link not in self.probes.failed and not self._nodes[link.spine].error

    def loads(self) -> Counter[str]:
        """The lanes on each spine."""
        return Counter(spine for _, lanes in self._lanes.values() for spine in lanes)

    def live_spines(self, group: Group) -> list[str]:
        return self.racks.spines(group.leaves, self._live)

    def add(self, group: Group) -> None:
        if spines := self.racks.spines(group.leaves):
            self._want_lanes(group, self.live_spines(group) or spines)

    def remove(self, group: Group) -> None:
        self._lanes.pop(group.id, None)

    def send_probes(self) -> bool:
        """Sends a round, and says whether report_probes has news. It may run beside the core."""
        reachable = {name for name, node in self._nodes.items() if not node.error}
        changed = self.probes.judge(reachable)
        for name, frame in self.probes.start_round(reachable):
            try:
                self._nodes[name].switch.packet_out(frame)
            except SwitchError as error:
                self._unsent[name] = error
        return bool(changed or self._unsent)

    def report_probes(self, now: float) -> None:
        while self._unsent:
            name, error = self._unsent.popitem()
            self._nodes[name].fail(error, now)
        for link in self.links:
            trunk = f"the trunk between {link.leaf} and {link.spine}"
            if link in self.probes.failed:
                self._recorder.warn(now, "switch", f"{trunk} is down", trunk)
            else:
                self._recorder.clear(now, "switch", f"{trunk} is back", trunk)

    def move_lanes(self) -> bool:
        """Reroutes lanes, and says whether the trunks or the switches have changed."""
        failed, away = self.probes.failed, {name for name, n in self._nodes.items() if n.error}
        if (failed, away) == self._seen:
            return False
        self._seen = failed, away
        uncut = set(self.links) - failed
        self._live = {link for link in uncut if link.spine not in away}
        for group, lanes in list(self._lanes.values()):
            # A leaf that is out of reach cannot follow, and a chunk's pieces would never meet.
            if not away.isdisjoint(group.leaves):
                continue
            # With no spine that is known to work, one that is only out of reach may still forward.
            hopeful = self.racks.spines(group.leaves, uncut)
            if spines := self.live_spines(group) or [s for s in hopeful if s in lanes] or hopeful:
                self._want_lanes(group, spines)
        return True

    def move_ethernet(self) -> None:
        """Reroutes ordinary Ethernet.

        A leaf with no trunk left keeps its last: the fault may be in the controller's view.
        """
        served = {link.leaf for link in self._live}
        kept = {link for link in self._for_ethernet if link.leaf not in served}
        self._for_ethernet = self._live | kept
        self._want_ethernet()

    def _want_lanes(self, group: Group, spines: list[str]) -> None:
        lanes = self.racks.lanes(group, spines)
        self._lanes[group.id] = group, lanes
        for leaf, entries in self.racks.lane_entries(group, lanes).items():
            self._nodes[leaf].installer.want(("lanes", group.id), entries)

    def _want_ethernet(self) -> None:
        entries = forwarding_entries(self._topology, self._for_ethernet, self._flood_group)
        for node in self._nodes.values():
            node.installer.want("forwarding", entries[node.wiring.name])
