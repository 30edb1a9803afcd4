"""The exchange that opens every collective. Its length depends only on the group.

Each rank fills its own row: a descriptor of the call, then a few bytes of cargo. So ranks that
disagree find out before any later seq is used, and a small tensor needs one round trip.
"""

import struct
from enum import IntEnum
from typing import Any

import numpy as np

from netsum import dtypes
from netsum.errors import MismatchError
from netsum.native import ffi, lib
from netsum.runs import Array, address, raw_run
from netsum_protocol.units import name_ranks
from netsum_protocol.wire import MAX_RANKS

CARGO_BYTES: int = lib.NS_CARGO_BYTES
OPS = ("", "sum", "avg", "max", "min")
PRECISIONS = ("", "single", "high", "half")


class Collective(IntEnum):
    BARRIER = 1
    BROADCAST = 2
    ALL_GATHER = 3
    ALL_REDUCE = 4
    REDUCE = 5
    REDUCE_SCATTER = 6
    ALL_REDUCE_LIST = 7


_DESCRIPTOR = struct.Struct("<BBBxHHQ")
_LENGTH_BYTES = 8
_ROW_BYTES = _DESCRIPTOR.size + CARGO_BYTES


def descriptor(
    collective: Collective,
    dtype: int = 0,
    length: int = 0,
    op: str = "",
    precision: str = "",
    root: int = 0,
) -> bytes:
    return _DESCRIPTOR.pack(
        collective, OPS.index(op), PRECISIONS.index(precision), dtype, root, length
    )


def list_descriptor(count: int, digest: int, op: str, precision: str) -> bytes:
    """The count takes the place of the dtype and the root, and the digest that of the length."""
    high, low = divmod(count, 1 << 16)
    return descriptor(Collective.ALL_REDUCE_LIST, low, digest, op, precision, high)


def _describe(packed: bytes) -> str:
    kind, op, precision, dtype, root, length = _DESCRIPTOR.unpack(packed)
    details = [f"{length} elements of {dtypes.name(dtype)}"] if dtype else []
    if kind == Collective.ALL_REDUCE_LIST:
        kind, details = Collective.ALL_REDUCE, [f"a list of {root << 16 | dtype} tensors"]
    if op:
        details.append(f"op={OPS[op]}")
    if precision > 1:
        details.append(f"precision={PRECISIONS[precision]}")
    if kind in (Collective.BROADCAST, Collective.REDUCE):
        details.append(f"root={root}")
    return f"{Collective(kind).name.lower()}({', '.join(details)})"


class Opening:
    """Its buffers and its run serve one collective after another."""

    def __init__(self, rank: int, world_size: int) -> None:
        rows = np.zeros((world_size, _ROW_BYTES), np.uint8)
        self._descriptors = rows[:, : _DESCRIPTOR.size]
        self._cargo = rows[:, _DESCRIPTOR.size :]
        # Packets of one size cross the kernel together, so the zeros in other rows are sent too.
        first, count = (0, world_size) if world_size <= MAX_RANKS else (rank, 1)
        sent = np.zeros((count, _ROW_BYTES), np.uint8)
        self.run = raw_run(sent, rows, rows.size, first * _ROW_BYTES)
        mine, every = (ffi.cast("ns_row *", address(a)) for a in (sent[rank - first], rows))
        self._c = ffi.new("ns_opening *", (self.run.c, mine, every, world_size))

    def fill(self, call: bytes, cargo: bytes) -> None:
        lib.ns_opening_fill(self._c, call, cargo, len(cargo))

    def small_sum(self, call: bytes, values: Array, divisor: int) -> Any:
        """The ns_small_sum for floats of this type and number."""
        dtype = dtypes.float_type(values.dtype)
        return ffi.new("ns_small_sum *", (self._c, call, dtype, divisor, values.size))

    def check(self) -> None:
        """Once the run is done, raises MismatchError unless every rank made the same call."""
        if lib.ns_opening_agreed(self._c):
            return
        callers: dict[bytes, list[int]] = {}
        for rank, row in enumerate(self._descriptors):
            callers.setdefault(row.tobytes(), []).append(rank)
        calls = (f"{name_ranks(ranks)} called {_describe(call)}" for call, ranks in callers.items())
        raise MismatchError(f"the ranks' calls differ: {'; '.join(calls)}")

    def only_lengths_differ(self) -> bool:
        """After a mismatch. Every rank gets the same answer."""
        calls = self._descriptors[:, :-_LENGTH_BYTES]
        return bool((calls == calls[0]).all())

    def cargo(self, dtype: dtypes.DType, count: int) -> Array:
        """A copy, with a row of count elements for each rank."""
        return self._cargo[:, : count * dtype.itemsize].copy().view(dtype)
