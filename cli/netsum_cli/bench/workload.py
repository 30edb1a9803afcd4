"""Times a backend's collective on one size of tensor, and checks every result."""

import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from netsum.collectives.plans import BLOCK
from netsum_cli.bench.backend import Backend, Piece
from netsum_cli.bench.lineup import Lineup
from netsum_cli.bench.plan import ELEMENT_BYTES, SHARDED
from netsum_cli.errors import CommandError

RUN_SECONDS = 0.005
BATCH_BYTES = 1 << 22
MOST_REPEATS = 1000
"""A quick collective is repeated within these three, so that the start's skew counts for little."""
SCALES = (1.0, -2.0, 0.5, -1.0, 2.0, -0.5, 4.0)
"""Each run scales the data exactly, so that a result left from an earlier run is wrong."""
_SHIFT = 1009
"""Each rank's data starts this much further along one random sequence."""
_ERRORS = {"quarter": 2.0**-16, "half": 2.0**-13, "float16": 2.0**-11}
_FLOAT32_ERROR = 2.0**-23
"""Times the world size squared, these cover rounding and additions in any order of data in ±1."""
_MOST_ERROR = 0.5
"""At any world size, a sum that lacks one rank's data must fail."""
_REMAINDER_A_RANK, _LEAST_REMAINDER, _MOST_REMAINDER = 0.025, 0.1, 0.8
"""The share of a sum's norm that quarter precision may leave in the feedback."""
_SUMS = ("all_reduce", "reduce", "reduce_scatter")
_GATHERS = ("all_gather", "gather")
_FOR_THE_ROOT = ("reduce", "gather")
"""Only rank 0 gets their result."""

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Run:
    """One timed run. Its figures are for one repeat, and are the same on every rank."""

    seconds: float
    repeats: int
    costs: dict[str, float]
    """By their names in Costs."""


class _Feedback(NamedTuple):
    """What a backend at quarter precision carries from each run into its next."""

    own: Floats
    total: Floats
    """Of all the ranks, as the last check found it."""


