"""The page table's entries, which point a group's ring at its slots."""

from netsum_controller.policies import Range
from netsum_controller.slots.placement import page_blocks
from netsum_controller.state import Group
from netsum_controller.switches.entries import MODE_BYPASS, MODE_HOLD, MODE_PREEMPT
from netsum_controller.switches.pipeline import Entries, action, key


def page_entries(group: Group) -> Entries:
    """An entry for each page of the group's ring."""
    entries = {}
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
