"""The policies that decide which job may use which slots."""

from collections.abc import Mapping

from pydantic import ValidationError

from netsum_controller.errors import InvalidError
from netsum_controller.policies.base import (
    Allocation,
    Hints,
    JobView,
    Policy,
    Range,
    Settings,
    Share,
    Usage,
    View,
)
from netsum_controller.policies.fair import Fair
from netsum_controller.policies.fcfs import Fcfs
from netsum_controller.policies.loading import installed, load
from netsum_controller.policies.preempt import Preempt
from netsum_controller.policies.static import Static

__all__ = [
    "BUILT_IN",
    "Allocation",
    "Fair",
    "Fcfs",
    "Hints",
    "JobView",
    "Policy",
    "Preempt",
    "Range",
    "Settings",
    "Share",
    "Static",
    "Usage",
    "View",
    "available",
    "create",
    "load",
]

BUILT_IN: Mapping[str, type[Policy]] = {
    policy.name: policy for policy in (Preempt, Static, Fcfs, Fair)
}


def available() -> dict[str, type[Policy]]:
    """The built-in policies, and those that installed packages offer under other names."""
    return {**BUILT_IN, **{p.name: p for p in installed() if p.name not in BUILT_IN}}


def create(
    name: str,
    parameters: Mapping[str, object] | None = None,
    choices: Mapping[str, type[Policy]] = BUILT_IN,
) -> Policy:
    """The named policy. Parameters may be given as text."""
    if name not in choices:
        raise InvalidError(f"no policy is named {name!r}; choose from {', '.join(sorted(choices))}")
    try:
        return choices[name].model_validate(dict(parameters or {}))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = ", ".join(choices[name].model_fields) or "none"
            raise InvalidError(f"policy {name} has no parameter {key!r}; it has {known}") from None
        if problem["type"] == "missing":
            raise InvalidError(f"policy {name} needs a value for {key}") from None
        raise InvalidError(f"policy {name}: {key}={problem['input']}: {problem['msg']}") from None
