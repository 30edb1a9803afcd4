"""Reductions over hosts, in pieces. docs/numbers.md gives the bounds.

A host's partial sum of floats is never rounded to the tensor's type. It stays a float64, which the
network sends in as few words as it would have sent the tensor, and the total is rounded once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from netsum.codec.dtypes import SHORT_BYTES, Array, DType, float_type
from netsum.codec.runs import address
from netsum.collectives.calls import Call, Checker
from netsum.collectives.descriptors import Collective
from netsum.collectives.plans import BLOCK, INLINE_BYTES
from netsum.hierarchy.concatenation import Concatenation
from netsum.hierarchy.delivery import Delivery
from netsum.hierarchy.flat import Flat, as_reals
from netsum.hierarchy.hosts import Hosts
from netsum.hierarchy.moves import gather
from netsum.hierarchy.stages import Piece, Stages
from netsum.native import ffi, lib
from netsum_protocol.wire import MAX_RANKS

_PIECE = 1 << 17
"""Elements, and a whole number of blocks."""
_SHRINK = 2.0**-lib.NS_SHRINK_BITS
_HUGE = float(np.finfo(np.float64).max) * _SHRINK
"""No sum of smaller values overflows."""
_UNSCANNED = 512
"""For so few float64 elements, sending them twice is quicker than asking whether any is huge."""


def precision_between(hosts: Hosts, precision: str) -> str:
    """The precision at which the hosts' sums keep the bound that the group has promised.

    A step suits the fullest host's sum. That may be too coarse if most other hosts are near empty.
    """
    headroom = 1 << (hosts.count - 1).bit_length() + (hosts.count > MAX_RANKS)
    if hosts.count * headroom * hosts.fullest < 2 * hosts.world_size**2:
        return precision
    return "single" if precision == "half" else "high"


@dataclass(frozen=True)
class _Way:
    """How a tensor is reduced. Those of a list that are alike in this travel together."""

    dtype: DType
    rounded: bool
    """Whether it is a sum of floats."""
    small: bool = False
    """Whether every rank gets every other's elements, and adds them in rank order."""
    narrow: bool = False
    """As in Call."""


def _way(tensor: Array, op: str, precision: str) -> _Way:
    dtype = tensor.dtype if tensor.dtype.isnative else tensor.dtype.newbyteorder("=")
    if op not in ("sum", "avg") or float_type(dtype) is None:
        return _Way(dtype, rounded=False)
    least = {"half": INLINE_BYTES, "single": SHORT_BYTES}.get(precision, tensor.nbytes)
    narrow = dtype.itemsize < 8 and tensor.nbytes > least
    return _Way(dtype, True, tensor.nbytes <= INLINE_BYTES, narrow)


def reduce(stages: Stages, call: Call, precision: str) -> None:
    """Any reduction. precision is that between the hosts."""
    tensors = [as_reals(tensor) for tensor in call.inputs if tensor.size]
    if not tensors:
        return
    if call.collective == Collective.ALL_REDUCE_LIST:
        alike: dict[_Way, list[Array]] = {}
        for tensor in tensors:
            alike.setdefault(_way(tensor, call.op, precision), []).append(tensor)
    else:
        alike = {_way(tensors[0], call.op, precision): tensors}
    reductions = [_Reduction(stages, call, way, arrays) for way, arrays in alike.items()]
    several = len(reductions) > 1 or reductions[0].several
    stages.pipeline((piece for each in reductions for piece in each.pieces()), several)


def _any_huge(stages: Stages, arrays: Sequence[Array]) -> bool:
    """Whether any rank has a float64 that a host's sum might carry out of range."""
    with np.errstate(invalid="ignore"):
        flag = np.array([not all(a.min() > -_HUGE and a.max() < _HUGE for a in arrays)])
    stages.on_host("all_reduce", [flag], [flag], "max")
    stages.wait(stages.across(lambda check: check.all_reduce(flag, "max")))
    stages.down(flag)
    return bool(flag[0])


