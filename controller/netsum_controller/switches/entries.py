"""The table entries that make each group work. p4src/shared/ has the tables."""

from collections.abc import Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

from netsum_controller.errors import InvalidError
from netsum_controller.state import Group
from netsum_controller.switches.pipeline import MULTICAST, Entries, action, key, replicas
from netsum_protocol import wire

ANY_MAC = "02:4e:53:00:00:02"
"""Stands in for a worker behind a UDP port, whose frames never meet a cable."""
MODE_BYPASS = 1
MODE_PREEMPT = 2
MODE_HOLD = 3
_FIRST_INSTANCE = 256


class Child(NamedTuple):
    """What a bit of a switch's bitmap stands for: a rank at a leaf, or a rack at a spine."""

    port: int
    mac: str
    host: str
    udp_port: int


def checked_address(host: str, udp_port: int, what: str = "a worker") -> None:
    try:
        ip = IPv4Address(host)
    except ValueError:
        raise InvalidError(f"{what}'s host is an IPv4 address: {host[:200]!r}") from None
    if ip.is_unspecified or ip.is_multicast or ip.is_reserved:
        raise InvalidError(f"{ip} is not the address of one host")
    if not 0 < udp_port < 1 << 16:
        raise InvalidError(f"{what}'s UDP port is 1 to 65535, not {udp_port}")


def mac_number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)


def member_entries(group: Group, children: Sequence[Child], leaves: bool = False) -> Entries:
    """The entries that say who may send and where packets go, for the group's life.

    leaves says that the children are a plane's leaves, which no cable tells from ranks.
    """
    admits, addresses = ("admit_leaf", "leaf_address") if leaves else ("admit", "address")
    name = {"group": group.id, "epoch": group.epoch}
    # Servers get no results: those would double the load on their links.
    workers = children[: len(children) - group.servers]
    full = (1 << len(workers)) - 1
    everyone = [(child.port, _FIRST_INSTANCE + rank) for rank, child in enumerate(workers)]
    entries = {
        key(MULTICAST, id=group.id): replicas(everyone),
        key("routes", **name, target=wire.TARGET_ALL): action("to_group", multicast_group=group.id),
    }
    for rank, (port, mac, host, udp_port) in enumerate(children):
        socket = {"ip": int(IPv4Address(host)), "udp_port": udp_port}
        admit = action(admits, rank_bit=full & 1 << rank, full=full)
        address = action(addresses, mac=mac_number(mac), **socket)
        entries[key("members", **name, **socket, rank=rank, port=port)] = admit
        entries[key("routes", **name, target=rank)] = action("to_rank", port=port)
        entries[key("addresses", group=group.id, rank=rank)] = address
    return entries


def lane_entries(group: Group, rack: int, size: int, ways: Sequence[tuple[int, str]]) -> Entries:
    """The lanes' entries for the leaf of a rack of this size.

    ways has each lane's port, and its spine's MAC.
    """
    return {
        key("lanes", group=group.id, lane=lane): action(
            "lane", port=port, mac=mac_number(mac), rack=rack, delegate=lane % size
        )
        for lane, (port, mac) in enumerate(ways)
    }


def udp_lane_entries(
    group: Group, rack: int, size: int, port: int, spines: Sequence[tuple[str, int]]
) -> Entries:
    """The same for a plane's leaf, whose lanes leave by one port and take the spines in turn.

    spines has each one's host and UDP port.
    """
    ways = [{"ip": int(IPv4Address(host)), "udp_port": udp_port} for host, udp_port in spines]
    return {
        key("lanes", group=group.id, lane=lane): action(
            "udp_lane", port=port, **ways[lane % len(ways)], rack=rack, delegate=lane % size
        )
        for lane in range(wire.LANES)
    }
