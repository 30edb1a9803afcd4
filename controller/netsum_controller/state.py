"""Everything that a controller knows about its jobs, as plain data.

pydantic.TypeAdapter(State) turns it to JSON and back, and a Core can start from the result.
"""

from dataclasses import dataclass, field

from netsum_controller.policies import Hints, Range, Settings, Share, Usage


@dataclass
class Member:
    """One rank of a group. It keeps its table entries until the whole group is gone."""

    rank: int
    host: str
    udp_port: int
    port: int
    mac: str
    lease: str
    max_window: int
    hints: Hints
    expires: float = 0.0
    left: bool = False
    retransmits: int = 0


@dataclass
class Group:
    id: int
    epoch: int
    job: str
    name: str
    first_seq: int
    ring: int
    members: list[Member]
    tracker_pages: list[int]
    """One for each page of the ring, or none at all."""
    max_window: int
    """What the ring, the fabric and the ranks allow."""
    window: int
    blocks: list[Range] = field(default_factory=list)
    """The slots its pages point at. Each block serves one page at a time."""
    baseline: dict[str, int] = field(default_factory=dict)
    """The switch's counters for this id when last read. They are never reset."""
    held: int = 0
    """By those counters, the slots it took and did not give up."""
    busy_seconds: float = 0.0


@dataclass
class Job:
    name: str
    launch: str
    started: float
    world_size: int = 0
    groups: dict[int, Group] = field(default_factory=dict)
    hints: Hints = field(default_factory=Hints)
    settings: Settings = field(default_factory=Settings)
    evicted: bool = False
    usage: Usage = field(default_factory=Usage)
    share: Share = field(default_factory=Share)
    failure: str = ""
    finished: float | None = None


@dataclass
class State:
    jobs: dict[str, Job] = field(default_factory=dict)
    recent: list[Job] = field(default_factory=list)
    last_group: int = 0
    epochs: dict[int, int] = field(default_factory=dict)
    """The epoch that each group id had last."""
