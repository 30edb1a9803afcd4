"""The table entries that make the fabric and each group work. p4src/shared/ has the tables."""

from ipaddress import IPv4Address

from netsum_controller.fabric import Wiring
from netsum_controller.pipeline import MULTICAST, Entries, action, key, replicas
from netsum_controller.placement import page_blocks
from netsum_controller.policies import Baseline, Range
from netsum_controller.state import Group
from netsum_protocol import wire

MODE_BYPASS = 1
MODE_PREEMPT = 2
MODE_HOLD = 3
_FIRST_INSTANCE = 256
_BROADCAST = (1 << 48) - 1


def mac_number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)


def forwarding_entries(wiring: Wiring, flood_group: int) -> Entries:
    """Ordinary Ethernet between hosts on cables."""
    entries = {
        key("hosts", mac=mac_number(port.mac)): action("forward", port=port.number)
        for port in wiring.ports
        if port.mac
    }
    if entries:
        entries[key("hosts", mac=_BROADCAST)] = action("flood", multicast_group=flood_group)
        entries[key(MULTICAST, id=flood_group)] = replicas([(p.number, 1) for p in wiring.ports])
    return entries


def member_entries(group: Group) -> Entries:
    """Who may send, and where packets go. These stay the same for the group's life."""
    name = {"group": group.id, "epoch": group.epoch}
    full = (1 << len(group.workers)) - 1
    everyone = [(member.port, _FIRST_INSTANCE + member.rank) for member in group.members]
    entries = {
        key(MULTICAST, id=group.id): replicas(everyone),
        key("routes", **name, target=wire.TARGET_ALL): action("to_group", multicast_group=group.id),
    }
    for member in group.members:
        rank, port = member.rank, member.port
        socket = {"ip": int(IPv4Address(member.host)), "udp_port": member.udp_port}
        admit = action("admit", rank_bit=full & 1 << rank, full=full)
        address = action("address", mac=mac_number(member.mac), **socket)
        entries[key("members", **name, **socket, rank=rank, port=port)] = admit
        entries[key("routes", **name, target=rank)] = action("to_rank", port=port)
        entries[key("addresses", group=group.id, rank=rank)] = address
    return entries


def page_entries(group: Group, baseline: Baseline | None = None) -> Entries:
    entries = {}
    if baseline:
        entries[key("baselines", group=group.id)] = action(
            "baseline",
            untracked=int(baseline.untracked),
            through_reducer=int(baseline.through_reducer),
            contest=int(baseline.contest),
        )
    mask = len(group.tracker_pages) - 1
    for page, block in enumerate(page_blocks(group)):
        mode = MODE_BYPASS if block is None else MODE_HOLD if block.hold else MODE_PREEMPT
        block = block or Range(0, 1)
        entries[key("pages", group=group.id, page=(page, mask))] = action(
            "map_page",
            mode=mode,
            tracker_page=group.tracker_pages[page],
            first_slot=block.first_slot,
            slot_mask=block.slots - 1,
            priority=block.priority,
            layer_cap=block.layer_cap,
        )
    return entries
