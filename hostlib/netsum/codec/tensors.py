"""Arrays of any layout and byte order, as the C code sees them: one row of bytes in C order."""

import functools
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from netsum.codec.dtypes import Array, DType
from netsum.codec.runs import address
from netsum.native import ffi

_GAP = -1


def is_plain(dtype: DType) -> bool:
    """Whether items are sent as they lie. A view of some fields has others in its gaps."""
    return dtype.isnative and not dtype.names


def describe_array(tensor: Any, array: Array) -> object:
    """Points an ns_tensor at one array. Returns what must live as long as it is used."""
    if not (array.flags.c_contiguous and is_plain(array.dtype)):
        return describe_arrays(tensor, [array], spans([0], [array.nbytes]), plain=False)
    tensor.data = data = address(array)
    return data


def describe_arrays(tensor: Any, arrays: Sequence[Array], places: Any, plain: bool) -> object:
    """The same for several, at these spans. plain says that all their types are."""
    strides = None
    if not (starts := _starts(arrays) if plain else None):
        starts = [ffi.cast("char *", array.ctypes.data) for array in arrays]
        strides = list(map(_strides, arrays))
    pointers = ffi.new("char *[]", starts)
    layouts = ffi.new("ns_strides *[]", [each for each, _ in strides]) if strides else ffi.NULL
    tensor.count, tensor.arrays = len(arrays), pointers
    tensor.spans, tensor.strides = places, layouts
    return arrays, starts, pointers, places, strides, layouts


def spans(starts: Sequence[int], sizes: Sequence[int]) -> Any:
    """The places of arrays in a row, in bytes."""
    return ffi.new("ns_extent[]", [(at, at + size) for at, size in zip(starts, sizes, strict=True)])


def _starts(arrays: Sequence[Array]) -> list[Any] | None:
    """Each array's address, if all are contiguous."""
    try:
        return list(map(ffi.from_buffer, repeat(_BYTES), arrays))
    except (TypeError, ValueError):
        return None


_BYTES = ffi.typeof("char[]")


def _strides(array: Array) -> tuple[Any, Any]:
    """The array's ns_strides, or NULL if it needs none, and the order that it points to."""
    order = ffi.NULL if is_plain(array.dtype) else _order(array.dtype)
    if not array.nbytes or (array.flags.c_contiguous and not order):
        return ffi.NULL, None
    axes = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1]
    item = array.itemsize
    while axes and axes[-1][1] == item and not order:
        item *= axes.pop()[0]
    shape, steps = [length for length, _ in axes], [step for _, step in axes]
    return ffi.new("ns_strides *", (item, order, len(axes), shape, steps)), order


@functools.lru_cache(64)
def _order(dtype: DType) -> Any:
    return ffi.new("int32_t[]", _native_order(dtype))


def _native_order(dtype: DType) -> list[int]:
    """Where in an item each byte of its native form lies."""
    parts: list[tuple[DType, int]]
    if dtype.fields:
        parts = [(field[0], field[1]) for field in dtype.fields.values()]
    elif dtype.subdtype:
        parts = [(dtype.base, at) for at in range(0, dtype.itemsize, dtype.base.itemsize or 1)]
    else:
        swapped = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        unit = 1 if dtype.isnative else swapped
        return [at + unit - 1 - 2 * (at % unit) for at in range(dtype.itemsize)]
    order = [_GAP] * dtype.itemsize
    for part, offset in parts:
        for at, byte in enumerate(_native_order(part)):
            if byte != _GAP:
                order[offset + at] = offset + byte
    return order