class Workload:
    """A collective on data that differs by rank and by position, and its right result.

    Each array has a row for each repeat. The calls divide a row among them.
    """

    def __init__(
        self,
        lineup: Lineup,
        size: int,
        zeros: float = 0.0,
        collective: str = "all_reduce",
        calls: int = 1,
    ) -> None:
        self.size, self.zeros, self.collective, self.calls = size, zeros, collective, calls
        self._lineup = lineup
        self._parts = lineup.world_size if collective in SHARDED else 1
        part = size // ELEMENT_BYTES // self._parts
        self._cuts = list(itertools.pairwise(part * call // calls for call in range(calls + 1)))
        """Each call's span of a rank's part."""
        everyone = self._data(part if collective in _GATHERS else part * self._parts)
        self._source = everyone[lineup.rank]
        self._expected = self._result_of(everyone)
        self._given = np.empty_like(self._source)
        self._out = np.full_like(self._expected, np.nan) if collective in SHARDED else self._given
        self._scales = itertools.cycle(np.abs(SCALES) if collective == "max" else SCALES)
        self._quickest: dict[Backend, float] = {}
        self._feedback: dict[Backend, _Feedback] = {}

    def _data(self, length: int) -> list[Floats]:
        """Each rank's."""
        rows = min(max(BATCH_BYTES // self.size, 1), max(MOST_REPEATS // self.calls, 1))
        starts = range(0, _SHIFT * self._lineup.world_size, _SHIFT)
        random = np.random.default_rng(self.size)
        values = random.random(rows * length + starts[-1], np.float32)
        values *= 2
        values -= 1
        everyone = [values[at : at + rows * length].reshape(rows, length) for at in starts]
        if not self.zeros:
            return everyone
        blocks = -(-length // BLOCK)
        kept = np.repeat(random.permutation(blocks) >= round(self.zeros * blocks), BLOCK)[:length]
        return [np.where(kept, data, np.float32(0)) for data in everyone]

    def _result_of(self, everyone: list[Floats]) -> Floats:
        if self.collective == "broadcast":
            return everyone[0]
        if self.collective in _GATHERS:
            return np.hstack([data[:, a:b] for a, b in self._cuts for data in everyone])
        if self.collective in ("scatter", "all_to_all"):
            return self._own_parts(everyone[:1] if self.collective == "scatter" else everyone)
        total = everyone[0].astype(np.float64)
        for data in everyone[1:]:
            (np.maximum if self.collective == "max" else np.add)(total, data, out=total)
        return self._own_share(total.astype(np.float32))

    def _own_share(self, total: Floats) -> Floats:
        return self._own_parts([total]) if self.collective == "reduce_scatter" else total

    def _own_parts(self, wholes: list[Floats]) -> Floats:
        """For each call, this rank's part of each whole."""
        parts, rank = self._parts, self._lineup.rank
        spans = (whole[:, a * parts : b * parts] for a, b in self._cuts for whole in wholes)
        return np.hstack([np.hsplit(span, parts)[rank] for span in spans])

    def _pieces(self, *rows: NDArray[Any]) -> list[Piece]:
        part = self._cuts[-1][1]
        return [
            tuple(row[a * len(row) // part : b * len(row) // part] for row in rows)
            for a, b in self._cuts
        ]

    def run(self, backend: Backend) -> Run:
        """Raises CommandError for a wrong result."""
        quickest = self._quickest.get(backend, RUN_SECONDS)
        repeats = min(max(int(RUN_SECONDS / quickest), 1), len(self._source))
        scale = np.float32(next(self._scales))
        given = np.multiply(self._source[:repeats], scale, out=self._given[:repeats])
        out = self._out[:repeats]
        # A peer's float16 is converted outside the timed part, and netsum's half inside it.
        if backend.precision == "float16":
            given = given.astype(np.float16)
            out = out.astype(np.float16) if self.collective in SHARDED else given
        arrays = [given, out]
        if backend.precision == "quarter":
            if backend not in self._feedback:
                self._feedback[backend] = _Feedback(*np.full((2, *self._source.shape), 0, "f4"))
            arrays.append(self._feedback[backend].own[:repeats])
        run = self._time(backend, [self._pieces(*rows) for rows in zip(*arrays, strict=True)])
        self._quickest[backend] = min(quickest, run.seconds)
        if backend.checked and not (self._lineup.rank and self.collective in _FOR_THE_ROOT):
            self._check(backend, out, scale)
        return run

    def _time(self, backend: Backend, repeats: list[list[Piece]]) -> Run:
        calls = [backend.prepare(self.collective, pieces) for pieces in repeats]
        with backend.in_force():
            # The switch's time must not include the wait for ranks that are still preparing.
            self._lineup.gather(None)
            before = backend.counts()
            self._lineup.start()
            cpu, start = time.process_time(), time.monotonic()
            for call in calls:
                call()
            end, cpu = time.monotonic(), time.process_time() - cpu
            # No rank spends a core on anything else while another is still being timed.
            starts, ends = zip(*self._lineup.gather((start, end)), strict=True)
        used = {name: count - before[name] for name, count in backend.counts().items()}
        ranks = self._lineup.gather(used | {"cpu_seconds": cpu})
        costs = {
            name: over([rank[name] for rank in ranks]) / len(calls)
            for name in ranks[0]
            for over in [max if name in ("sent", "received") else statistics.fmean]
        }
        return Run((max(ends) - min(starts)) / len(calls), len(calls), costs)

    def _tolerance(self, precision: str) -> float:
        if self.collective not in _SUMS:
            return _ERRORS[precision] if precision == "float16" else 0.0
        error = self._lineup.world_size**2 * _ERRORS.get(precision, _FLOAT32_ERROR)
        return min(error, _MOST_ERROR)

    def _check(self, backend: Backend, result: NDArray[Any], scale: np.float32) -> None:
        if backend in self._feedback:
            self._add_remainders(backend, result)
        errors = np.multiply(result, 1 / scale, out=self._out[: len(result)], dtype=np.float32)
        errors -= self._expected[: len(result)]
        worst = np.abs(errors, out=errors).max()
        self._require(backend, "off by", worst, self._tolerance(backend.precision))

    def _add_remainders(self, backend: Backend, result: Floats) -> None:
        """Makes a lossy result the exact one: it lacks just what the ranks' feedback has gained."""
        own, before = (array[: len(result)] for array in self._feedback[backend])
        after = self._lineup.total(own)
        kept = self._own_share(after)
        result += kept
        share = np.linalg.norm(kept) / np.linalg.norm(result) if kept.any() else 0.0
        result -= self._own_share(before)
        before[...] = after
        most = _LEAST_REMAINDER + _REMAINDER_A_RANK * self._lineup.world_size
        self._require(backend, "the share left unsent is", share, min(most, _MOST_REMAINDER))

    def _require(self, backend: Backend, measure: str, found: SupportsFloat, most: float) -> None:
        if not float(found) <= most:  # NaN fails too
            what = "sum" if self.collective == "all_reduce" else self.collective
            raise CommandError(
                f"{backend.name} ({backend.setting}) gave a wrong {what}: "
                f"{measure} {found:.3g}, where {most:.3g} is allowed"
            )
