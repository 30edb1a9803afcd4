"""The exchange that opens every collective. Its length depends only on the group.

Each rank fills its own row: a descriptor of the call, then a few bytes of inline data. So ranks
that disagree find out before any later seq is used, and a small tensor needs one round trip.
"""

from typing import Any

import numpy as np

from netsum.codec import dtypes
from netsum.codec.runs import Array, address, raw_run
from netsum.collectives.descriptors import check_agreement
from netsum.native import ffi, lib
from netsum_protocol.wire import MAX_RANKS

INLINE_BYTES: int = lib.NS_INLINE_BYTES
ROW_BYTES: int = ffi.sizeof("ns_row")
"""One rank's part of the exchange: its descriptor and its inline data."""


class Opening:
    """The buffers and the run of the opening exchange, which every call uses in turn."""

    def __init__(self, rank: int, world_size: int, eager: bool = False) -> None:
        rows = np.zeros((world_size, ROW_BYTES), np.uint8)
        self._descriptors = rows[:, : lib.NS_DESCRIPTOR_BYTES]
        self._inline = rows[:, lib.NS_DESCRIPTOR_BYTES :]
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
        check_agreement(self.descriptors())

    def descriptors(self) -> list[bytes]:
        return [row.tobytes() for row in self._descriptors]

    def inline(self, dtype: dtypes.DType, count: int) -> Array:
        """Returns a copy of the inline data, with a row of count elements for each rank."""
        return self._inline[:, : count * dtype.itemsize].copy().view(dtype)
