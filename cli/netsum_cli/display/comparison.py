"""The table that compares policies on a scenario, simulated or run for real."""

from collections.abc import Sequence
from typing import Any

from netsum_cli.display.tables import format_table


def comparison_table(found: Sequence[dict[str, Any]]) -> str:
    """A row for each of the records that netsum_sim.report made."""
    from netsum_sim.report import COLUMNS, POOL_COLUMNS, RACK_COLUMNS, YARDSTICK_COLUMNS, spell

    known = COLUMNS | YARDSTICK_COLUMNS | RACK_COLUMNS | POOL_COLUMNS
    columns = {title: how for title, how in known.items() if any(how[0] in r for r in found)}
    keys = list(found[0]["point"])
    lines = [
        (
            *r["point"].values(),
            r["policy"],
            *(spell(r, *h) if h[0] in r else "-" for h in columns.values()),
        )
        for r in found
    ]
    align = "<" * (len(keys) + 1) + ">" * len(columns)
    return format_table((*keys, "policy", *columns), lines, align)
