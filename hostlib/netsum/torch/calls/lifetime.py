"""Keeps a work's Python half for as long as C++ holds the other, as PyTorch does from 2.7.

DDP's broadcasts and the functional collectives hold their works in C++. One that had lost its
Python half would have lost its methods, and a wait for it would never return.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import TypeVar

import torch.distributed as dist

from netsum.torch import versions

Kind = TypeVar("Kind", bound=type[dist.Work])
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_orphans: dict[int, dist.Work] = {}


def _held_by_cpp(work: dist.Work) -> bool:
    """No method tells, so this reads the count of references. The Python half holds one.

    pybind11 puts the C++ object's address after Python's header, and there the count follows the
    pointer to the virtual methods. The releases that need this no longer change.
    """
    address = ctypes.c_void_p.from_address(id(work) + object.__basicsize__).value
    return address is not None and ctypes.c_uint32.from_address(address + _POINTER_BYTES).value > 1


def _outlive(work: dist.Work, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    """Runs when Python lets go of a work, and frees the earlier ones that C++ has let go of."""
    if exiting():  # This module's names may be gone.
        return
    for key, orphan in _orphans.copy().items():
        if not _held_by_cpp(orphan):
            _orphans.pop(key, None)
    if _held_by_cpp(work):
        _orphans[id(work)] = work


def kept_for_cpp(kind: Kind) -> Kind:
    """Decorates a class of works."""
    if versions.is_before("2.7"):
        kind.__del__ = _outlive  # type: ignore[attr-defined]
    return kind
