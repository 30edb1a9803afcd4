"""Times a backend's all-reduce on one size of tensor, and checks every sum."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import netsum
from netsum.codec.segments import BLOCK
from netsum_cli.bench.plan import ELEMENT_BYTES
from netsum_cli.errors import CommandError

BATCH_BYTES = 1 << 16
MOST_CALLS = 20
"""A run of small tensors is several calls in a row, so that the start's skew counts for little."""
SCALES = (1.0, -2.0, 0.5, -1.0, 2.0, -0.5, 4.0)
"""Each run scales the data exactly, so that a result left from an earlier run is wrong."""
_ERRORS = {"half": 2.0**-13, "float16": 2.0**-11}
_FLOAT32_ERROR = 2.0**-23
"""Times the world size squared, these cover rounding and additions in any order of data in ±1."""
_MOST_ERROR = 0.5
"""At any world size, a sum that lacks one rank's data must fail."""


@dataclass(frozen=True)
class Backend:
    """One implementation of all-reduce, in one setting."""

    name: str
    setting: str
    all_reduce: Callable[[NDArray[Any]], object]
    precision: str = "float32"
    """netsum's, or a peer's dtype."""
    frugal: bool = True
    """False if it sends several times a ring's bytes, which only pays for small tensors."""


class Workload:
    """A tensor to sum, and its right result.

    Data that differs by rank and by position. The group only lines ranks up between runs.
    """

    def __init__(self, group: netsum.Group, size: int, zeros: float = 0.0) -> None:
        self.size, self.zeros = size, zeros
        self._group = group
        self.calls = min(max(BATCH_BYTES // size, 1), MOST_CALLS)
        self._shape = (self.calls, size // ELEMENT_BYTES)
        blocks = -(-self._shape[1] // BLOCK)
        kept = np.random.default_rng(size).permutation(blocks) >= round(zeros * blocks)
        self._zeroed = np.repeat(~kept, BLOCK)[: self._shape[1]]
        self._source = self._data_of(group.rank)
        self._buffer = np.empty_like(self._source)
        self._scales = itertools.cycle(SCALES)
        total = np.zeros(self._shape, np.float64)
        for rank in range(group.world_size):
            total += self._data_of(rank)
        self._expected = total.astype(np.float32)

    def _data_of(self, rank: int) -> NDArray[np.float32]:
        data = np.random.default_rng(rank).random(self._shape, np.float32) * 2 - 1
        np.copyto(data, 0, where=self._zeroed)
        return data

    def run(self, backend: Backend) -> float:
        """Seconds for one call on the slowest rank. Raises CommandError for a wrong sum."""
        scale = np.float32(next(self._scales))
        np.multiply(self._source, scale, out=self._buffer)
        # A peer's float16 is converted outside the timed part, and netsum's half inside it.
        given = self._buffer.astype(np.float16) if backend.precision == "float16" else self._buffer
        tensors = list(given)
        self._group.barrier()
        start = time.perf_counter()
        for tensor in tensors:
            backend.all_reduce(tensor)
        seconds = np.array([(time.perf_counter() - start) / len(tensors)])
        # Also a barrier: no rank spends a core on checking while another is still being timed.
        self._group.all_reduce(seconds, op="max")
        self._check(backend, given, scale)
        return float(seconds[0])

    def _check(self, backend: Backend, result: NDArray[Any], scale: np.float32) -> None:
        tolerance = self._group.world_size**2 * _ERRORS.get(backend.precision, _FLOAT32_ERROR)
        tolerance = min(tolerance, _MOST_ERROR)
        np.divide(result, scale, out=self._buffer, dtype=np.float32)
        self._buffer -= self._expected
        worst = np.abs(self._buffer, out=self._buffer).max()
        if not worst <= tolerance:  # NaN fails too
            raise CommandError(
                f"{backend.name} ({backend.setting}) gave a wrong sum: "
                f"off by {worst:.3g}, where {tolerance:.3g} is allowed"
            )
