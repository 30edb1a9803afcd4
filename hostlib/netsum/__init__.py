"""Shared in-network aggregation for distributed training."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from netsum.errors import (
    AdmissionError,
    ControllerError,
    CorruptionError,
    DeadlineError,
    Error,
    MismatchError,
    PathError,
    PeerLostError,
)

if TYPE_CHECKING:
    from netsum.control.client import Client
    from netsum.group import Group
    from netsum.joining import join
    from netsum.session.backend import Stats
    from netsum.session.work import Work

__all__ = [
    "AdmissionError",
    "Client",
    "ControllerError",
    "CorruptionError",
    "DeadlineError",
    "Error",
    "Group",
    "MismatchError",
    "PathError",
    "PeerLostError",
    "Stats",
    "Work",
    "join",
]

# Loaded on first use, so that an operator's command does not wait for NumPy and the engine.
_MODULES = {
    "Client": "control.client",
    "Group": "group",
    "Stats": "session.backend",
    "Work": "session.work",
    "join": "joining",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
