"""The modes in which a policy imitates ATP or DSA, for comparison. None is on by default.

slots/baselines.py puts them into the switch. SwitchML needs no mode: it is the static policy.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from netsum_protocol.wire import Contest


@dataclass(frozen=True)
class Baseline:
    """Another system's way to use the slots, for comparison. Not every build has them."""

    untracked: bool = False
    """No arrival tracker: a chunk that is split between a slot and its reducer needs a reminder."""
    through_reducer: bool = False
    """A full sum goes to the reducer, and its slot is held until the result passes."""
    contest: Contest = Contest.PRIORITY
    reminder: float = 0.0
    """Seconds after which a reducer flushes an incomplete chunk's slot. Zero means never."""


DEFAULT_REMINDER = 0.005

# The parameters that the policies with one pool have in common.
Tracker = Annotated[
    bool, Field(description="A split chunk finishes at once, not after a reminder.")
]
Hashed = Annotated[
    bool, Field(description="Chunks fall on slots at random, instead of being kept apart.")
]
Reminder = Annotated[
    float,
    Field(
        gt=0,
        le=60,
        description="Without the tracker: seconds until a reducer flushes a split chunk's slot.",
    ),
]


def for_fcfs(*, atp: bool, tracker: bool, reminder: float) -> Baseline | None:
    """The mode that the fcfs policy's parameters ask for, if any."""
    if tracker and not atp:
        return None
    return Baseline(untracked=True, through_reducer=atp, reminder=reminder)


def for_preempt(*, contest: str, tracker: bool, reminder: float) -> Baseline | None:
    """The mode that the preempt policy's parameters ask for, if any."""
    baseline = Baseline(
        untracked=not tracker,
        contest=Contest[contest.upper()],
        reminder=0.0 if tracker else reminder,
    )
    return None if baseline == Baseline() else baseline
