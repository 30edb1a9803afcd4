"""What a policy sees, and what it returns. docs/policies.md is the guide."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from netsum_controller.policies.baselines import Baseline

PAGE = 32
"""Seqs in a page, and the most slots that one points at."""
MIN_PRIORITY = 2
MAX_PRIORITY = 255
NEUTRAL_PRIORITY = 128
"""From here up, an operator's priority favours a job: no hint of a team's job can reach it."""
MAX_RATIO = 64.0
"""The most that a rank measures as its comm_ratio, and so the most that a job may claim."""


@dataclass(frozen=True)
class Range:
    """Consecutive slots, and how a job's chunks compete for them. Ranges may overlap."""

    first_slot: int
    slots: int
    priority: int = MIN_PRIORITY
    layer_cap: int = 0
    """The most that a packet's layer term may add to the priority."""
    hold: bool = False
    """A resident that turns these chunks away keeps its priority, instead of losing a step."""
    borrowed: bool = False
    """They are another job's, so the status counts them apart."""
    tier: int | None = None
    """Set by the controller on another team's slots: the priority by which groups choose them."""


@dataclass(frozen=True)
class Share:
    """What one job may use. Each of its groups takes what its window needs, by priority."""

    ranges: tuple[Range, ...] = ()
    window: int | None = None
    """A limit on each group's window."""
    baseline: Baseline | None = None
    hashed: bool = False
    """Pages fall on its slots at random, as in ATP and DSA, and are not kept apart from others."""
    span: int | None = None
    """A limit on the slots that each group takes, which leaves its window as it is."""

    @property
    def reminder(self) -> float:
        return self.baseline.reminder if self.baseline else 0.0

    @property
    def slots(self) -> int:
        return sum(part.slots for part in self.ranges)

    @property
    def borrowed(self) -> int:
        return sum(part.slots for part in self.ranges if part.borrowed)

    @property
    def priority(self) -> int:
        """The highest of its ranges', or 0 with none."""
        return max((part.priority for part in self.ranges), default=0)


@dataclass(frozen=True)
class Hints:
    """What a job says of itself. Zero means unknown."""

    remaining_time: float = 0.0
    layers: int = 0
    comm_ratio: float = 0.0


@dataclass(frozen=True)
class Settings:
    """What an operator says of a job. Each policy documents which of these it follows."""

    weight: float = 1.0
    priority: int | None = None
    min_slots: int = 0
    max_slots: int | None = None


@dataclass(frozen=True)
class Usage:
    """A job's totals. The first three are the switch's counts, the rest its ranks' reports."""

    switch_chunks: int = 0
    reducer_chunks: int = 0
    preempted: int = 0
    retransmits: int = 0
    busy_seconds: float = 0.0
    """Time with a collective in progress."""


@dataclass(frozen=True)
class JobView:
    """One running job, as a policy sees it."""

    name: str
    world_size: int
    age: float
    """Seconds since it started."""
    demand: int
    """Its groups' windows, added up: the most slots it can fill."""
    hints: Hints
    settings: Settings
    usage: Usage
    share: Share
    """What the policy last gave it, before the controller applied any limit."""
    hosts: frozenset[str] = frozenset()
    """Its ranks' addresses. Jobs with one in common share that host's link."""
    path: int = 0
    """The chunks in flight that keep its links busy, as its ranks measure it. Zero until then."""


@dataclass(frozen=True)
class View:
    """Everything that a policy decides from."""

    slots: int
    """Those of the jobs' team, numbered from 0. With no teams, all that a switch has."""
    jobs: tuple[JobView, ...]
    """In the order they started. Evicted jobs are left out."""
    path: int = 0
    """The chunks in flight that keep a link busy, if the fabric file says. Otherwise zero."""
    team: str = ""
    """The team that all these jobs belong to. Empty for the operator's own."""


Allocation = Mapping[str, Share]
"""By job name. A job that is left out gets no slots."""


class Policy(BaseModel):
    """A pure function of the view. Its fields are its parameters, and its docstring its help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str] = "custom"
    independent: ClassVar[bool] = False
    """A join without min_slots asks about that job alone, and the next tick about them all."""

    @abstractmethod
    def allocate(self, view: View) -> Allocation:
        """Each job's share.

        Called for each team, on each join, leave and tick. If it raises, the last allocation stays.
        """

    def runs_baseline(self) -> Baseline | None:
        """What its parameters ask for, so that a build with no baselines can refuse it at once."""
        return None

    def borrows(self) -> bool:
        """Whether a team's slots may include those of idle teams, who take them back at will."""
        return not self.runs_baseline()

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
