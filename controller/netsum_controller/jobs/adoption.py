"""Keeps the groups that an earlier controller left in the switches, until their ranks come back."""

from collections.abc import Iterable
from ipaddress import IPv4Address

from netsum_controller.errors import ConflictError
from netsum_controller.jobs.groups import Groups
from netsum_controller.jobs.heartbeats import count_heartbeats
from netsum_controller.routing.network import Network
from netsum_controller.state import Member
from netsum_controller.switches.leftovers import group_entries
from netsum_controller.switches.nodes import Node
from netsum_controller.switches.pipeline import Pipeline


class Adoption:
    """The groups found in the switches. No other group is given one of their ids.

    Ranks that know only the earlier controller's address never come back, so a group is kept for as
    long as it sends packets, and then for some seconds of silence.
    """

    def __init__(
        self, pipeline: Pipeline, groups: Groups, network: Network, seconds: float
    ) -> None:
        self._seconds = seconds
        self._pipeline, self._groups, self._network = pipeline, groups, network
        self._unread = set(network.nodes.values())
        self._senders: dict[int, set[tuple[int, int, int]]] = {}
        """By group: the epoch, IP address and UDP port of each that a switch admits."""
        self._packets: dict[int, tuple[int, float]] = {}
        """By group: its packets at the last count, and when to count again."""

    def read(self, nodes: Iterable[Node], now: float) -> None:
        """Reads the switches that are new to this controller, before they are first written."""
        for node in self._unread.intersection(nodes):
            with node.attempt(now):
                if not node.installer.in_sync:
                    self._adopt(node)
                self._unread.remove(node)
        for group_id in self._senders.keys() - self._packets.keys():
            self._packets[group_id] = self._count(group_id, now), now + self._seconds

    def claim(self, group_id: int, epoch: int, member: Member) -> None:
        """Hands an adopted id to one of the ranks that it admits."""
        sender = epoch, int(IPv4Address(member.host)), member.udp_port
        if group_id in self._senders and sender not in self._senders[group_id]:
            raise ConflictError(f"its group's id, {group_id}, has gone to another job")
        self._release(group_id)

    def expire(self, now: float) -> None:
        for group_id, (before, due) in list(self._packets.items()):
            if due <= now:
                packets = self._count(group_id, now)
                self._packets[group_id] = packets, now + self._seconds
                if packets == before:
                    self._release(group_id)

    def _count(self, group_id: int, now: float) -> int:
        return count_heartbeats(self._pipeline, self._network, [group_id], now)[group_id]

    def _adopt(self, node: Node) -> None:
        entities = node.switch.read(self._pipeline.wildcards())
        found = group_entries(dict(map(self._pipeline.decode, entities)))
        for group_id in sorted(found.keys() - self._groups.by_id.keys()):
            node.installer.want(("adopted", group_id), found[group_id])
            senders = self._senders.setdefault(group_id, set())
            for key in (key for key in found[group_id] if key.table == "members"):
                fields = {name: value for name, value, _ in key.match}
                senders.add((fields["epoch"], fields["ip"], fields["udp_port"]))
            self._groups.reserve(group_id, len(self._senders[group_id]))

    def _release(self, group_id: int) -> None:
        if self._packets.pop(group_id, None) is not None:
            del self._senders[group_id], self._groups.reserved[group_id]
            for node in self._network.nodes.values():
                node.installer.want(("adopted", group_id), {})
