"""Sums over hosts at quarter precision, in pieces.

A host sums its ranks' tensors into float32, and its leader quantises that with its own feedback. A
lane is therefore divided among the hosts. The other ranks hand over any feedback that they hold,
as after a move from other hosts, and are left with zeros.
"""

from functools import partial

import numpy as np

from netsum.codec.dtypes import Array, float_type
from netsum.codec.runs import address
from netsum.collectives.calls import Call, Checker
from netsum.hierarchy.concatenation import Concatenation
from netsum.hierarchy.delivery import Delivery
from netsum.hierarchy.flat import Flat
from netsum.hierarchy.stages import Piece, Stages
from netsum.native import ffi, lib

_PIECE = 1 << 18
"""Elements, and a whole number of blocks."""


def reduce(stages: Stages, call: Call) -> None:
    """An all_reduce or a reduce_scatter whose Call is quarter."""
    reduction, size = _Reduction(stages, call), call.inputs[0].size
    pieces = (reduction.piece(at, min(at + _PIECE, size)) for at in range(0, size, _PIECE))
    stages.pipeline(pieces, several=size > _PIECE)


class _Reduction:
    """One rank's part in such a call."""

    def __init__(self, stages: Stages, call: Call) -> None:
        self._stages, self._source = stages, Concatenation(call.inputs)
        self._delivery = Delivery(stages, call, self._source)
        self._feedback = None if call.feedback is None else Flat(call.feedback)
        self._divisor = stages.hosts.world_size if call.op == "avg" else 1
        self._seed = call.seed

    def piece(self, start: int, stop: int) -> Piece:
        stages, leads = self._stages, self._stages.hosts.leads
        values = self._source.read(start, stop).astype(np.float32, copy=False)
        feedback = self._feedback.read(start, stop) if self._feedback else None
        if not leads and feedback is not None:
            if feedback.any():
                with np.errstate(all="ignore"):
                    values = values + feedback
            else:
                feedback = None
        total = np.empty(values.size if leads else 0, np.float32)
        stages.on_host("reduce", [values], [total] if leads else [], "sum")
        del values
        work = stages.across(partial(self._across, start, total, feedback))
        yield
        stages.wait(work)
        self._delivery.down(start, stop, partial(self._finish, total))
        stages.confirm()
        if self._feedback and feedback is not None:
            if not leads:
                feedback[:] = 0
            self._feedback.commit(start, feedback)

    def _across(self, start: int, total: Array, feedback: Array | None, check: Checker) -> Call:
        owners = self._delivery.owners(start, start + total.size)
        seed = None if self._seed is None else self._seed + start
        if len(owners) > 1:
            return check.all_reduce(total, precision="quarter", feedback=feedback, seed=seed)
        return check.reduce(total, min(owners), precision="quarter", feedback=feedback, seed=seed)

    def _finish(self, total: Array, result: Array) -> None:
        if self._divisor == 1 and result.dtype == total.dtype:
            result[:] = total
            return
        wide, dtype = ffi.from_buffer("double[]", total.astype(float)), float_type(result.dtype)
        lib.ns_round_sums(dtype, wide, ffi.NULL, result.size, self._divisor, address(result))
