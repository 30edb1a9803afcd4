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
from netsum_controller.policies.preempt import Preempt
from netsum_controller.policies.static import Static

__all__ = [
    "BUILT_IN",
    "Allocation",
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
    "create",
]

BUILT_IN: Mapping[str, type[Policy]] = {policy.name: policy for policy in (Preempt, Static)}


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
        raise InvalidError(f"policy {name}: {key}={problem['input']}: {problem['msg']}") from None
