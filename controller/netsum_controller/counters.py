"""Reads the switch's counters. p4src/shared/metadata.p4 defines their indices."""

from collections.abc import Iterable
from dataclasses import replace

from netsum_controller.errors import SwitchError
from netsum_controller.pipeline import Pipeline
from netsum_controller.state import Group, Job
from netsum_controller.switch import Switch
from netsum_p4runtime import p4runtime

EVENTS = {"claimed": 1, "preempting": 3, "summed": 5, "split": 6, "reduced": 7}
SLOT_TAKEN = 1
SLOT_FREED = 2

_Cell = tuple[int, int]


class Counters:
    def __init__(self, pipeline: Pipeline, switch: Switch) -> None:
        self._pipeline = pipeline
        self._switch = switch

    def in_use(self) -> int:
        """Slots that hold a partial sum. Exact while no packet is passing, else never too few."""
        occupancy = self._pipeline.counter_id("occupancy")
        taken, freed = (occupancy, SLOT_TAKEN), (occupancy, SLOT_FREED)
        # In the other order, traffic between the two reads could hide a stranded slot.
        values = self._read([freed, taken])
        return max(0, values[taken] - values[freed])

    def baseline(self, group_id: int) -> dict[str, int]:
        """What earlier groups with this id have counted."""
        cells = self._cells(group_id)
        values = self._read(cells.values())
        return {name: values[cell] for name, cell in cells.items()}

    def collect(self, groups: Iterable[tuple[Job, Group]]) -> None:
        """Adds to each job what the switch has counted for the group since it was last read."""
        wanted = [(job, group, self._cells(group.id)) for job, group in groups]
        values = self._read(cell for *_, cells in wanted for cell in cells.values())
        for job, group, cells in wanted:
            now = {name: values[cell] for name, cell in cells.items()}
            # Counters go back only when the switch restarts, and then all start from zero.
            if any(now[name] < count for name, count in group.baseline.items()):
                group.baseline, group.held = {}, 0
            new = {name: count - group.baseline.get(name, 0) for name, count in now.items()}
            group.baseline = now
            group.held += new["claimed"] + new["preempting"]
            group.held -= new["summed"] + new["split"] + new["evicted"]
            job.usage = replace(
                job.usage,
                switch_chunks=job.usage.switch_chunks + new["summed"],
                reducer_chunks=job.usage.reducer_chunks + new["reduced"],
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
