"""Sums of floats, in block fixed point. docs/numbers.md gives the scheme and its bounds."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from netsum.codec.flat import Flat, Sink
from netsum.codec.runs import Array, Run
from netsum.codec.segments import BLOCK, EXPONENT, Encoding, Segment, block_codes
from netsum.collectives.opening import INLINE_BYTES
from netsum.collectives.stream import Steps
from netsum.native import lib
from netsum_protocol.wire import MAX_RANKS, Op

FIRST_SEGMENT = INLINE_BYTES // 2 * BLOCK
"""Elements whose codes fit in the opening."""
SHORT_BYTES = 16 << 10
"""A tensor up to this size takes two words an element, and is as accurate as float32 addition."""
_SEGMENT_BYTES = 4 << 20
_SUM_STRIDE, _RANK_STRIDE = 0x9E3779B9, 0x6A09E667
"""Large odd numbers, which keep the seeds of different sums and ranks apart."""


def block_seed(sums: int, rank: int = 0, block: int = 0) -> int:
    """Returns the seed of a block's rounding noise at half precision.

    It is linear in each argument, so a list's seeds are worked out only once.
    """
    return (sums * _SUM_STRIDE + rank * _RANK_STRIDE + block) & 0xFFFFFFFF


@dataclass(kw_only=True)
class BlockSum:
    """One rank's part in one sum, once the opening has carried the first segment's codes."""

    source: Flat
    sink: Sink
    rank: int
    encoding: Encoding
    sums: int
    """How many came before this one."""
    submit: Callable[[Run], None]
    seeds: Array | None = None
    """For a batch, each block's seed as if its list were rank 0's first call."""

    def steps(self, values: Array, codes: Array) -> Steps:
        """Returns the sum's steps. values is the first segment, and codes each rank's for it.

        A segment's codes travel ahead of the segment before it, and its refinement behind the one
        after it, so the engine always has chunks to send.
        """
        size, start = self.source.size, 0
        step = _SEGMENT_BYTES // max(4, self.source.dtype.itemsize)
        open_segments: deque[Generator[Run | None, None, None]] = deque()
        for following, stop in pairwise([*range(values.size, size, step), size]):
            next_values = self.source.read(following, stop)
            gather, next_codes = self._exchange(next_values)
            open_segments.append(self._stages(start, values, codes))
            yield from _advance(open_segments)
            yield gather
            start, values, codes = following, next_values, next_codes
        open_segments.append(self._stages(start, values, codes))
        while open_segments:
            yield from _advance(open_segments)

    def _stages(self, start: int, values: Array, codes: Array) -> Generator[Run | None, None, None]:
        """The life of one segment. It yields None where it has submitted work and can pause."""
        result = self.sink.buffer(start, values)
        seeds = self._seeds(start, codes.shape[1])
        segment = Segment(
            self.encoding, values=values, result=result, every_code=codes, seeds=seeds
        )
        for run in segment.runs:
            self.submit(run)
        yield None
        yield from segment.runs
        if refinement := segment.refine():
            self.submit(refinement)
            yield None
            yield refinement
            yield from self._recover_vanished(segment)
        segment.restore_non_finite()
        self.sink.commit(start, result)

    def _recover_vanished(self, segment: Segment) -> Steps:
        """Elements that summed to 0 are summed again alone, in blocks scaled to suit them.

        Each round's values are smaller than the last one's step, so a float's range bounds them.
        """
        result = segment.result
        remainders = segment.apply_refinement()
        while (values := remainders) is not None:
            gather, codes = self._exchange(values)
            yield gather
            segment = Segment(self.encoding, values=values, result=values, every_code=codes)
            for run in segment.runs:
                self.submit(run)
                yield run
            if refinement := segment.refine():
                self.submit(refinement)
                yield refinement
            remainders = segment.apply_refinement()
            if result is not None:
                bits = np.dtype(f"u{values.itemsize}")
                np.bitwise_or(result.view(bits), values.view(bits), out=result.view(bits))

    def _exchange(self, values: Array) -> tuple[Run, Array]:
        """Submits a run that fills rows of codes, whose largest are the group's."""
        mine, ranks = block_codes(values), self.encoding.ranks
        if ranks > MAX_RANKS:
            rows = np.array([mine, mine & EXPONENT], np.uint32)
            run = self.encoding.complete_run(rows, rows, op=Op.MAX32)
        else:
            rows = np.empty((ranks, mine.size), np.uint16)
            run = self.encoding.complete_run(mine, rows, self.rank * mine.nbytes)
        self.submit(run)
        return run, rows

    def _seeds(self, start: int, blocks: int) -> Array | None:
        if self.encoding.format != lib.NS_HALF:
            return None
        places = np.arange(blocks, dtype=np.uint32) + np.uint32(start // BLOCK & 0xFFFFFFFF)
        seeds: Array = places if self.seeds is None else self.seeds[places]
        return seeds + np.uint32(block_seed(self.sums, self.rank))


def _advance(open_segments: deque[Generator[Run | None, None, None]]) -> Steps:
    """Takes each segment to its next pause, the newest first, and drops those that end."""
    for stages in list(reversed(open_segments)):
        for run in stages:
            if run is None:
                break
            yield run
        else:
            open_segments.remove(stages)
