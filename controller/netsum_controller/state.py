"""Everything that a controller knows about its jobs, as plain data.

pydantic.TypeAdapter(State) turns it to JSON and back, and a Core can start from the result.
Times are on the clock of the core's caller: for a served controller, seconds since 1970.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median_high
from typing import Any

from netsum_controller.policies import Hints, Range, Settings, Share, Usage
from netsum_protocol.wire import MAX_RANKS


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
    """This and the rest are as it last reported them."""
    comm_ratio: float = 0.0
    path: int = 0
    waited_for: dict[int, float] = field(default_factory=dict)
    evicted_by: dict[int, int] = field(default_factory=dict)
    corrupt: int = 0
    switch: str = ""
    """Its leaf's name. Empty on a star."""
    ticket: str = field(default="", repr=False)
    """Names the switch that its host lends."""
    nat: bool = False
    token: str = ""
    """The id of the token that it joined with."""


def leaves_of(members: Iterable[Member]) -> list[str]:
    """The leaf of each rack. Racks are numbered in the order of their first ranks."""
    return list(dict.fromkeys(member.switch for member in members))


@dataclass
class Rank:
    """What a job remembers of a rank, even after its group has gone."""

    group: str
    rank: int
    host: str
    retransmits: int = 0
    waited_for: float = 0.0
    """The seconds that its peers waited for it, on average."""
    left: bool = False


@dataclass(frozen=True)
class Listed:
    """A switch of a group's pool, with the address at which one of the ranks reaches it."""

    id: int
    host: str
    udp_port: int


@dataclass
class Group:
    """A running group: its ranks, its ring and its slots."""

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
    """The switches' counters for this id when last read. They are never reset."""
    held: int = 0
    """By those counters, the slots it took and did not give up."""
    busy_seconds: float = 0.0
    servers: int = 0
    """The last members are this many dedicated reducers, which contribute nothing."""
    key: int = field(default=0, repr=False)
    """Every check depends on it."""
    switches: list[Listed] = field(default_factory=list)
    """Its pool. Shares are worked out anew by each controller."""
    pool_version: int = 0
    last_switch: int = 0
    """The highest id that a switch has had in its pool."""
    cap: int | None = None
    """A limit on its window, while its team shares a link with another."""

    @property
    def leaves(self) -> list[str]:
        """The leaf of each of its racks."""
        return leaves_of(self.members)

    @property
    def wide(self) -> bool:
        """Whether it has too many ranks for its star, so that only lent switches can sum it."""
        return len(self.members) > MAX_RANKS and not self.members[0].switch

    @property
    def racks(self) -> list[int]:
        """Each rank's rack, or nothing within one. A wide group is cut evenly into the fewest."""
        if self.wide:
            size = len(self.members)
            count = -(-size // MAX_RANKS)
            return [rank * count // size for rank in range(size)]
        rack_of = {leaf: rack for rack, leaf in enumerate(self.leaves)}
        return [rack_of[member.switch] for member in self.members] if len(rack_of) > 1 else []


@dataclass(frozen=True)
class Team:
    """What an operator says of a team. The limits hold for all of its jobs together."""

    weight: float | None = None
    """None means the largest weight of its running jobs."""
    max_slots: int | None = None
    max_groups: int | None = None
    max_priority: int | None = None


@dataclass(frozen=True)
class Verdict:
    """Why a job is slow or has failed. controller.proto describes each field."""

    cause: str = "unknown"
    text: str = ""
    rank: int | None = None
    host: str = ""
    switch: str = ""
    rival: str = ""
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """One account of why a job failed. jobs/failures.py has the kinds, and chooses among them."""

    kind: str
    text: str
    rank: int | None = None
    """The rank that it says failed first."""
    group: str = ""
    host: str = ""
    witness: int | None = None
    """The rank whose call failed for want of another."""


@dataclass(frozen=True)
class Basis:
    """What a job's share was made from, which the next allocation starts from."""

    proposed: Share
    """What the policy returned, in its team's numbering of slots and before any limit."""
    owned: Range | None = None
    """Its team's own slots, if teams divide them."""
    idle: bool = False
    """Whether its team lends them."""


@dataclass
class JobState:
    """A running or recent job."""

    name: str
    launch: str
    started: float
    world_size: int = 0
    groups: dict[int, Group] = field(default_factory=dict)
    hints: Hints = field(default_factory=Hints)
    settings: Settings = field(default_factory=Settings)
    stored_at_end: Settings = field(default_factory=Settings)
    """The stored settings when it ended. If it comes back, it takes only the changes since."""
    evicted: bool = False
    usage: Usage = field(default_factory=Usage)
    share: Share = field(default_factory=Share)
    basis: Basis | None = None
    """None while its share is just what the policy returned."""
    failure: str = ""
    finished: float | None = None
    number: int = 0
    """Counts up in the order that jobs start. No two running or recent jobs share one."""
    rendezvous: str = ""
    measured_ratio: float = 0.0
    ranks: dict[str, Rank] = field(default_factory=dict)
    preempted_by: dict[str, int] = field(default_factory=dict)
    team: str = ""
    """Empty for the operator's own jobs."""
    verdict: Verdict = field(default_factory=Verdict)
    failures: list[Failure] = field(default_factory=list)
    """The first of each kind and witness. failure is the text of the root cause among them."""

    @property
    def measured_path(self) -> int:
        """The median of what each group's ranks report, for the group where that is most."""
        paths = ([m.path for m in group.members if m.path] for group in self.groups.values())
        return max((median_high(each) for each in paths if each), default=0)

    @property
    def effective_hints(self) -> Hints:
        """What the policy is told: its hints, with the measured ratio if it gave none."""
        if self.hints.comm_ratio or not self.measured_ratio:
            return self.hints
        return replace(self.hints, comm_ratio=self.measured_ratio)


@dataclass(frozen=True)
class Event:
    """An entry in the log of changes, refusals and failures."""

    number: int
    time: float
    subject: str
    job: str
    text: str
    failure: bool
    team: str = ""
    actor: str = ""
    """Who made the change, or was refused."""


@dataclass
class State:
    """All that a controller stores."""

    jobs: dict[str, JobState] = field(default_factory=dict)
    recent: list[JobState] = field(default_factory=list)
    last_group: int = 0
    epochs: dict[int, int] = field(default_factory=dict)
    """The epoch that each group id had last."""
    last_job: int = 0
    policy: str = "preempt"
    parameters: dict[str, Any] = field(default_factory=dict)
    """The policy's, as policies.create takes them."""
    events: list[Event] = field(default_factory=list)
    """What is kept of the log, oldest first."""
    teams: dict[str, Team] = field(default_factory=dict)
    """Those that have a setting."""
    settings: dict[str, Settings] = field(default_factory=dict)
    """What the next job of each name starts with, where that is not the default."""


@dataclass
class Changes:
    """The parts of a State that differ from what was last stored. Its scalars always may."""

    jobs: set[str] = field(default_factory=set)
    """Names. One that is not among the running jobs has ended, though its counts may come late."""
    recent: bool = False
    """Whether jobs entered or left the recent ones."""
    policy: bool = False
    events: list[Event] = field(default_factory=list)
    dropped_events: list[int] = field(default_factory=list)
    """The numbers of stored events that the log keeps no longer."""
    teams: set[str] = field(default_factory=set)
    settings: set[str] = field(default_factory=set)
