"""The policies that decide which job may use which slots."""

from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress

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
from netsum_controller.policies.baselines import Baseline
from netsum_controller.policies.fair import Fair
from netsum_controller.policies.fcfs import Fcfs
from netsum_controller.policies.loading import installed, load
from netsum_controller.policies.preempt import Preempt
from netsum_controller.policies.static import Static
from netsum_protocol.units import match_name
from netsum_protocol.wire import Contest

__all__ = [
    "BUILT_IN",
    "Allocation",
    "Baseline",
    "Contest",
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
    "choose",
    "create",
    "load",
]

BUILT_IN: Mapping[str, type[Policy]] = {
    policy.name: policy for policy in (Preempt, Static, Fcfs, Fair)
}


def available() -> dict[str, type[Policy]]:
    """The built-in policies, and those that installed packages offer under other names."""
    return {**BUILT_IN, **{p.name: p for p in installed() if p.name not in BUILT_IN}}


def choose(name: str, choices: Mapping[str, type[Policy]]) -> type[Policy]:
    name = match_name(name, choices)
    if name not in choices and name.endswith(".py"):
        raise InvalidError(f"a policy in a file is given with its class, as {name}:Class")
    if name not in choices:
        raise InvalidError(f"no policy is named {name!r}; choose from {', '.join(sorted(choices))}")
    return choices[name]


def create(
    name: str,
    parameters: Mapping[str, object] | None = None,
    choices: Mapping[str, type[Policy]] = BUILT_IN,
) -> Policy:
    """The named policy. Parameters may be given as text."""
    name, kind = match_name(name, choices), choose(name, choices)
    try:
        return _validated(kind, dict(parameters or {}))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = ", ".join(kind.model_fields) or "none"
            raise InvalidError(f"policy {name} has no parameter {key!r}; it has {known}") from None
        if problem["type"] == "missing":
            raise InvalidError(f"policy {name} needs a value for {key}") from None
        where = f"{key}={problem['input']}: " if key else ""
        raise InvalidError(f"policy {name}: {where}{problem['msg']}") from None
    except (Exception, SystemExit) as error:
        raise InvalidError(f"policy {name} failed on these parameters: {error!r}") from error


def _validated(kind: type[Policy], given: dict[str, object]) -> Policy:
    """A text that its field refuses is read as a Python literal, such as None or [1, 2]."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        for key in {str(part) for problem in error.errors() for part in problem["loc"][:1]}:
            text = given.get(key)
            if isinstance(text, str) and (text == "None" or text.startswith(("[", "(", "{"))):
                with suppress(ValueError, SyntaxError):
                    given[key] = literal_eval(text)
    return kind.model_validate(given)
