"""What the controller tells an operator. controller.proto describes each field."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

_T = TypeVar("_T")


@dataclass(frozen=True)
class Slots:
    """A switch's slots: all, allocated and in use."""

    total: int
    allocated: int
    in_use: int


@dataclass(frozen=True)
class SlotRange:
    """Consecutive slots, and a job's priority on them."""

    first_slot: int
    slots: int
    priority: int
    borrowed: bool = False


@dataclass(frozen=True)
class Settings:
    """What an operator has set for a job."""

    weight: float
    priority: int | None
    min_slots: int
    max_slots: int | None


@dataclass(frozen=True)
class StoredSettings:
    """What the next job of a name starts with."""

    job: str
    settings: Settings


@dataclass(frozen=True)
class TeamSettings:
    """What an operator has set for a team."""

    weight: float | None
    max_slots: int | None
    max_groups: int | None
    max_priority: int | None


@dataclass(frozen=True)
class Team:
    """A team, and what its running jobs hold."""

    name: str
    settings: TeamSettings
    jobs: int
    groups: int
    slots: int


@dataclass(frozen=True)
class Verdict:
    """Why a job is slow or has failed."""

    cause: str = "unknown"
    text: str = ""
    rank: int | None = None
    host: str = ""
    switch: str = ""
    rival: str = ""
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Waiting:
    """A group that has not started, and why."""

    job: str
    group: str
    reason: str


@dataclass(frozen=True)
class JobStatus:
    """A running or recent job, and its counts."""

    name: str
    launch: str
    world_size: int
    groups: int
    slots: int
    priority: int
    window: int
    switch_chunks: int
    reducer_chunks: int
    preempted: int
    retransmits: int
    seconds: float
    failure: str
    settings: Settings
    evicted: bool
    ranges: list[SlotRange]
    straggler: int | None
    mapped: list[SlotRange]
    borrowed: int = 0
    team: str = ""
    started: float = 0.0
    ended: float | None = None
    verdict: Verdict = field(default_factory=Verdict)


@dataclass(frozen=True)
class SwitchState:
    """One switch's health and load."""

    name: str
    role: str
    up: bool
    problem: str
    slots_in_use: int
    lanes: int
    host: str
    job: str
    groups: int
    share: float
    bytes_per_second: float
    slow: bool


@dataclass(frozen=True)
class TrunkState:
    """Whether a link between a leaf and a spine works."""

    leaf: str
    leaf_port: int
    spine: str
    spine_port: int
    up: bool


@dataclass(frozen=True)
class Status:
    """The fabric's policy, slots, jobs and switches at one moment."""

    policy: str
    slots: Slots
    jobs: list[JobStatus]
    recent: list[JobStatus]
    """The last jobs to finish, oldest first."""
    words: int
    warnings: list[str]
    waiting: list[Waiting]
    switches: list[SwitchState] = field(default_factory=list)
    trunks: list[TrunkState] = field(default_factory=list)
    retired_slots: list[int] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)
    teams: list[Team] = field(default_factory=list)
    stored_settings: list[StoredSettings] = field(default_factory=list)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a policy."""

    name: str
    type: str
    default: str
    description: str


@dataclass(frozen=True)
class PolicyInfo:
    """A policy that can be chosen."""

    name: str
    description: str
    parameters: list[Parameter]


@dataclass(frozen=True)
class Policy:
    """The policy in force, and its parameters' values."""

    name: str
    parameters: dict[str, str]


@dataclass(frozen=True)
class Share:
    """What a policy gives one job."""

    job: str
    slots: int
    priority: int
    window: int


@dataclass(frozen=True)
class PolicyChange:
    """The result of setting a policy."""

    policy: Policy
    shares: list[Share]
    """What each running job gets under the policy."""


@dataclass(frozen=True)
class JobChange:
    """The result of changing, evicting or restoring a job."""

    settings: Settings
    evicted: bool
    shares: list[Share]
    """What each running job gets after the change."""


@dataclass(frozen=True)
class TeamChange:
    """The result of changing a team."""

    settings: TeamSettings
    shares: list[Share]
    """What each running job gets after the change."""


@dataclass(frozen=True)
class Event:
    """An entry in the log of changes, refusals and failures."""

    number: int
    time: float
    """Seconds since 1970."""
    subject: str
    job: str
    text: str
    failure: bool
    team: str = ""
    actor: str = ""


@dataclass(frozen=True)
class Update:
    """A status, and the events since the last one."""

    time: float
    status: Status
    events: list[Event]


@dataclass(frozen=True)
class Hints:
    """What a job tells the policy. Zero means unknown."""

    remaining_time: float
    layers: int
    comm_ratio: float


@dataclass(frozen=True)
class Rank:
    """One rank of one of a job's groups."""

    group: str
    rank: int
    host: str
    retransmits: int
    waited_for_seconds: float
    left: bool


@dataclass(frozen=True)
class SwitchShare:
    """One switch of one of a job's groups."""

    group: str
    name: str
    host: str
    share: float
    bytes_per_second: float
    slow: bool
    silent: bool


@dataclass(frozen=True)
class JobDetail:
    """A job with its ranks, its switches, its rivals and its events."""

    job: JobStatus
    running: bool
    hints: Hints
    ranks: list[Rank]
    preempted_by: dict[str, int]
    events: list[Event]
    switches: list[SwitchShare]


def from_message(kind: Callable[..., _T], message: Any) -> _T:
    """A record whose fields are the message's of the same names."""
    values: dict[str, Any] = {}
    for name, shape, item in _layout(kind):
        value = getattr(message, name)
        if shape is UnionType:
            value = value if message.HasField(name) else None
        elif shape is dict:
            value = dict(sorted(value.items()))
        elif shape is list:
            value = [from_message(item, v) for v in value] if item else list(value)
        elif item:
            value = from_message(item, value)
        values[name] = value
    return kind(**values)


@cache
def _layout(kind: Any) -> list[tuple[str, Any, Any]]:
    """Each field's name, its container if any, and the record that it holds if any."""
    layout = []
    for each in fields(kind):
        item = next(iter(get_args(each.type)), each.type)
        layout.append((each.name, get_origin(each.type), item if is_dataclass(item) else None))
    return layout
