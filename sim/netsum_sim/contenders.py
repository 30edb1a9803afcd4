"""The contenders of a comparison: each a policy, with the way its jobs' hosts behave."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from netsum_controller import InvalidError, policies
from netsum_controller.policies.loading import anchored
from netsum_controller.state import State
from netsum_protocol.units import match_name
from netsum_protocol.yaml_files import FileModel
from netsum_sim.errors import ScenarioError

DEFAULT = "netsum"
CEILING = "unlimited"
COMPARED = ("static", "fcfs", "dsa", "always", "half", "none", DEFAULT)


class Contender(FileModel):
    """A controller's policy, and the hosts' settings that go with it."""

    policy: str | None = None
    """A policy's name, or FILE.py:Class. None is the controller's default."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    servers: int = Field(default=0, ge=0, le=8)
    """Dedicated reducers for each job, on hosts of their own."""
    slots: bool = True
    """If false, the switch only forwards."""
    unlimited: bool = False
    """The switch has a slot for every open chunk, as far as its build goes."""
    openings: bool | None = None
    """Replaces the scenario's."""
    window: float | None = Field(default=None, gt=0, le=1e6)
    """A fixed window, in round trips at the link's rate. By default the engine finds its own."""
    reminder: float | None = Field(default=None, gt=0, le=1e6)
    """The policy's reminder, in round trips."""
    tune: bool = False
    """Takes the window, and the reminder if it has one, that a search has found best."""

    def located(self, folder: Path) -> "Contender":
        """With its policy's file taken from the folder, if it is there."""
        policy = anchored(self.policy or "", folder)
        there = os.path.exists(policy.rpartition(":")[0])
        return self.model_copy(update={"policy": policy}) if there else self

    def kind(self) -> type[policies.Policy]:
        """Its policy's class. Raises ScenarioError."""
        name, choices = self.policy or State().policy, policies.available()
        try:
            return policies.load(name) if ":" in name else policies.choose(name, choices)
        except InvalidError as error:
            others = "" if ":" in name else f"; or {', '.join(BUILT_IN)}"
            raise ScenarioError(f"{error}{others}") from None

    def create(self, round_trip: float) -> policies.Policy:
        """Raises ScenarioError."""
        kind = self.kind()
        timer = {"reminder": self.reminder * round_trip} if self.reminder else {}
        try:
            return policies.create(kind.name, self.parameters | timer, {kind.name: kind})
        except InvalidError as error:
            raise ScenarioError(str(error)) from None


def _baseline(policy: str, servers: int = 1, **parameters: object) -> Contender:
    untracked = parameters.get("atp") or not parameters.get("tracker", True)
    plain = {"least_window": 0, "idle": 0} if policy == "preempt" else {}
    return Contender(
        policy=policy,
        parameters={"hashed": True, **plain, **parameters},
        servers=servers,
        reminder=2 if untracked else None,
        tune=True,
    )


BUILT_IN: Mapping[str, Contender] = {
    "static": Contender(policy="static", tune=True),
    "fcfs": _baseline("fcfs", atp=True),
    "dsa": _baseline("preempt", tracker=False, contest="halving"),
    "always": _baseline("preempt", tracker=False, contest="always"),
    "half": _baseline("preempt", tracker=False, contest="half"),
    "none": Contender(policy="fcfs", slots=False, tune=True),
    DEFAULT: Contender(openings=True),
    CEILING: Contender(openings=True, unlimited=True),
    # The ablation: DSA, less or more one thing.
    "dsa-no-preemption": _baseline("fcfs", tracker=False),
    "dsa-tracker": _baseline("preempt", contest="halving"),
    "dsa-shared": _baseline("preempt", servers=0, tracker=False, contest="halving"),
    "dsa-tracker-shared": _baseline("preempt", servers=0, contest="halving"),
    "dsa-windows": _baseline(
        "preempt", tracker=False, contest="halving", least_window=1
    ).model_copy(update={"tune": False}),
    "netsum-no-windows": Contender(parameters={"least_window": 0, "idle": 0}, openings=True),
    "netsum-no-openings": Contender(openings=False),
}


def kin(name: str) -> tuple[str, ...]:
    """Whose settings may stand in for its own, best first."""
    return (name, "dsa") if name in ("always", "half") or name.startswith("dsa-") else (name,)


def find(name: str, own: Mapping[str, Contender]) -> Contender:
    """A scenario's own, a built-in one, or else the policy of that name as it is shipped."""
    name = match_name(name, (*own, *BUILT_IN))
    return own.get(name) or BUILT_IN.get(name) or Contender(policy=name, openings=True)
