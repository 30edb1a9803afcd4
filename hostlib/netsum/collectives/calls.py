"""Every collective, for one rank. Nothing here waits: see stream.Steps.

Each method checks its arguments at once, and returns steps that have not begun.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netsum.codec import dtypes
from netsum.codec.exact import is_exact
from netsum.codec.flat import Flat, Sink, as_reals
from netsum.codec.runs import Array, Run
from netsum.collectives.chunking import Chunker
from netsum.collectives.fusion import Fusion
from netsum.collectives.opening import (
    INLINE_BYTES,
    Collective,
    Opening,
    descriptor,
    list_descriptor,
)
from netsum.collectives.stream import Steps
from netsum.native import lib
from netsum.settings import check_precision
from netsum_protocol.wire import PRIORITY_STEPS_PER_DOUBLING


def _output(array: Array, dtype: dtypes.DType | None = None, size: int | None = None) -> Array:
    if not array.flags.writeable:
        raise ValueError("the result goes into an array that is read-only: pass a copy")
    if dtype is not None and dtypes.number(array.dtype) != dtypes.number(dtype):
        raise TypeError(f"out is {array.dtype}, and the tensor is {dtype}")
    if size is not None and array.size != size:
        raise ValueError(f"out must have {size} elements, not {array.size}")
    return array


def layer_term(layer: int, layers: int) -> int:
    """layers / layer, on the priorities' log scale. Layers count from 1 at the input."""
    return min(255, round(PRIORITY_STEPS_PER_DOUBLING * math.log2(layers / max(layer, 1))))


