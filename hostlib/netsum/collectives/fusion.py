"""Packs a list of tensors into batches, so that each is summed just as it would be alone.

A layout is worked out once for a list's shapes and types. After that a tensor costs two copies
and no Python bytecode.
"""

import functools
import hashlib
import math
from array import array
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter, setitem

import numpy as np

from netsum.codec import dtypes
from netsum.codec.exact import is_exact
from netsum.codec.flat import as_reals
from netsum.codec.runs import Array
from netsum.codec.segments import BLOCK
from netsum.collectives.block_sum import SHORT_BYTES, block_seed
from netsum.collectives.opening import INLINE_BYTES
from netsum_protocol.units import name_ranks

_BATCH_BYTES = 4 << 20
_MEMBER_BYTES = 1 << 20
"""A larger tensor gains nothing from a batch, and is summed where it lies."""
_LAYOUTS_KEPT = 16


def _copy(targets: Iterable[Array], sources: Iterable[Array]) -> None:
    deque(map(setitem, targets, repeat(...), sources), maxlen=0)  # type: ignore[arg-type]


@dataclass
class Batch:
    """Tensors of one type, side by side in the staging buffer."""

    buffer: Array
    small: bool
    """Whether they are floats that are summed in rank order, with no block scale."""
    short: bool
    """Whether they are floats of up to SHORT_BYTES each."""
    used: int = 0
    padded: bool = False
    indices: list[int] = field(default_factory=list)
    views: list[Array] = field(default_factory=list)
    seeds: "array[int]" = field(default_factory=lambda: array("I"))
    """The seed of each block, for BlockSum."""

    def pack(self, tensors: Sequence[Array]) -> Array:
        values = self.buffer[: self.used]
        if self.padded:
            values.view(np.uint8).fill(0)
        _copy(self.views, map(tensors.__getitem__, self.indices))
        return values

    def unpack(self, tensors: Sequence[Array]) -> None:
        _copy(map(tensors.__getitem__, self.indices), self.views)


@dataclass
class Layout:
    """The division of a list of tensors into batches, and into tensors that travel alone."""

    members: Array
    """A row for each tensor: its type's number and its length. Ranks must agree on these."""
    digest: int
    parts: list[Batch | int]
    """A number is the index of a tensor that travels alone."""
    sums: list[int]
    """How many block sums come before each tensor, and last of all how many there are."""


class Fusion:
    """A staging buffer, and a cache of the layouts of lists in it.

    Only one batch may be packed at a time, since they all share that buffer.
    """

    def __init__(self, world_size: int) -> None:
        lay_out = functools.partial(_lay_out, np.empty(_BATCH_BYTES, np.uint8), world_size)
        self._layout = functools.lru_cache(_LAYOUTS_KEPT)(lay_out)

    def layout(self, tensors: Sequence[Array], op: str) -> Layout:
        """Returns the list's layout. Raises TypeError or ValueError if it cannot be reduced."""
        if not all(map(attrgetter("flags.writeable"), tensors)):
            index = [tensor.flags.writeable for tensor in tensors].index(False)
            raise ValueError(f"tensor {index} of the list is read-only: pass a copy")
        if len(set(map(id, tensors))) < len(tensors):
            raise ValueError("the list holds the same tensor twice")
        shapes, types = map(attrgetter("shape"), tensors), map(attrgetter("dtype"), tensors)
        return self._layout(tuple(shapes), tuple(types), op)


def _lay_out(
    staging: Array,
    world_size: int,
    shapes: tuple[tuple[int, ...], ...],
    types: tuple[dtypes.DType, ...],
    op: str,
) -> Layout:
    dtypes.check_reducible(np.dtype(np.float32), op)  # an empty list has an op too
    members, parts, sums = [], list[Batch | int](), [0]
    filling: dict[tuple[dtypes.DType, bool, bool], Batch] = {}
    for index, (shape, given) in enumerate(zip(shapes, types, strict=True)):
        dtypes.check_reducible(given, op)
        size = math.prod(shape)
        members.append((dtypes.number(given), size))
        dtype, real = _native_and_real(given)
        rounded, length = not is_exact(real, op), size * dtype.itemsize // real.itemsize
        small = rounded and size * dtype.itemsize <= INLINE_BYTES
        short = rounded and size * dtype.itemsize <= SHORT_BYTES
        scaled = rounded and not small
        sums.append(sums[index] + scaled)
        if size * given.itemsize > _MEMBER_BYTES:
            parts.append(index)
        elif size:
            padding = -length % BLOCK if scaled else 0
            batch = filling.get((real, small, short))
            if batch is None or batch.used + length + padding > batch.buffer.size:
                # Every rank's copy of a small batch is gathered.
                buffer = staging.view(real)
                buffer = buffer[: buffer.size // world_size] if small else buffer
                batch = filling[real, small, short] = Batch(buffer, small, short)
                parts.append(batch)
            place = batch.buffer[batch.used : batch.used + length]
            batch.indices.append(index)
            batch.views.append(place.view(dtype).reshape(shape))
            batch.used += length + padding
            batch.padded |= padding > 0
            blocks = range((length + padding) // BLOCK if scaled else 0)
            batch.seeds.extend(block_seed(sums[index], block=block) for block in blocks)
    rows = np.array(members, np.uint64).reshape(-1, 2)
    digest = hashlib.blake2b(rows.tobytes(), digest_size=8).digest()
    return Layout(rows, int.from_bytes(digest, "little"), parts, sums)


@functools.cache
def _native_and_real(dtype: dtypes.DType) -> tuple[dtypes.DType, dtypes.DType]:
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    return native, as_reals(np.empty(1, native)).dtype


def difference(members: Array, first: int) -> str:
    """Names the first tensor that differs, if any. members has each rank's rows from first on."""
    for index in np.flatnonzero((members != members[0]).any(axis=(0, 2)))[:1]:
        holders: dict[tuple[int, int], list[int]] = {}
        for rank, (dtype, size) in enumerate(members[:, index].tolist()):
            holders.setdefault((dtype, size), []).append(rank)
        kinds = (
            f"{size} elements of {dtypes.name(dtype)} on {name_ranks(ranks)}"
            for (dtype, size), ranks in holders.items()
        )
        return f"the ranks' lists differ: tensor {first + index} is {'; '.join(kinds)}"
    return ""
