"""Reads the switch's counters. p4src/shared/metadata.p4 defines their indices."""

from collections.abc import Iterable
from dataclasses import replace

from netsum_controller.errors import SwitchError
from netsum_controller.state import Group, JobState
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import Pipeline
from netsum_p4runtime import p4runtime

EVENTS = {"claimed": 1, "preempting": 3, "summed": 5, "split": 6, "reduced": 7, "whole": 9}
SLOT_TAKEN = 1
SLOT_FREED = 2

_Cell = tuple[int, int]


class Counters:
    """One switch's counters."""

    def __init__(self, pipeline: Pipeline, switch: Switch, label: str = "") -> None:
        self._pipeline = pipeline
        self._switch = switch
        self._prefix = f"{label}/" if label else ""

    def in_use(self) -> int:
        """Slots that hold a partial sum. Exact while no packet is passing, else never too few."""
        occupancy = self._pipeline.counter_id("occupancy")
        taken, freed = (occupancy, SLOT_TAKEN), (occupancy, SLOT_FREED)
        # In the other order, traffic between the two reads could hide a stranded slot.
        # One read of both would leave the order to the switch.
        values = self._read([freed]) | self._read([taken])
        return max(0, values[taken] - values[freed])

    def collect(self, groups: Iterable[tuple[JobState, Group, bool]]) -> None:
        """Adds to each job what the switch has counted for the group since it was last read.

        The first read only finds what earlier groups with that id left. The flag says whether the
        group's chunks are finished at this switch.
        """
        wanted = [(job, group, top, self._cells(group.id)) for job, group, top in groups]
        values = self._read(cell for *_, cells in wanted for cell in cells.values())
        for job, group, top, cells in wanted:
            now = {name: values[cell] for name, cell in cells.items()}
            new = {
                n: count - group.baseline.get(self._prefix + n, count) for n, count in now.items()
            }
            # Counters go back only when the switch restarts, and then all start from zero.
            if min(new.values()) < 0:
                # What the group holds at its other switches is then unknown.
                new, group.held = now, int(len(group.leaves) > 1)
            group.baseline |= {self._prefix + name: count for name, count in now.items()}
            group.held += new["claimed"] + new["preempting"]
            group.held -= new["summed"] + new["whole"] + new["split"] + new["evicted"]
            job.usage = replace(
                job.usage,
                switch_chunks=job.usage.switch_chunks + top * new["summed"],
                reducer_chunks=job.usage.reducer_chunks + top * new["reduced"],
                preempted=job.usage.preempted + new["evicted"],
            )

    def _cells(self, group_id: int) -> dict[str, _Cell]:
        events = self._pipeline.counter_id("events")
        first = group_id * self._pipeline.events_per_group
        cells = {name: (events, first + event) for name, event in EVENTS.items()}
        return {**cells, "evicted": (self._pipeline.counter_id("evictions"), group_id)}

    def _read(self, cells: Iterable[_Cell]) -> dict[_Cell, int]:
        asked = [
            p4runtime.Entity(counter_entry={"counter_id": counter, "index": {"index": index}})
            for counter, index in cells
        ]
        entries = [entity.counter_entry for entity in self._switch.read(asked)] if asked else []
        if len(entries) != len(asked):
            raise SwitchError(f"the switch gave {len(entries)} of {len(asked)} counters")
        return {(e.counter_id, e.index.index): e.data.packet_count for e in entries}