class Collectives:
    """One rank's collectives, each as a method that checks the call and returns its steps.

    The steps of one must end before those of the next begin.
    """

    def __init__(
        self,
        rank: int,
        world_size: int,
        submit: Callable[[Run], None],
        *,
        precision: str = "single",
        layers: int = 0,
        loss_bound: float = 0.0,
    ) -> None:
        check_precision(precision)
        self.rank, self.world_size, self.precision = rank, world_size, precision
        self.layers = layers
        """The model's depth, or the deepest layer named so far if that is more."""
        self.loss_bound = loss_bound
        self.opening = Opening(rank, world_size, eager=loss_bound > 0)
        self.small_sums: dict[tuple[dtypes.DType, int, str], Any] = {}
        """An ns_small_sum for each dtype, size and op that all_reduce has accepted: under 1,000."""
        self._chunker = Chunker(
            rank=rank,
            world_size=world_size,
            opening=self.opening,
            submit=submit,
            precision=precision,
            loss_bound=loss_bound,
        )
        self._fusion = Fusion(world_size)

    def barrier(self) -> Steps:
        return self._chunker.open(descriptor(Collective.BARRIER))

    def all_reduce(
        self, tensor: Array, op: str = "sum", layer: int | None = None, complete: bool = False
    ) -> Steps:
        call = self._reduction(Collective.ALL_REDUCE, tensor, op, complete)
        reals = as_reals(_output(tensor))
        source = Flat(reals)
        key, fits = (tensor.dtype, tensor.size, op), 0 < tensor.nbytes <= INLINE_BYTES
        if fits and source.direct and key not in self.small_sums and not is_exact(source.dtype, op):
            self.small_sums[key] = self.opening.small_sum(call, reals, self._chunker.divisor(op))
        return self._chunker.reduce(call, source, Sink(source, source), op, self._term(layer))

    def finish_small_sum(self, small: Any, values: Any) -> Steps:
        """The rest of a sum that ns_driver_sum began."""
        yield self.opening.run
        self.opening.check()
        lib.ns_opening_sum(small, values)

    def all_reduce_list(
        self,
        tensors: Sequence[Array],
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Steps:
        layout = self._fusion.layout(tensors, op)
        bound = self.loss_bound if op in ("sum", "avg") else 0.0
        call = list_descriptor(
            count=len(tensors),
            digest=layout.digest,
            op=op,
            precision=self.precision,
            loss_bound=bound,
            complete=complete,
        )
        return self._chunker.reduce_list(call, tensors, layout, op, self._term(layer))

    def reduce(
        self,
        tensor: Array,
        root: int = 0,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Steps:
        call = self._reduction(Collective.REDUCE, tensor, op, complete, self._root(root))
        source = Flat(as_reals(_output(tensor) if root == self.rank else tensor))
        sink = Sink(source, source if root == self.rank else None)
        return self._chunker.reduce(call, source, sink, op, self._term(layer))

    def reduce_scatter(
        self,
        tensor: Array,
        out: Array,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Steps:
        call = self._reduction(Collective.REDUCE_SCATTER, tensor, op, complete)
        if tensor.size % self.world_size:
            raise ValueError(f"{tensor.size} elements do not divide among {self.world_size} ranks")
        into = Flat(as_reals(_output(out, tensor.dtype, tensor.size // self.world_size)))
        if np.shares_memory(tensor, out):
            self._check_in_place(out, np.split(tensor.reshape(-1), self.world_size))
        source = Flat(as_reals(tensor))
        sink = Sink(source, into, self.rank * into.size)
        return self._chunker.reduce(call, source, sink, op, self._term(layer))

    def broadcast(self, tensor: Array, root: int = 0, layer: int | None = None) -> Steps:
        dtype = dtypes.number(tensor.dtype)
        call = descriptor(
            Collective.BROADCAST, dtype=dtype, length=tensor.size, root=self._root(root)
        )
        source = Flat(tensor if root == self.rank else _output(tensor))
        into = None if root == self.rank else source
        return self._chunker.move(call, source, {root: into}, self._term(layer))

    def all_gather(self, tensor: Array, out: Sequence[Array], layer: int | None = None) -> Steps:
        """Returns the steps that copy each rank's tensor to its array in out."""
        call = descriptor(
            Collective.ALL_GATHER, dtype=dtypes.number(tensor.dtype), length=tensor.size
        )
        if len(out) != self.world_size:
            raise ValueError(f"out must have {self.world_size} parts, not {len(out)}")
        if any(np.shares_memory(tensor, part) for part in out):
            self._check_in_place(tensor, out)
        parts = (Flat(_output(part, tensor.dtype, tensor.size)) for part in out)
        return self._chunker.move(call, Flat(tensor), dict(enumerate(parts)), self._term(layer))

    def _check_in_place(self, piece: Array, parts: Sequence[Array]) -> None:
        """Any other overlap would overwrite an input before it is sent."""
        starts = {a.flags.c_contiguous and a.ctypes.data for a in (piece, parts[self.rank])}
        if len(starts) > 1 or False in starts:
            raise ValueError("the tensor and out may overlap only in this rank's own part")

    def _root(self, root: int) -> int:
        if operator.index(root) not in range(self.world_size):
            raise ValueError(f"root is a rank, 0 to {self.world_size - 1}, not {root!r}")
        return root

    def _term(self, layer: int | None) -> int:
        """The layer's term. A layer deeper than any before it deepens the model."""
        if layer is None:
            return 0
        if not 0 <= layer < 1 << 32:
            raise ValueError(f"layer is a whole number from 0 up, not {layer!r}")
        self.layers = max(self.layers, layer, 1)
        return layer_term(layer, self.layers)

    def _reduction(
        self, collective: Collective, tensor: Array, op: str, complete: bool, root: int = 0
    ) -> bytes:
        dtypes.check_reducible(tensor.dtype, op)
        dtype = dtypes.number(tensor.dtype)
        rounded = tensor.dtype.kind not in "biu" and op in ("sum", "avg")
        bound = self.loss_bound if rounded else 0.0
        return descriptor(
            collective,
            dtype=dtype,
            length=tensor.size,
            op=op,
            precision=self.precision,
            root=root,
            loss_bound=bound,
            complete=complete,
        )
