"""Sorts what an earlier controller left in a switch."""

from netsum_controller.switches.pipeline import MULTICAST, Entries

_KEPT = {MULTICAST: "id", **dict.fromkeys(("members", "routes", "addresses", "lanes"), "group")}
"""Each table's field for the group. Without pages a group has no slots, and its reducers sum."""


def group_entries(found: Entries) -> dict[int, Entries]:
    """The entries that keep each group running, for the groups that have members here."""
    groups: dict[int, Entries] = {}
    for key, action in found.items():
        if key.table in _KEPT:
            fields = {name: value for name, value, _ in key.match}
            groups.setdefault(fields[_KEPT[key.table]], {})[key] = action
    return {n: each for n, each in groups.items() if any(key.table == "members" for key in each)}
