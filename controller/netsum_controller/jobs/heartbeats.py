"""Learns from the switches' counters whether a group runs, when its ranks do not say so."""

from collections.abc import Callable, Collection

from netsum_controller.jobs.liveness import Liveness
from netsum_controller.routing.network import Network
from netsum_controller.state import Group, Member
from netsum_controller.switches.counters import heartbeat_cell
from netsum_controller.switches.pipeline import Pipeline

Accepts = Callable[[str], bool]
"""Whether the token with this id is in force. A rank that has shown none has an empty id."""

_QUIET_SECONDS = 1.0
"""Two ticks, or five heartbeats. A dead rank's exit monitor is this quiet by its lease's end."""


def count_heartbeats(
    pipeline: Pipeline, network: Network, group_ids: Collection[int], now: float
) -> dict[int, int]:
    """Each group's heartbeats, over all the leaves that answer."""
    totals = dict.fromkeys(group_ids, 0)
    cells = {heartbeat_cell(pipeline, group_id): group_id for group_id in group_ids}
    for node in network.nodes.values():
        if node.wiring.ports and not node.error:
            with node.attempt(now):
                for cell, count in node.counters.read(cells).items():
                    totals[cells[cell]] += count
    return totals


class Heartbeats:
    """The switches' heartbeat counts, as a second sign that a group runs.

    A group that is cut off from the controller keeps its leases while it sends heartbeats.

    They are counted for the whole group. So a rank that alone stops renewing loses its lease as
    usual, and its entries stay with those of its peers.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        network: Network,
        liveness: dict[int, Liveness],
        lease_seconds: float,
    ) -> None:
        self.accepts: Accepts = lambda _: True
        self._pipeline, self._network, self._liveness = pipeline, network, liveness
        self._lease_seconds = lease_seconds
        self._counts: dict[int, int] = {}

    def overdue_at(self, group: Group) -> float:
        """When the group's leases are so near an end that its heartbeats are counted."""
        return _last_lease_ends(group) - max(self._lease_seconds / 2, 2 * _QUIET_SECONDS)

    def listen(self, groups: Collection[Group], now: float) -> None:
        """Notes which were heard since the last call, of those whose leases are near an end."""
        overdue = {group.id: group for group in groups if self.overdue_at(group) < now}
        pool, before = self._network.pool, self._counts
        pool.count(overdue.values(), now)
        at_home = count_heartbeats(self._pipeline, self._network, overdue, now)
        self._counts = {n: count + pool.heartbeats(overdue[n]) for n, count in at_home.items()}
        for group_id, count in self._counts.items():
            liveness = self._liveness[group_id]
            changed = count != before.get(group_id, count)
            tokens = {member.token for member in overdue[group_id].members if not member.left}
            if changed and all(map(self.accepts, tokens)):
                liveness.heard = now

    def expiry(self, group: Group, member: Member, otherwise: float) -> float:
        """When the rank's lease ends, given its group's heartbeats.

        Once a group is heard after its leases' end, it may be quiet for a whole lease.
        """
        liveness = self._liveness[group.id]
        outlived = liveness.heard >= member.expires
        kept = liveness.heard + max(_QUIET_SECONDS, outlived * self._lease_seconds)
        if kept <= otherwise or liveness.failed:
            return otherwise
        alone = _last_lease_ends(group) > member.expires + self._lease_seconds / 2
        return otherwise if alone else kept


def _last_lease_ends(group: Group) -> float:
    return max((member.expires for member in group.members if not member.left), default=0.0)
