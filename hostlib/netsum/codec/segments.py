"""One segment of a sum of floats: its blocks, then the refinement of what came out coarse."""

from dataclasses import dataclass

import numpy as np

from netsum.codec.dtypes import float_type
from netsum.codec.runs import Array, Run, address, raw_run
from netsum.native import ffi, lib
from netsum_protocol.wire import MAX_RANKS, Op

BLOCK: int = lib.NS_BLOCK
_NON_FINITE = np.uint16(lib.NS_NON_FINITE)
EXPONENT = np.uint16(lib.NS_NON_FINITE - 1)
"""The bits of a block's code that hold its exponent."""
_MANY_RANKS = 8
"""With fewer, refinement costs too little for _mean_codes to be worth its time."""


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How every segment of one sum travels. It is alike on every rank."""

    format: int
    ranks: int
    divisor: int
    layer: int
    loss_bound: float = 0.0
    """For the blocks alone: codes, and the counts of Inf and NaN, are always complete."""

    @property
    def refined(self) -> bool:
        """Whether small elements are summed again. Half precision and a loss bound do without."""
        return self.format != lib.NS_HALF and not self.loss_bound

    def complete_run(self, mine: Array, result: Array, start: int = 0, op: Op = Op.SUM) -> Run:
        return raw_run(mine, result, result.nbytes, start, op, self.layer, self.loss_bound > 0)


def block_codes(values: Array) -> Array:
    """Returns a code for each block: its largest exponent, and whether it has an Inf or a NaN."""
    codes = np.empty(-(-values.size // BLOCK), np.uint16)
    pointer = ffi.cast("uint16_t *", address(codes))
    lib.ns_block_codes(float_type(values.dtype), address(values), values.size, pointer)
    return codes


def _mean_codes(every_code: Array, largest: Array) -> Array:
    """Codes that bound the mean of the ranks' magnitudes, which is enough to keep a sum in range.

    One rank often dwarfs the others in a block, and their unused headroom then gives a finer step.
    No rank counts as more than 2**20 times smaller, which leaves room for its rounding.
    """
    gaps = np.minimum(largest - every_code, 20)
    total = (np.int32(1 << 20) >> gaps.astype(np.int32)).sum(axis=0)
    spare = 20 + (len(every_code) - 1).bit_length() - np.frexp(total)[1]
    codes: Array = np.where(largest > 0, largest - np.maximum(spare, 0), 0)
    return codes


def _count_non_finite(values: Array) -> Array:
    """A word an element: +Inf counts in its low half, -Inf in its high half, and NaN in both."""
    with np.errstate(invalid="ignore"):
        up, down = ~(values < np.inf), ~(values > -np.inf)
    return up.astype(np.uint32) | down.astype(np.uint32) << np.uint32(16)


def _clear(result: Array, blocks: Array) -> None:
    """Blocks that never travel still need the same bytes on every rank, and -0.0 is not 0.0."""
    whole = result.size // BLOCK
    result[: whole * BLOCK].reshape(whole, BLOCK)[blocks[:whole]] = 0
    if blocks[-1]:
        result[whole * BLOCK :] = 0


class Segment:
    """A stretch of a tensor of floats, with the runs that sum it.

    The caller submits and awaits runs, then what refine returns, and then calls apply_refinement
    and restore_non_finite.
    """

    def __init__(
        self,
        encoding: Encoding,
        *,
        values: Array,
        result: Array | None,
        every_code: Array,
        seeds: Array | None = None,
    ) -> None:
        """every_code has rows whose largest codes are the group's. seeds has one for each block."""
        self.encoding, self.result, self._values = encoding, result, values
        self.runs: list[Run] = []
        self._non_finite: tuple[Array, Array] | None = None
        self._fine: Array | None = None
        codes = every_code.max(axis=0)
        if codes.max() >= _NON_FINITE:
            flagged = np.repeat(codes >= _NON_FINITE, BLOCK)[: values.size]
            counts = _count_non_finite(values[flagged])
            self.runs.append(encoding.complete_run(counts, counts))
            self._non_finite = flagged, counts
            every_code = every_code & EXPONENT
            codes = every_code.max(axis=0)
        blocks = np.flatnonzero(codes).astype(np.uint32)
        if blocks.size < codes.size and result is not None:
            _clear(result, codes == 0)
        if encoding.format == lib.NS_SINGLE and _MANY_RANKS <= encoding.ranks <= MAX_RANKS:
            codes = _mean_codes(every_code, codes)
        self._blocks = Run(
            {
                "input": values,
                "output": result,
                "blocks": blocks,
                "codes": codes[blocks].astype(np.uint16, copy=False),
                "seeds": None if seeds is None else seeds[blocks],
            },
            format=encoding.format,
            layer=encoding.layer,
            length=blocks.size * BLOCK - (-values.size % BLOCK if codes[-1] else 0),
            dtype=float_type(values.dtype) or 0,
            ranks=encoding.ranks,
            divisor=encoding.divisor,
            loss_bound=encoding.loss_bound,
        )
        self._coarse = ffi.gc(ffi.new("ns_refinement *"), lib.ns_refine_free)
        if encoding.refined:
            self._blocks.point("refinement", self._coarse)
        self.runs.append(self._blocks)

    def refine(self) -> Run | None:
        """Sums the remainders of the coarse elements, if there may be any.

        A sum of 0 is usually exact, so those elements are left out, and the last word counts the
        ranks for which one was not.
        """
        coarse = self._coarse
        if coarse.out_of_memory:
            raise MemoryError("no memory is left to refine a sum's small elements")
        if not (coarse.nonzero or coarse.any_zero):
            return None
        buffer = np.empty(lib.NS_REFINE_WORDS * coarse.nonzero + 1, np.uint32)
        words = lib.ns_refine_encode(self._blocks.c, ffi.from_buffer("uint32_t[]", buffer))
        self._fine = fine = buffer[: words + 1]
        fine[-1] = coarse.vanished
        return self.encoding.complete_run(fine, fine)

    def apply_refinement(self) -> Array | None:
        """Returns this rank's remainders of the sums that were 0, if any rank has one."""
        if self._fine is None:
            return None
        lib.ns_refine_decode(self._blocks.c, ffi.from_buffer("uint32_t[]", self._fine))
        if not self._fine[-1]:
            return None
        remainders = np.zeros_like(self._values)
        lib.ns_refine_vanished(self._blocks.c, address(remainders))
        return remainders

    def restore_non_finite(self) -> None:
        if self._non_finite and self.result is not None:
            flagged, counts = self._non_finite
            values = self.result[flagged]
            up, down = counts.astype(np.uint16) > 0, counts > 0xFFFF
            values[up], values[down], values[up & down] = np.inf, -np.inf, np.nan
            self.result[flagged] = values
