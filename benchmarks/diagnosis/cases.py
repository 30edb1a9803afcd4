"""A case: a fabric, its jobs, what goes wrong, and when the verdict is read. Times are seconds."""

from dataclasses import dataclass, field, replace
from typing import Literal

from netsum.control.records import Verdict
from netsum_protocol import wire

JOB, OTHER = "train", "other"
WORDS = 360
FRAME_BITS = 8 * (wire.FRAMING_BYTES + wire.packet_bytes(WORDS))
AMPLE_SLOTS = 1024
CAUSES = (
    "slow_rank",
    "slow_link",
    "lossy_link",
    "short_of_slots",
    "switch_overloaded",
    "switch_down",
)


@dataclass(frozen=True, kw_only=True)
class Fabric:
    """Hosts count from 0: the jobs' first, and then a pool's spares."""

    kind: Literal["star", "pool", "racks"] = "star"
    hosts: int
    spares: int = 0
    leaves: int = 1
    """Successive hosts are on successive leaves."""
    spines: int = 1
    rate: float = 500.0
    """Of every link, in chunks a second."""
    delay: float = 1e-3
    slots: int = AMPLE_SLOTS
    policy: str = "preempt"
    headroom: float = 5.0
    """A simulated switch can run so many times the frames that its links can bring."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """In each step it computes and sums each of its layers in turn."""

    name: str
    hosts: tuple[int, ...]
    layers: int = 1
    chunks: int
    """Of each layer."""
    compute: float
    """Of each layer."""
    jitter: float = 0.0
    """A rank begins each step up to this late."""
    overlapped: bool = False
    """It waits for its sums only at the end of a step."""
    arrival: float = 0.0
    weight: float = 1.0
    """As the operator sets it."""


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One of CAUSES, or a `pause` of a rank. A rank's is that of JOB."""

    cause: str
    at: float
    until: float | None = None
    """When a pause ends, or a switch starts again."""
    host: int = 0
    """The one with the rank, the link or the switch, or whose leaf it is."""
    spine: str = ""
    """The switch, if it is a spine."""
    size: float = 1.0
    """What multiplies a rank's compute time or a link's rate, the chance of a loss, or the part of
    the frames that a switch can run."""
    directions: tuple[bool, bool] = (True, True)
    """Whether frames are lost from the host, and to it."""


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    seed: int = 0
    kind: str
    """Its row of the table: a cause, or a kind of health."""
    fabric: Fabric
    jobs: tuple[Job, ...]
    """JOB, and perhaps OTHER."""
    faults: tuple[Fault, ...] = ()
    read_at: float
    truths: dict[str, Fault | None]
    """For each job that is judged, the fault that its verdict should name."""

    def control(self, seconds: float, *, alone: bool = False, ample: bool = False) -> "Case":
        """A short run with no faults, and perhaps without the other job or a lack of slots."""
        jobs = tuple(replace(job, arrival=0.0) for job in self.jobs[: 1 if alone else None])
        fabric = replace(self.fabric, slots=AMPLE_SLOTS) if ample else self.fabric
        return replace(self, fabric=fabric, jobs=jobs, faults=(), read_at=seconds)


@dataclass
class Reading:
    """What a run of a case gave."""

    verdicts: dict[str, Verdict] = field(default_factory=dict)
    steps: list[float] = field(default_factory=list)
    """When JOB's first rank began, and when it ended each step."""
    addresses: list[str] = field(default_factory=list)
    """Each host's."""
    switches: dict[Fault, str] = field(default_factory=dict)
    """The name of the switch that each such fault struck."""
    trace: list[tuple[float, Verdict]] = field(default_factory=list)
    """JOB's verdict in each second, if that was asked for."""
