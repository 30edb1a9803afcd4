"""The models whose gradients travel in quarter precision, and a warning if there should be one."""

import atexit
import functools
import logging
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch import nn

from netsum import settings

if TYPE_CHECKING:
    from netsum.torch.compression.feedback import Feedback

_states: "WeakKeyDictionary[nn.Module, Feedback]" = WeakKeyDictionary()
_unmet: list[None] = []
"""Not empty while the environment asks for quarter precision, and no model has it."""


def add(module: nn.Module, feedback: "Feedback") -> None:
    _read_environment()
    _unmet.clear()
    _states[module] = feedback


def states_within(model: nn.Module) -> "list[Feedback]":
    return [_states[module] for module in model.modules() if module in _states]


def note_reduction() -> None:
    """Warns once if NETSUM_PRECISION has no effect: in a backward pass, or else at the exit."""
    _read_environment()
    if _unmet and torch._C._current_graph_task_id() >= 0:
        _warn()


@functools.cache
def _read_environment() -> None:
    if settings.precision(None) == "quarter":
        _unmet.append(None)
        atexit.register(_warn)


def _warn() -> None:
    if _unmet:
        _unmet.clear()
        logging.getLogger("netsum").warning(
            "netsum: NETSUM_PRECISION=quarter cannot tell gradients from metrics, so every sum "
            "is in single precision: call netsum.torch.quarter(model) after DDP or fully_shard"
        )
