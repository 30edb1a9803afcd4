"""How each kind of tensor travels. docs/numbers.md gives the formats and their bounds."""

import functools
from typing import Any, NamedTuple

from netsum.codec.dtypes import SHORT_BYTES, DType, float_type
from netsum.native import ffi, lib

BLOCK: int = lib.NS_BLOCK
INLINE_BYTES: int = lib.NS_INLINE_BYTES
"""A tensor up to this size travels in the opening. Floats are then summed in rank order."""
ROW_BYTES: int = lib.NS_ROW_BYTES
"""One rank's part of the shortest opening."""
REFINED = True
"""Whether coarse sums are refined. benchmarks.refinement finds the cost by doing without."""

_FORMATS = {"half": lib.NS_HALF, "single": lib.NS_SINGLE, "high": lib.NS_DOUBLE}
_KINDS = {"b": lib.NS_BOOL, "i": lib.NS_SIGNED, "u": lib.NS_UNSIGNED}
_PARTS = {8: lib.NS_FLOAT32, 16: lib.NS_FLOAT64}
"""Of a complex number, by its size."""
_SUM_STRIDE, _RANK_STRIDE = 0x9E3779B9, 0x6A09E667
"""Large odd numbers, which keep the seeds of different sums and ranks apart."""


class Way(NamedTuple):
    """How a tensor travels. Those of a list that are alike in this travel together."""

    method: int
    itemsize: int = 1
    kind: int = lib.NS_UNSIGNED
    dtype: int = 0
    short: bool = False


COPY = Way(lib.NS_COPY)


@functools.lru_cache(1024)
def way_of(dtype: DType, size: int, op: str, world_size: int, narrow: bool = False) -> Way:
    """The way of a reduction of so many elements. Complex ones travel as pairs of floats."""
    if world_size == 1:
        return COPY
    element: tuple[int, int, int]
    if dtype.kind == "c":
        element = dtype.itemsize // 2, lib.NS_FLOAT, _PARTS[dtype.itemsize]
    elif (number := float_type(dtype)) is not None:
        element = dtype.itemsize, lib.NS_FLOAT, number
    else:
        element = dtype.itemsize, _KINDS[dtype.kind], 0
    if op in ("max", "min"):
        return Way(lib.NS_KEYS, *element)
    if dtype.kind in _KINDS:
        return Way(lib.NS_LIMBS, *element)
    if narrow:
        return Way(lib.NS_BLOCKS, *element)
    if size * dtype.itemsize <= INLINE_BYTES:
        return Way(lib.NS_RANK_ORDER, *element)
    return Way(lib.NS_BLOCKS, *element, short=size * dtype.itemsize <= SHORT_BYTES)


def way_with_remainders(dtype: DType, size: int, world_size: int, quarter: bool) -> Way:
    """The way of a sum that has feedback, or may travel at quarter precision."""
    way = way_of(dtype, size, "sum", max(world_size, 2))  # One rank too must add, not copy.
    if world_size == 1:
        return way._replace(method=lib.NS_RANK_ORDER)
    return way._replace(method=lib.NS_QUARTER) if quarter else way


def block_seed(sums: int, rank: int = 0) -> int:
    """Returns the seed of the rounding noise at half precision, for a tensor's first block.

    It is linear in each argument, so a list's seeds are worked out only once.
    """
    return (sums * _SUM_STRIDE + rank * _RANK_STRIDE) & 0xFFFFFFFF


def new_plan(
    world_size: int,
    precision: str,
    loss_bound: float,
    *,
    descriptor: bytes,
    way: Way,
    size: int,
    op: str,
    roots: range,
    narrow: bool,
) -> Any:
    """Returns the ns_plan for an input of size bytes."""
    bounded = complete = _FORMATS[precision]
    if way.dtype == lib.NS_FLOAT64 and not narrow:
        bounded = complete = lib.NS_DOUBLE
    elif way.short and precision == "single":
        complete = lib.NS_DOUBLE
    fields = {
        "descriptor": descriptor,
        "method": way.method,
        "type": (way.itemsize, way.kind, way.dtype),
        "length": size // way.itemsize,
        "root": roots.start,
        "roots": len(roots),
        "divisor": world_size if op == "avg" else 1,
        "least": op == "min",
        "format": complete,
        "bounded_format": bounded,
        "unrefined": not REFINED,
        "loss_bound": loss_bound,
    }
    return ffi.new("ns_plan *", fields)
