"""What the C engine says of itself, as Python's records. The simulator reads it the same way."""

from dataclasses import fields
from typing import Any

import numpy as np

from netsum.engines.interface import Counters, Health
from netsum.engines.pools import SwitchCounters
from netsum.engines.racks import in_group
from netsum.native import ffi
from netsum_protocol.wire import State

NANOSECONDS = 1e9
_TOTALS = [field.name for field in fields(Counters) if field.type is int]


def nonzero(array: Any) -> dict[int, int]:
    """The entries of a C array of uint64_t that are not 0, by index."""
    values = np.frombuffer(ffi.buffer(array), np.uint64)
    return {index: array[index] for index in values.nonzero()[0].tolist()}


def read_counters(c: Any) -> Counters:
    return Counters(
        **{name: getattr(c, name) for name in _TOTALS},
        evicted_by=nonzero(c.evicted_by) if c.partials else {},
        left_out=nonzero(c.left_out) if c.contributions else {},
    )


def read_health(c: Any, h: Any, racks: tuple[int, ...]) -> Health:
    """From an ns_counters and an ns_health. racks is as in Config."""
    kept, bad = len(c.bad_seq), c.bad_sums
    return Health(
        state=State(h.state),
        blame=in_group(racks, h.blame_rack, h.blame) if racks else h.blame,
        witness=h.witness,
        behind=in_group(racks, h.behind_rack, h.behind) if racks else h.behind,
        corrupt=h.corrupt,
        switch_silence=h.switch_silence / NANOSECONDS,
        bad_sums=bad,
        bad_seqs=tuple(c.bad_seq[n % kept] for n in range(max(0, bad - kept), bad)),
        note=h.blame,
        path=h.path,
        stalled=h.stalled / NANOSECONDS,
    )


def read_switches(rows: Any, count: int) -> list[SwitchCounters]:
    return [
        SwitchCounters(
            id=row.id,
            chunks=row.chunks,
            silent=bool(row.silent),
            pings=row.pings,
            ping_seconds=row.ping_time / NANOSECONDS,
            least_ping_seconds=row.least_ping / NANOSECONDS,
            lost=row.lost,
            lost_in_runs=row.lost_in_runs,
            bursts=row.bursts,
            burst_rates=row.burst_rates,
            burst_bytes=row.burst_bytes,
        )
        for row in rows[0:count]
    ]
