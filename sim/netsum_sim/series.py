"""A run's time series, from the simulator or the testbed, and their CSV files.

Times are seconds since the run began, and counts are totals since then.
"""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from netsum_os.files import replacing


class Iteration(NamedTuple):
    """One rank's backward and forward pass. Iterations count from 1, and ranks from 0."""

    job: str
    rank: int
    iteration: int
    start: float
    end: float


class JobSample(NamedTuple):
    """What the policy has given a job, and what the job has used."""

    time: float
    job: str
    slots: int
    priority: int
    window: int
    switch_chunks: int
    reducer_chunks: int
    preempted: int
    retransmits: int

    @classmethod
    def of(cls, time: float, status: Any) -> "JobSample":
        """From a job of the controller's status."""
        return cls(time, status.name, *(getattr(status, name) for name in cls._fields[2:]))


class SlotSample(NamedTuple):
    """How many of a switch's slots hold a partial sum."""

    time: float
    switch: str
    in_use: int
    slots: int


class LinkSample(NamedTuple):
    """The traffic in one direction of a link."""

    time: float
    source: str
    target: str
    frames: int
    bytes: int
    dropped: int
    """The frames that were lost, or found the queue full."""


@dataclass(frozen=True)
class Series:
    """One run's. Each field becomes a file of its name."""

    iterations: list[Iteration] = field(default_factory=list)
    jobs: list[JobSample] = field(default_factory=list)
    slots: list[SlotSample] = field(default_factory=list)
    links: list[LinkSample] = field(default_factory=list)


_FILES = {"iterations": Iteration, "jobs": JobSample, "slots": SlotSample, "links": LinkSample}


def iterations(job: str, rank: int, count: int, times: Sequence[float]) -> Iterator[Iteration]:
    """times are when the rank began its count iterations, and when each of its steps ended."""
    edges = times[:: (len(times) - 1) // count]
    for number in range(1, count + 1):
        yield Iteration(job, rank, number, edges[number - 1], edges[number])


def write(runs: Sequence[tuple[Mapping[str, object], Series]], folder: Path) -> None:
    """Each run's rows begin with its labels, which have the same keys for all. Raises OSError."""
    for name, row in _FILES.items():
        with replacing(folder / f"{name}.csv") as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow([*runs[0][0], *row._fields])  # type: ignore[attr-defined]
            for labels, series in runs:
                writer.writerows([*labels.values(), *map(_cell, r)] for r in getattr(series, name))
            text.detach()


def _cell(value: object) -> object:
    return f"{value:.9f}" if isinstance(value, float) else value