class _Reduction:
    """One rank's part in reducing tensors that travel in one way."""

    def __init__(self, stages: Stages, call: Call, way: _Way, arrays: Sequence[Array]) -> None:
        self._stages, self._way = stages, way
        hosts, blocks = stages.hosts, way.rounded and not way.small
        self._alignment = BLOCK if blocks else 1
        self._source = source = Concatenation(arrays, self._alignment)
        self._delivery = Delivery(stages, call, source)
        self._feedback = None if call.feedback is None else Flat(call.feedback)
        self._divisor = hosts.world_size if call.op == "avg" else 1
        self._op = "sum" if call.op == "avg" else call.op
        self._guarded = blocks and way.dtype.itemsize == 8
        """Whether a shrunk copy is summed too, for elements whose partial sums overflow."""
        if self._guarded and source.size > _UNSCANNED:
            self._guarded = _any_huge(stages, arrays)
        self._step = _PIECE // (hosts.world_size if way.small else 1 + self._guarded)
        self.several = source.size > self._step

    def pieces(self) -> Iterator[Piece]:
        size, step = self._source.size, self._step
        piece = self._small_piece if self._way.small else self._piece
        return (piece(at, min(at + step, size)) for at in range(0, size, step))

    def _read(self, start: int, stop: int) -> Array:
        """A piece of the input, with any feedback added in the input's type."""
        values = self._source.read(start, stop)
        if not self._feedback:
            return values
        with np.errstate(all="ignore"):
            return np.asarray(values + self._feedback.read(start, stop), values.dtype)

    def _small_piece(self, start: int, stop: int) -> Piece:
        values = self._read(start, stop)
        table = np.array((yield from gather(self._stages, values.view(np.uint8))))
        rows, result = table.view(values.dtype), np.empty_like(values)
        for at in range(0, values.size, BLOCK):
            first, out = address(rows[0, at:]), result[at : at + BLOCK]
            dtype, stride = float_type(values.dtype), values.nbytes
            lib.ns_sum_small(dtype, first, stride, len(rows), out.size, self._divisor, address(out))
        self._delivery.write(start, result)

    def _piece(self, start: int, stop: int) -> Piece:
        stages, owners = self._stages, self._delivery.owners(start, stop)
        totals = self._up(self._read(start, stop))
        work = stages.across(partial(self._across, totals=totals, owners=owners))
        yield
        stages.wait(work)
        self._delivery.down(start, stop, partial(self._finish, totals))

    def _up(self, values: Array) -> Array:
        """Returns the host's totals on its leader: a row, and if it is guarded a shrunk one."""
        stages, way, size = self._stages, self._way, values.size
        if self._divisor > 1 and not way.rounded:
            values = values.astype(np.uint64 if way.dtype == np.uint64 else np.int64)
        inputs = [values]
        if self._guarded:
            with np.errstate(all="ignore"):
                inputs.append(values * _SHRINK)
        # Whole blocks, or the network would sum a tensor's last few elements in another way.
        width = size + -size % self._alignment if stages.hosts.leads else 0
        totals = np.empty((len(inputs), width), np.float64 if way.rounded else values.dtype)
        totals[:, size:] = 0
        for mine, row in zip(inputs, totals, strict=True):
            if mine.dtype == totals.dtype:
                stages.on_host("reduce", [mine], [row[:size]] if width else [], self._op)
            else:
                self._sum_wide(mine, row[:size])
        return totals

    def _sum_wide(self, values: Array, total: Array) -> None:
        """Each rank sums a slice in float64, and the leader gathers the slices."""
        stages, ranks = self._stages, len(self._stages.hosts.local)
        if spare := -values.size % ranks:
            values = np.concatenate([values, np.zeros(spare, values.dtype)])
        part = np.empty(values.size // ranks)
        stages.on_host("reduce_scatter", [values], [part], "sum")
        if not stages.hosts.leads:
            stages.on_host("gather", [part], [])
        elif spare:
            stages.on_host("gather", [part], [padded := np.empty(values.size)])
            total[:] = padded[:-spare]
        else:
            stages.on_host("gather", [part], [total])

    def _across(self, check: Checker, totals: Array, owners: set[int]) -> Call:
        if len(owners) == 1:
            call = check.reduce(totals, min(owners), self._op)
        else:
            call = check.all_reduce(totals, self._op)
        call.narrow = self._way.narrow
        return call

    def _finish(self, totals: Array, result: Array) -> None:
        """totals is what _up returned, summed over the hosts."""
        total, divisor = totals[0], self._divisor
        if self._way.rounded:
            sums = [ffi.cast("double *", address(row)) for row in totals]
            shrunk, dtype = sums[1] if self._guarded else ffi.NULL, float_type(result.dtype)
            lib.ns_round_sums(dtype, sums[0], shrunk, result.size, divisor, address(result))
        elif divisor > 1:
            result[:] = (total - np.fmod(total, divisor)) // divisor
        else:
            result[:] = total
