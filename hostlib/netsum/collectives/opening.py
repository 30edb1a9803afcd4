"""The exchange that opens every collective. Its length depends only on the group.

Each rank fills its own row: a descriptor of the call, then a few bytes of inline data. So ranks
that disagree find out before any later seq is used, and a small tensor needs one round trip.
"""

import struct
from enum import IntEnum
from typing import Any

import numpy as np

from netsum import settings
from netsum.codec import dtypes
from netsum.codec.runs import Array, address, raw_run
from netsum.errors import MismatchError
from netsum.native import ffi, lib
from netsum_protocol.units import name_ranks
from netsum_protocol.wire import MAX_RANKS

INLINE_BYTES: int = lib.NS_INLINE_BYTES
ROW_BYTES: int = ffi.sizeof("ns_row")
"""One rank's part of the exchange: its descriptor and its inline data."""
OPS = ("", "sum", "avg", "max", "min")
PRECISIONS = ("", *settings.PRECISIONS)


class Collective(IntEnum):
    """The number of each collective in a descriptor, which has four bits for it."""

    BARRIER = 1
    BROADCAST = 2
    ALL_GATHER = 3
    ALL_REDUCE = 4
    REDUCE = 5
    REDUCE_SCATTER = 6
    ALL_REDUCE_LIST = 7


_DESCRIPTOR = struct.Struct("<IHHQ")
_OP, _PRECISION, _BOUND = 4, 8, 12
"""Where each begins in the first field, which starts with the collective."""
_COMPLETE = 0x80
"""In the first byte: this rank wants nothing left out. Ranks need not agree on it."""
_LENGTH_BYTES = 8


def descriptor(
    collective: Collective,
    *,
    dtype: int = 0,
    length: int = 0,
    op: str = "",
    precision: str = "",
    root: int = 0,
    loss_bound: float = 0.0,
    complete: bool = False,
) -> bytes:
    """Returns a call's descriptor: the bytes on which every rank must agree."""
    what = collective | OPS.index(op) << _OP | PRECISIONS.index(precision) << _PRECISION
    if loss_bound:
        what |= round(loss_bound * settings.BOUND_STEPS) << _BOUND | (_COMPLETE if complete else 0)
    return _DESCRIPTOR.pack(what, dtype, root, length)


def list_descriptor(
    *, count: int, digest: int, op: str, precision: str, loss_bound: float, complete: bool
) -> bytes:
    """Returns the descriptor of an all_reduce of a list.

    The count takes the place of the dtype and the root, and the digest that of the length.
    """
    high, low = divmod(count, 1 << 16)
    kind = Collective.ALL_REDUCE_LIST
    return descriptor(
        kind,
        dtype=low,
        length=digest,
        op=op,
        precision=precision,
        root=high,
        loss_bound=loss_bound,
        complete=complete,
    )


def _describe(packed: bytes) -> str:
    what, dtype, root, length = _DESCRIPTOR.unpack(packed)
    kind, op, precision, bound = what & 15, what >> _OP & 7, what >> _PRECISION & 15, what >> _BOUND
    details = [f"{length} elements of {dtypes.name(dtype)}"] if dtype else []
    if kind == Collective.ALL_REDUCE_LIST:
        kind, details = Collective.ALL_REDUCE, [f"a list of {root << 16 | dtype} tensors"]
    if op:
        details.append(f"op={OPS[op]}")
    if precision > 1:
        details.append(f"precision={PRECISIONS[precision]}")
    if bound:
        details.append(f"loss_bound={bound / settings.BOUND_STEPS:g}")
    if kind in (Collective.BROADCAST, Collective.REDUCE):
        details.append(f"root={root}")
    return f"{Collective(kind).name.lower()}({', '.join(details)})"


class Opening:
    """The buffers and the run of the opening exchange, which every call uses in turn."""

    def __init__(self, rank: int, world_size: int, eager: bool = False) -> None:
        rows = np.zeros((world_size, ROW_BYTES), np.uint8)
        self._descriptors = rows[:, : _DESCRIPTOR.size]
        self._inline = rows[:, _DESCRIPTOR.size :]
        # Packets of one size cross the kernel together, so the zeros in other rows are sent too.
        first, count = (0, world_size) if world_size <= MAX_RANKS else (rank, 1)
        sent = np.zeros((count, ROW_BYTES), np.uint8)
        self.run = raw_run(sent, rows, rows.size, first * ROW_BYTES, eager=eager)
        mine, every = (ffi.cast("ns_row *", address(a)) for a in (sent[rank - first], rows))
        self._c = ffi.new("ns_opening *", (self.run.c, mine, every, world_size))

    def fill(self, call: bytes, inline: bytes) -> None:
        lib.ns_opening_fill(self._c, call, inline, len(inline))

    def small_sum(self, call: bytes, values: Array, divisor: int) -> Any:
        """The ns_small_sum for floats of this type and number."""
        dtype = dtypes.float_type(values.dtype)
        return ffi.new("ns_small_sum *", (self._c, call, dtype, divisor, values.size))

    def check(self) -> None:
        """Once the run is done, raises MismatchError unless every rank made the same call."""
        if lib.ns_opening_agreed(self._c):
            return
        callers: dict[bytes, list[int]] = {}
        for rank, row in enumerate(self._calls()):
            callers.setdefault(row.tobytes(), []).append(rank)
        if len(callers) == 1:
            return
        calls = (f"{name_ranks(ranks)} called {_describe(call)}" for call, ranks in callers.items())
        raise MismatchError(f"the ranks' calls differ: {'; '.join(calls)}")

    def wanted_complete(self) -> bool:
        """Whether any rank demands a complete sum. Every rank gets the same answer."""
        return bool((self._descriptors[:, 0] & _COMPLETE).any())

    def only_lengths_differ(self) -> bool:
        """Whether mismatched calls differ in length alone. Every rank gets the same answer."""
        calls = self._calls()[:, :-_LENGTH_BYTES]
        return bool((calls == calls[0]).all())

    def inline(self, dtype: dtypes.DType, count: int) -> Array:
        """Returns a copy of the inline data, with a row of count elements for each rank."""
        return self._inline[:, : count * dtype.itemsize].copy().view(dtype)

    def _calls(self) -> Array:
        """What the ranks must agree on."""
        calls = self._descriptors.copy()
        calls[:, 0] &= 0xFF ^ _COMPLETE
        return calls
