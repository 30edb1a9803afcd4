"""Sums of floats, in block fixed point. docs/numbers.md gives the scheme and its bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from netsum.dtypes import float_type
from netsum.flat import Flat, Sink
from netsum.native import ffi, lib
from netsum.opening import CARGO_BYTES
from netsum.runs import Array, Run, address, raw_run
from netsum.stream import Steps, Stream
from netsum_protocol.wire import MAX_RANKS, Op

BLOCK: int = lib.NS_BLOCK
_NON_FINITE = np.uint16(lib.NS_NON_FINITE)
_EXPONENT = np.uint16(lib.NS_NON_FINITE - 1)
FIRST_SEGMENT = CARGO_BYTES // 2 * BLOCK
"""Elements whose codes fit in the opening."""
_SEGMENT_BYTES = 4 << 20
_FORMATS = {"half": lib.NS_HALF, "single": lib.NS_SINGLE, "high": lib.NS_DOUBLE}
_SUM_STRIDE, _RANK_STRIDE = 0x9E3779B9, 0x6A09E667
"""Large odd numbers, which keep the seeds of different sums and ranks apart."""


def block_seed(sums: int, rank: int = 0, block: int = 0) -> int:
    """For half precision's noise. It is linear, so a list's seeds are worked out only once."""
    return (sums * _SUM_STRIDE + rank * _RANK_STRIDE + block) & 0xFFFFFFFF


def block_codes(values: Array) -> Array:
    codes = np.empty(-(-values.size // BLOCK), np.uint16)
    pointer = ffi.cast("uint16_t *", address(codes))
    lib.ns_block_codes(float_type(values.dtype), address(values), values.size, pointer)
    return codes


def _count_non_finite(values: Array) -> Array:
    """A word an element: +Inf counts in its low half, -Inf in its high half, and NaN in both."""
    with np.errstate(invalid="ignore"):
        up, down = ~(values < np.inf), ~(values > -np.inf)
    return up.astype(np.uint32) | down.astype(np.uint32) << np.uint32(16)


def _restore_non_finite(result: Array, flagged: Array, counts: Array) -> None:
    values = result[flagged]
    up, down = counts.astype(np.uint16) > 0, counts > 0xFFFF
    values[up], values[down], values[up & down] = np.inf, -np.inf, np.nan
    result[flagged] = values


def _clear(result: Array, blocks: Array) -> None:
    """Blocks that never travel still need the same bytes on every rank, and -0.0 is not 0.0."""
    whole = result.size // BLOCK
    result[: whole * BLOCK].reshape(whole, BLOCK)[blocks[:whole]] = 0
    if blocks[-1]:
        result[whole * BLOCK :] = 0


@dataclass
class BlockSum:
    """One rank's part in one sum. The opening carries first_codes; steps does the rest."""

    source: Flat
    sink: Sink
    rank: int
    world_size: int
    divisor: int
    precision: str
    layer: int
    sums: int
    """How many came before this one."""
    submit: Callable[[Run], None]
    seeds: Array | None = None
    """For a batch, each block's seed as if its list were rank 0's first call."""
    loss_bound: float = 0.0
    """For the blocks alone: codes, and the counts of Inf and NaN, are always complete."""

    def __post_init__(self) -> None:
        self._first = self.source.read(0, min(FIRST_SEGMENT, self.source.size))
        self.first_codes = block_codes(self._first)

    def steps(self, codes: Array) -> Steps:
        """codes has each rank's first_codes. A segment's codes travel ahead of the one before."""
        size, stream = self.source.size, Stream(self.submit)
        step = _SEGMENT_BYTES // max(4, self.source.dtype.itemsize)
        start, values = 0, self._first
        for following, stop in pairwise([*range(values.size, size, step), size]):
            next_values = self.source.read(following, stop)
            gather, next_codes = self._exchange(block_codes(next_values))
            self.submit(gather)
            yield from self._send(stream, start, values, codes)
            yield gather
            start, values, codes = following, next_values, next_codes
        yield from self._send(stream, start, values, codes)
        yield from stream.drain()

    def _exchange(self, mine: Array) -> tuple[Run, Array]:
        """A run that fills rows of codes, whose largest codes and exponents are the group's."""
        if self.world_size > MAX_RANKS:
            rows = np.array([mine, mine & _EXPONENT], np.uint32)
            return self._complete_run(rows, rows, op=Op.MAX32), rows
        rows = np.empty((self.world_size, mine.size), np.uint16)
        return self._complete_run(mine, rows, self.rank * mine.nbytes), rows

    def _complete_run(self, mine: Array, result: Array, start: int = 0, op: Op = Op.SUM) -> Run:
        return raw_run(mine, result, result.nbytes, start, op, self.layer, self.loss_bound > 0)

    def _send(self, stream: Stream, start: int, values: Array, every_code: Array) -> Steps:
        result = self.sink.room(start, values)
        codes = every_code.max(axis=0)
        runs, non_finite = [], None
        if codes.max() >= _NON_FINITE:
            flagged = np.repeat(codes >= _NON_FINITE, BLOCK)[: values.size]
            counts = _count_non_finite(values[flagged])
            runs.append(self._complete_run(counts, counts))
            non_finite = flagged, counts
            codes = (every_code & _EXPONENT).max(axis=0)
        blocks = np.flatnonzero(codes).astype(np.uint32)
        if blocks.size < codes.size and result is not None:
            _clear(result, codes == 0)
        listed = codes[blocks].astype(np.uint16, copy=False)
        double = values.itemsize == 8
        seeds = self._seeds(start, blocks) if self.precision == "half" else None
        per_block = {"blocks": blocks, "codes": listed, "seeds": seeds}
        runs.append(
            Run(
                {"input": values, "output": result, **per_block},
                format=lib.NS_DOUBLE if double else _FORMATS[self.precision],
                layer=self.layer,
                length=blocks.size * BLOCK - (-values.size % BLOCK if codes[-1] else 0),
                dtype=float_type(values.dtype) or 0,
                ranks=self.world_size,
                divisor=self.divisor,
                loss_bound=self.loss_bound,
            )
        )
        finish = partial(self._finish, start, result, non_finite)
        return stream.add(runs, values.size * max(4, values.itemsize), finish)

    def _seeds(self, start: int, blocks: Array) -> Array:
        places = blocks + np.uint32(start // BLOCK & 0xFFFFFFFF)
        seeds: Array = places if self.seeds is None else self.seeds[places]
        return seeds + np.uint32(block_seed(self.sums, self.rank))

    def _finish(
        self, start: int, result: Array | None, non_finite: tuple[Array, Array] | None
    ) -> None:
        if non_finite and result is not None:
            _restore_non_finite(result, *non_finite)
        self.sink.commit(start, result)
