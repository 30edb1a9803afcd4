"""Lays a list of tensors out in batches, so that each is summed just as it would be alone.

A layout is worked out once for a list's shapes and types. After that a tensor costs no Python
bytecode.
"""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from netsum.codec import dtypes
from netsum.codec.dtypes import Array
from netsum.codec.tensors import is_plain, spans
from netsum.collectives.plans import BLOCK, Way, block_seed, way_of
from netsum.native import ffi, lib
from netsum_protocol.units import name_ranks

_LAYOUTS_KEPT = 16


@dataclass(frozen=True)
class Batch:
    """Tensors that travel in one way, side by side. No block holds two of them."""

    way: Way
    indices: list[int]
    spans: Any
    size: int
    """In bytes."""
    plain: bool
    seeds: Any
    """Each tensor's, as if its list were rank 0's first call."""


@dataclass(frozen=True)
class Layout:
    """The division of a list of tensors into batches."""

    members: Array
    """A row for each tensor: its type's number and its length. Ranks must agree on these."""
    digest: int
    batches: list[Batch]
    sums: int
    """How many of the tensors are summed in blocks."""


class Fusion:
    """A cache of the layouts of lists."""

    def __init__(self, world_size: int) -> None:
        self._layout = functools.lru_cache(_LAYOUTS_KEPT)(functools.partial(_lay_out, world_size))

    def layout(self, tensors: Sequence[Array], op: str) -> Layout:
        """Returns the list's layout. Raises TypeError or ValueError if it cannot be reduced."""
        if not all(map(attrgetter("flags.writeable"), tensors)):
            index = [tensor.flags.writeable for tensor in tensors].index(False)
            raise ValueError(f"tensor {index} of the list is read-only: pass a copy")
        if len(set(map(id, tensors))) < len(tensors):
            raise ValueError("the list holds the same tensor twice")
        sizes, types = map(attrgetter("size"), tensors), map(attrgetter("dtype"), tensors)
        return self._layout(tuple(sizes), tuple(types), op)


def _lay_out(
    world_size: int, sizes: tuple[int, ...], types: tuple[dtypes.DType, ...], op: str
) -> Layout:
    dtypes.check_reducible(np.dtype(np.float32), op)  # an empty list has an op too
    alike: defaultdict[Way, list[int]] = defaultdict(list)
    seeds, sums = [], 0
    for index, (size, dtype) in enumerate(zip(sizes, types, strict=True)):
        dtypes.check_reducible(dtype, op)
        way = way_of(dtype, size, op, world_size)
        alike[way].append(index)
        seeds.append(block_seed(sums))
        sums += way.method == lib.NS_BLOCKS

    def batch(way: Way, indices: list[int]) -> Batch:
        unit = way.itemsize * (BLOCK if way.method == lib.NS_BLOCKS else 1)
        lengths = [sizes[index] * types[index].itemsize for index in indices]
        *starts, size = accumulate((length + -length % unit for length in lengths), initial=0)
        plain = all(is_plain(types[index]) for index in indices)
        own = ffi.new("uint32_t[]", [seeds[index] for index in indices])
        return Batch(way, indices, spans(starts, lengths), size, plain, own)

    rows = np.array([*zip(map(dtypes.number, types), sizes, strict=True)], np.uint64).reshape(-1, 2)
    digest = hashlib.blake2b(rows.tobytes(), digest_size=8).digest()
    batches = [batch(way, indices) for way, indices in alike.items()]
    return Layout(rows, int.from_bytes(digest, "little"), batches, sums)


def odd_member(index: int, members: Sequence[Sequence[int]]) -> str:
    """Says how a tensor of the list differs, from each rank's row of its members."""
    holders: dict[tuple[int, int], list[int]] = {}
    for rank, (dtype, size) in enumerate(members):
        holders.setdefault((dtype, size), []).append(rank)
    kinds = (
        f"{size} elements of {dtypes.name(dtype)} on {name_ranks(ranks)}"
        for (dtype, size), ranks in holders.items()
    )
    return f"the ranks' lists differ: tensor {index} is {'; '.join(kinds)}"


def difference(members: Array, first: int) -> str:
    """Names the first tensor that differs, if any. members has each rank's rows from first on."""
    for index in np.flatnonzero((members != members[0]).any(axis=(0, 2)))[:1]:
        return odd_member(first + int(index), members[:, index].tolist())
    return ""
