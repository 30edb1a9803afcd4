"""The element types that reductions take, and how the opening names a type."""

import functools
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

FLOATS = ("float16", "bfloat16", "float32", "float64")
NARROW_FLOATS = FLOATS[:3]
"""Those that quarter precision takes."""
SHORT_BYTES = 16 << 10
"""A tensor up to this size takes two words an element, and is as accurate as float32 addition."""
_EXACT = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_COMPLEX = ("complex64", "complex128")
_NUMBERED = (*_EXACT, *FLOATS, *_COMPLEX)
_OTHER = 0x8000


@functools.cache
def float_type(dtype: DType) -> int | None:
    """The codec's number for a float type, and None for any other type."""
    from netsum.native import lib  # It is slow to load, and a group on one host does without.

    return getattr(lib, f"NS_{dtype.name.upper()}") if dtype.name in FLOATS else None


@functools.cache
def number(dtype: DType) -> int:
    """16 bits that tell types apart, whatever their byte order."""
    if dtype.hasobject:
        raise TypeError("an array of Python objects cannot be sent")
    if dtype.name in _NUMBERED:
        return _NUMBERED.index(dtype.name) + 1
    return _OTHER | zlib.crc32(str(dtype.newbyteorder("=")).encode()) & 0x7FFF


def name(numbered: int) -> str:
    """Returns the name of the type that has this number."""
    return _NUMBERED[numbered - 1] if 0 < numbered <= len(_NUMBERED) else f"dtype {numbered:#x}"


@functools.cache
def check_reducible(dtype: DType, op: str) -> None:
    """Raises ValueError for an unknown op, and TypeError for a type that the op cannot take."""
    if op not in ("sum", "avg", "max", "min"):
        raise ValueError(f'op is "sum", "avg", "max" or "min", not {op!r}')
    if dtype.name not in _NUMBERED:
        raise TypeError(f"{dtype} cannot be reduced; these can: {', '.join(_NUMBERED)}")
    if op == "avg" and dtype.name == "bool":
        raise TypeError('bool has no average: use op="sum" for OR, or a numeric type')
    if op in ("max", "min") and dtype.name in _COMPLEX:
        raise TypeError(f"{dtype} has no order, so it has no {op}")
