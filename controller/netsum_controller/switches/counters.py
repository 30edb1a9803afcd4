"""Reads the switch's counters. p4src/shared/metadata.p4 defines their indices."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from netsum_controller.errors import SwitchError
from netsum_controller.state import Group, JobState
from netsum_controller.switches.interface import Switch
from netsum_controller.switches.pipeline import Pipeline
from netsum_p4runtime import p4runtime

EVENTS = {"claimed": 1, "preempting": 3, "summed": 5, "split": 6, "reduced": 7, "whole": 9}
SLOT_TAKEN = 1
SLOT_FREED = 2
_MAX_TOTAL = (1 << 64) - 1

Cell = tuple[int, int]
"""A counter's id, and an index."""


def occupancy_cells(pipeline: Pipeline) -> tuple[Cell, Cell]:
    """The slots freed and the slots taken, to be read in this order.

    In the other order, traffic between the two reads could hide a stranded slot. One read of both
    would leave the order to the switch.
    """
    occupancy = pipeline.counter_id("occupancy")
    return (occupancy, SLOT_FREED), (occupancy, SLOT_TAKEN)


def occupancy_request(pipeline: Pipeline) -> Any:
    """The entity that reads both at once. An embedded switch passes no packet meanwhile."""
    return p4runtime.Entity(counter_entry={"counter_id": pipeline.counter_id("occupancy")})


def occupancy(pipeline: Pipeline, found: Mapping[Cell, int]) -> int:
    freed, taken = occupancy_cells(pipeline)
    return min(max(0, found[taken] - found[freed]), pipeline.slots)


def heartbeat_cell(pipeline: Pipeline, group_id: int) -> Cell:
    """Heartbeats are counted under a group's first event."""
    return pipeline.counter_id("events"), group_id * pipeline.events_per_group


def group_cells(pipeline: Pipeline, group_id: int) -> dict[str, Cell]:
    events, first = heartbeat_cell(pipeline, group_id)
    cells = {name: (events, first + event) for name, event in EVENTS.items()}
    return {**cells, "evicted": (pipeline.counter_id("evictions"), group_id)}


def requests(cells: Iterable[Cell]) -> list[Any]:
    """The entities that read these cells."""
    return list(map(_request, cells))


@lru_cache(1 << 13)
def _request(cell: Cell) -> Any:
    return p4runtime.Entity(counter_entry={"counter_id": cell[0], "index": {"index": cell[1]}})


def values(entities: Iterable[Any]) -> dict[Cell, int]:
    entries = (entity.counter_entry for entity in entities)
    return {(e.counter_id, e.index.index): e.data.packet_count for e in entries}


def credit(job: JobState, new: Mapping[str, int], top: bool) -> int:
    """Adds a group's new counts at a switch to its job's. Returns the slots taken less those left.

    top says whether the group's chunks are finished at that switch.
    """
    job.usage = replace(
        job.usage,
        switch_chunks=min(job.usage.switch_chunks + top * new["summed"], _MAX_TOTAL),
        reducer_chunks=min(job.usage.reducer_chunks + top * new["reduced"], _MAX_TOTAL),
        preempted=min(job.usage.preempted + new["evicted"], _MAX_TOTAL),
    )
    left = new["summed"] + new["whole"] + new["split"] + new["evicted"]
    return new["claimed"] + new["preempting"] - left


class Counters:
    """One switch's counters."""

    def __init__(self, pipeline: Pipeline, switch: Switch, label: str = "") -> None:
        self._pipeline = pipeline
        self._switch = switch
        self._prefix = f"{label}/" if label else ""

    def in_use(self) -> int:
        """Slots that hold a partial sum, from one reading of both counts."""
        found = values(self._switch.read([occupancy_request(self._pipeline)]))
        if not found.keys() >= set(occupancy_cells(self._pipeline)):
            raise SwitchError("the switch did not give its counts of slots taken and freed")
        return occupancy(self._pipeline, found)

    def most_in_use(self) -> int:
        """Never too few, on any switch: it adds every slot that is taken between two readings."""
        freed, taken = occupancy_cells(self._pipeline)
        return occupancy(self._pipeline, self.read([freed]) | self.read([taken]))

    def collect(self, groups: Iterable[tuple[JobState, Group, bool]]) -> None:
        """Adds to each job what the switch has counted for the group since it was last read.

        The first read only finds what earlier groups with that id left. The flag says whether the
        group's chunks are finished at this switch.
        """
        wanted = [
            (job, group, top, group_cells(self._pipeline, group.id)) for job, group, top in groups
        ]
        found = self.read(cell for *_, cells in wanted for cell in cells.values())
        for job, group, top, cells in wanted:
            now = {name: found[cell] for name, cell in cells.items()}
            new = {
                n: count - group.baseline.get(self._prefix + n, count) for n, count in now.items()
            }
            # Counters go back only when the switch restarts, and then all start from zero.
            if min(new.values()) < 0:
                # What the group holds at its other switches is then unknown.
                new, group.held = now, int(len(group.leaves) > 1)
            group.baseline |= {self._prefix + name: count for name, count in now.items()}
            group.held += credit(job, new, top)

    def read(self, cells: Iterable[Cell]) -> dict[Cell, int]:
        asked = requests(cells)
        entities = list(self._switch.read(asked)) if asked else []
        if len(entities) != len(asked):
            raise SwitchError(f"the switch gave {len(entities)} of {len(asked)} counters")
        return values(entities)
