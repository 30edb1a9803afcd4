"""What the launcher asks of the workers, and what they answer. Both travel as JSON."""

from dataclasses import dataclass

ELEMENT_BYTES = 4


@dataclass(frozen=True)
class Plan:
    sizes: list[int]
    engines: list[str]
    against: list[str]
    runs: int
    folder: str
    """Scratch space that every rank can reach. Rank 0 leaves ROWS there."""


ROWS = "rows.json"


@dataclass(frozen=True)
class Row:
    backend: str
    setting: str
    workers: int
    bytes: int
    seconds: float
    """The median of the runs."""
    runs: list[float]
    """For each run, the time of one all-reduce on the slowest rank."""
