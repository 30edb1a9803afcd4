"""Tables of switches, for status, top and job show. Each is empty if it has nothing to say."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from netsum_cli.display.tables import byte_rate, format_table, shortened

if TYPE_CHECKING:
    from netsum.control.records import Status, SwitchShare, SwitchState

_Switch = TypeVar("_Switch", "SwitchState", "SwitchShare")
_LENT = ("spare", "worker")
_NAME_WIDTH = 24
_STATES = ("down", "silent", "slow", "up")
"""The worst first."""


def rack_table(status: "Status") -> str:
    """The leaves and spines, with their trunks."""
    if not status.trunks:
        return ""
    rows = []
    for switch in (switch for switch in status.switches if switch.role not in _LENT):
        trunks = [trunk for trunk in status.trunks if switch.name in (trunk.leaf, trunk.spine)]
        down = [t.spine if t.leaf == switch.name else t.leaf for t in trunks if not t.up]
        state = f"{len(trunks) - len(down)} of {len(trunks)} up"
        rows.append(
            (
                switch.name,
                switch.role,
                "up" if switch.up else "down",
                switch.slots_in_use,
                switch.lanes if switch.role == "spine" else "-",
                f"{state}, down to {' '.join(down)}" if down else state,
            )
        )
    header = ("switch", "role", "state", "slots in use", "lanes", "trunks")
    return format_table(header, rows, "<<<>><")


def pool_members(status: "Status") -> list["SwitchState"]:
    """The lent switches, and with them a star's own."""
    lent = [switch for switch in status.switches if switch.role in _LENT]
    return status.switches if lent and not status.trunks else lent


def pool_table(status: "Status", most: int | None, brief: bool = False) -> str:
    """A brief one fits 80 columns."""
    columns: dict[str, Callable[[SwitchState], str | int]] = {
        "role": lambda switch: switch.role if switch.role in _LENT else "home",
        "host": lambda switch: switch.host or "-",
    }
    if not brief:
        columns["lent to"] = lambda switch: shortened(switch.job, _NAME_WIDTH) or "-"
    return _table(
        pool_members(status),
        columns,
        lambda switch: "down" if not switch.up else "slow" if switch.slow else "up",
        most,
    )


def share_table(switches: Sequence["SwitchShare"], most: int | None) -> str:
    """A job's switches, unless each of its groups has only one."""
    groups = {switch.group for switch in switches}
    if len(groups) == len(switches):
        return ""
    columns: dict[str, Callable[[SwitchShare], str | int]] = {"host": lambda each: each.host or "-"}
    if any(groups):
        columns["group"] = lambda switch: shortened(switch.group, _NAME_WIDTH)
    return _table(
        switches,
        columns,
        lambda switch: "silent" if switch.silent else "slow" if switch.slow else "up",
        most,
    )


def _table(
    switches: Sequence[_Switch],
    columns: dict[str, Callable[[_Switch], str | int]],
    state: Callable[[_Switch], str],
    most: int | None,
) -> str:
    """Those in trouble first, then those at work by share. Loads change too often to sort by."""
    if not switches:
        return ""
    ordered = sorted(
        switches,
        key=lambda each: (
            _STATES.index(state(each)),
            not each.bytes_per_second,
            -each.share,
            re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), each.name),
        ),
    )
    rows = []
    for switch in ordered[:most]:
        cells: list[str | int] = [cell(switch) for cell in columns.values()]
        name, load = shortened(switch.name, _NAME_WIDTH), byte_rate(switch.bytes_per_second)
        rows.append((name, *cells, f"{switch.share:.1%}", load, state(switch)))
    header = ("switch", *columns, "share", "load", "state")
    table = format_table(header, rows, f"<{'<' * len(columns)}>><")
    if not (rest := ordered[len(rows) :]):
        return table
    states = ", ".join(f"{count:,} {name}" for name, count in Counter(map(state, rest)).items())
    load = byte_rate(sum(switch.bytes_per_second for switch in rest))
    return f"{table}\nand {len(rest):,} more, with a load of {load}: {states}"
