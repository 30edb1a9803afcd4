"""All the switches of a fabric. One that fails is passed over, and caught up when it is back."""

from collections.abc import Iterable, Mapping

from netsum_controller.errors import InvalidError, SwitchError
from netsum_controller.pool.pool import Pool
from netsum_controller.recorder import Recorder
from netsum_controller.routing.locating import Locator
from netsum_controller.routing.router import Routing
from netsum_controller.state import Group, JobState
from netsum_controller.switches.fabric import Topology
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.nodes import Node
from netsum_controller.switches.pipeline import Entries, Pipeline

_FOR_RACKS = ("lanes", "parents", "trunks")


class Network:
    """The fabric's switches, the routes between them, and the pool of lent switches."""

    def __init__(
        self,
        pipeline: Pipeline,
        topology: Topology,
        switches: Mapping[str, Switch],
        recorder: Recorder,
        pool: Pool,
    ) -> None:
        self.pool = pool
        names = [wiring.name for wiring in topology.switches]
        if set(switches) != set(names):
            raise InvalidError(f"the fabric's switches are {names}, not {list(switches)}")
        self.star = len(names) == 1
        if not self.star and (lacking := [t for t in _FOR_RACKS if t not in pipeline.sizes]):
            raise InvalidError(f"this build has no `{lacking[0]}` table, so it serves only a star")
        nodes = [Node(pipeline, topology, w, switches[w.name], recorder) for w in topology.switches]
        # Spines come first, so that what a leaf sends up has somewhere to go.
        self.nodes = {n.label: n for n in sorted(nodes, key=lambda node: bool(node.wiring.ports))}
        self.routing = Routing(pipeline, topology, self.nodes, recorder)
        self.locator = Locator(self.nodes)
        self._by_layer = True

    def hear(self, frame: bytes) -> None:
        """Takes a frame that left a switch by its CPU port."""
        self.routing.probes.hear(frame)
        self.locator.hear(frame)

    def nodes_of(self, group: Group) -> list[Node]:
        leaves = [] if group.wide else group.leaves
        return [self.nodes[name] for name in (*leaves, *self.routing.racks.spines(leaves))]

    def check_stored(self, group: Group) -> None:
        leaves = {name for name, node in self.nodes.items() if node.wiring.ports}
        if unknown := [leaf or "a star" for leaf in group.leaves if leaf not in leaves]:
            raise InvalidError(
                f"the stored job {group.job!r} runs on {unknown[0]}, which this fabric lacks. "
                "Use the earlier fabric until it ends, or another folder"
            )
        self.routing.racks.check(f"the stored job {group.job!r}", group.members, group.servers)

    def add(self, job: JobState, group: Group) -> None:
        for name, entries in self.routing.racks.member_entries(group).items():
            self.nodes[name].installer.want(("members", group.id), entries)
        self.routing.add(group)
        self.pool.add(job, group, at_home=bool(self.nodes_of(group)))

    def remove(self, group: Group) -> None:
        self.routing.remove(group)
        self.pool.remove(group)
        for node in self.nodes_of(group):
            for kind in ("members", "lanes", "pages"):
                node.installer.want((kind, group.id), {})

    def want_pages(self, group: Group, entries: Entries, slots: set[int]) -> None:
        """slots are those that the pages point at."""
        self.pool.want_pages(group, entries, slots)
        for node in self.nodes_of(group):
            node.installer.want(("pages", group.id), entries)
            node.sweeper.mark_used(slots)

    def order_queues(self, by_layer: bool) -> None:
        """Whether front layers go first at every port."""
        if by_layer != self._by_layer:
            self._by_layer = by_layer
            self.pool.order_queues(by_layer)
            for node in self.nodes.values():
                node.order_queues(by_layer)

    def suspect(self, group: Group, slots: set[int]) -> None:
        self.pool.suspect(group, slots)
        for node in self.nodes_of(group):
            node.sweeper.suspect(slots)

    def flush(self, now: float) -> None:
        """Writes what is wanted, and routes round whatever has failed."""
        self.pool.flush(now)
        self._flush_nodes(now)
        self.reroute(now)

    def reroute(self, now: float) -> None:
        """Moves traffic off what has failed. Lanes go first: they are few, and jobs wait."""
        if self.routing.move_lanes():
            self._flush_nodes(now)
            self.routing.move_ethernet()
            self._flush_nodes(now)

    def require(self, group: Group) -> None:
        """Raises SwitchError unless the last flush left the group with all that it needs."""
        if group.wide:
            self.pool.require(group)
            return
        leaves = group.leaves
        for leaf in leaves:
            if error := self.nodes[leaf].error:
                raise error
        if len(leaves) > 1 and not self.routing.live_spines(group):
            raise SwitchError(f"no spine has working trunks to all of {', '.join(leaves)}")

    @property
    def up(self) -> bool:
        return any(not node.error for node in self.nodes.values() if node.wiring.ports)

    def require_any(self) -> None:
        """Raises SwitchError if every leaf is down."""
        errors = [node.error for node in self.nodes.values() if node.wiring.ports]
        if errors[0] and all(errors):
            raise errors[0]

    def collect(self, groups: Iterable[tuple[JobState, Group]], now: float) -> None:
        """Reads these groups' counters in the fabric. Over racks, only spines finish chunks."""
        wanted: dict[Node, list[tuple[JobState, Group, bool]]] = {}
        for job, group in groups:
            nodes = self.nodes_of(group)
            for node in nodes:
                top = len(nodes) == 1 or not node.wiring.ports
                wanted.setdefault(node, []).append((job, group, top))
        for node, each in wanted.items():
            with node.attempt(now):
                node.counters.collect(each)

    def _flush_nodes(self, now: float) -> None:
        for node in self.nodes.values():
            node.flush(now)
