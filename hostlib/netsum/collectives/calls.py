"""Checks the arguments of each collective, and makes of them a record that any backend can run."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from netsum.codec import dtypes
from netsum.codec.dtypes import Array
from netsum.collectives.descriptors import Collective, descriptor, list_descriptor
from netsum.settings import check_precision
from netsum_protocol.wire import PRIORITY_STEPS_PER_DOUBLING

if TYPE_CHECKING:
    from netsum.collectives.fusion import Fusion, Layout


@dataclass(slots=True)
class Call:
    """One rank's call of a collective, checked. Its arrays may have any layout and byte order."""

    collective: Collective
    descriptor: bytes
    inputs: Sequence[Array] = ()
    """The tensor, or the tensors of a list. A broadcast has it on every rank."""
    outputs: Sequence[Array] = ()
    """What this rank writes: its inputs, reduce_scatter's out, all_gather's parts, or nothing."""
    op: str = ""
    root: int = 0
    layer: int = 0
    """The layer's term of the priority."""
    layout: "Layout | None" = None
    """Of a list."""
    narrow: bool = False
    """Its float64 elements are sums of narrower floats, and travel as a long tensor of those."""


def _output(array: Array, dtype: dtypes.DType | None = None, size: int | None = None) -> Array:
    if not array.flags.writeable:
        raise ValueError("the result goes into an array that is read-only: pass a copy")
    if dtype is not None and dtypes.number(array.dtype) != dtypes.number(dtype):
        raise TypeError(f"out is {array.dtype}, and the tensor is {dtype}")
    if size is not None and array.size != size:
        raise ValueError(f"out must have {size} elements, not {array.size}")
    return array


def _check_not_expanded(results: Sequence[Array]) -> None:
    """A reduction would read its own results back as inputs."""
    for array in results:
        if 0 not in array.strides or not array.size:
            continue
        if any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)):
            raise ValueError(
                "the result goes into a tensor whose elements share memory, as after expand: "
                "pass a copy"
            )


def layer_term(layer: int, layers: int) -> int:
    """layers / layer, on the priorities' log scale. Layers count from 1 at the input."""
    return min(255, round(PRIORITY_STEPS_PER_DOUBLING * math.log2(layers / max(layer, 1))))


class Checker:
    """A method for each collective, which returns a Call or raises TypeError or ValueError."""

    def __init__(
        self,
        rank: int,
        world_size: int,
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

    @cached_property
    def _fusion(self) -> "Fusion":
        from netsum.collectives.fusion import Fusion  # It loads the native library.

        return Fusion(self.world_size)

    def barrier(self) -> Call:
        return Call(Collective.BARRIER, descriptor(Collective.BARRIER))

    def all_reduce(
        self, tensor: Array, op: str = "sum", layer: int | None = None, complete: bool = False
    ) -> Call:
        kind = Collective.ALL_REDUCE
        packed, tensors = self._reduction(kind, tensor, op, complete), (_output(tensor),)
        _check_not_expanded(tensors)
        return Call(kind, packed, tensors, tensors, op, 0, self._term(layer))

    def all_reduce_list(
        self,
        tensors: Sequence[Array],
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Call:
        layout = self._fusion.layout(tensors, op)
        _check_not_expanded(tensors)
        packed = list_descriptor(
            count=len(tensors),
            digest=layout.digest,
            op=op,
            precision=self.precision,
            loss_bound=self.loss_bound if op in ("sum", "avg") else 0.0,
            complete=complete,
        )
        kind = Collective.ALL_REDUCE_LIST
        return Call(kind, packed, tensors, tensors, op, 0, self._term(layer), layout)

    def reduce(
        self,
        tensor: Array,
        root: int = 0,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Call:
        packed = self._reduction(Collective.REDUCE, tensor, op, complete, self._root(root))
        outputs = (_output(tensor),) if root == self.rank else ()
        _check_not_expanded(outputs)
        return Call(Collective.REDUCE, packed, (tensor,), outputs, op, root, self._term(layer))

    def reduce_scatter(
        self,
        tensor: Array,
        out: Array,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
    ) -> Call:
        kind = Collective.REDUCE_SCATTER
        packed = self._reduction(kind, tensor, op, complete)
        if tensor.size % self.world_size:
            raise ValueError(f"{tensor.size} elements do not divide among {self.world_size} ranks")
        _check_not_expanded([_output(out, tensor.dtype, tensor.size // self.world_size)])
        if np.shares_memory(tensor, out):
            self._check_in_place(out, np.split(tensor.reshape(-1), self.world_size))
        return Call(kind, packed, (tensor,), (out,), op, 0, self._term(layer))

    def broadcast(self, tensor: Array, root: int = 0, layer: int | None = None) -> Call:
        kind, dtype = Collective.BROADCAST, dtypes.number(tensor.dtype)
        packed = descriptor(kind, dtype=dtype, length=tensor.size, root=self._root(root))
        outputs = () if root == self.rank else (_output(tensor),)
        return Call(kind, packed, (tensor,), outputs, "", root, self._term(layer))

    def all_gather(self, tensor: Array, out: Sequence[Array], layer: int | None = None) -> Call:
        """out has an array for each rank's tensor."""
        kind = Collective.ALL_GATHER
        packed = descriptor(kind, dtype=dtypes.number(tensor.dtype), length=tensor.size)
        if len(out) != self.world_size:
            raise ValueError(f"out must have {self.world_size} parts, not {len(out)}")
        if any(np.shares_memory(tensor, part) for part in out):
            self._check_in_place(tensor, out)
        parts = [_output(part, tensor.dtype, tensor.size) for part in out]
        return Call(kind, packed, (tensor,), parts, "", 0, self._term(layer))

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
