"""Times a backend's all-reduce on one size of tensor, and checks every sum."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import netsum
from netsum_cli.bench.plan import ELEMENT_BYTES
from netsum_cli.errors import CommandError

BATCH_BYTES = 1 << 16
MOST_CALLS = 20
"""A run of small tensors is several calls in a row, so that the start's skew counts for little."""
SCALES = (1.0, -2.0, 0.5, -1.0, 2.0, -0.5, 4.0)
"""Each run scales the data exactly, so that a result left from an earlier run is wrong."""


@dataclass(frozen=True)
class Backend:
    name: str
    setting: str
    all_reduce: Callable[[NDArray[np.float32]], object]


class Workload:
    """Data that differs by rank and by position. The group only lines ranks up between runs."""

    def __init__(self, group: netsum.Group, size: int) -> None:
        self._group = group
        self._shape = (min(max(BATCH_BYTES // size, 1), MOST_CALLS), size // ELEMENT_BYTES)
        self._source = self._data_of(group.rank)
        self._buffer = np.empty_like(self._source)
        self._scales = itertools.cycle(SCALES)
        total = np.zeros(self._shape, np.float64)
        for rank in range(group.world_size):
            total += self._data_of(rank)
        self._expected = total.astype(np.float32)
        # The data is within ±1, so this covers float32 additions in any order, and fixed point.
        self._tolerance = group.world_size**2 * 2.0**-23

    def _data_of(self, rank: int) -> NDArray[np.float32]:
        return np.random.default_rng(rank).random(self._shape, np.float32) * 2 - 1

    def run(self, backend: Backend) -> float:
        """Seconds for one call on the slowest rank. Raises CommandError for a wrong sum."""
        scale = np.float32(next(self._scales))
        np.multiply(self._source, scale, out=self._buffer)
        tensors = list(self._buffer)
        self._group.barrier()
        start = time.perf_counter()
        for tensor in tensors:
            backend.all_reduce(tensor)
        seconds = np.array([(time.perf_counter() - start) / len(tensors)])
        # Also a barrier: no rank spends a core on checking while another is still being timed.
        self._group.all_reduce(seconds, op="max")
        self._check(backend, scale)
        return float(seconds[0])

    def _check(self, backend: Backend, scale: np.float32) -> None:
        self._buffer /= scale
        self._buffer -= self._expected
        worst = np.abs(self._buffer, out=self._buffer).max()
        if not worst <= self._tolerance:  # NaN fails too
            raise CommandError(
                f"{backend.name} ({backend.setting}) gave a wrong sum: "
                f"off by {worst:.3g}, where {self._tolerance:.3g} is allowed"
            )
