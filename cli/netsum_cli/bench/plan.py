"""What the launcher asks of the workers, and what they answer. Both travel as JSON."""

from dataclasses import dataclass

ELEMENT_BYTES = 4


@dataclass(frozen=True)
class Plan:
    """What a benchmark is to measure."""

    sizes: list[int]
    engines: list[str]
    precisions: list[str]
    zeros: list[float]
    """Shares of the blocks that are zero on every rank."""
    against: list[str]
    runs: int
    link: float | None
    """Bits a second, or None on loopback."""
    folder: str = ""
    """Scratch space that every rank can reach. Rank 0 leaves ROWS there."""
    controller: str | None = None
    """In place of NETSUM_CONTROLLER."""
    interfaces: list[str] | None = None
    """Each rank's data link, unless that is loopback."""


ROWS = "rows.json"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One backend's times on one size of tensor."""

    backend: str
    setting: str
    workers: int
    bytes: int
    """Of the tensor as float32."""
    seconds: float
    """The median of the runs."""
    runs: list[float]
    """For each run, the time of one all-reduce on the slowest rank."""
    precision: str
    """netsum's, or a peer's dtype."""
    zeros: float
    path: str
    """What netsum's statistics report, or a peer's transport."""
    link: float | None
