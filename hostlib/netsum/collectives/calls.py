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
from netsum.collectives.descriptors import (
    SEEDS,
    Collective,
    at_quarter_precision,
    descriptor,
    list_descriptor,
)
from netsum.settings import check_precision, plain_precision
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
    quarter: bool = False
    """It is a long sum of floats that travels at quarter precision wherever it crosses a link."""
    feedback: Array | None = None
    """Added to the input. It is left with what this rank did not send: zeros, if it sent all."""
    seed: int | None = None
    """Of a quarter call's rotation and dither. With None, the group counts such calls."""


def _output(array: Array, dtype: dtypes.DType | None = None, size: int | None = None) -> Array:
    if not array.flags.writeable:
        raise ValueError("the result goes into an array that is read-only: pass a copy")
    if dtype is not None and dtypes.number(array.dtype) != dtypes.number(dtype):
        raise TypeError(f"out is {array.dtype}, and the tensor is {dtype}")
    if size is not None and array.size != size:
        raise ValueError(f"out must have {size} elements, not {array.size}")
    return array


def _is_expanded(array: Array) -> bool:
    if 0 not in array.strides or not array.size:
        return False
    return any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))


def _check_not_expanded(results: Sequence[Array]) -> None:
    """A reduction would read its own results back as inputs."""
    for array in results:
        if _is_expanded(array):
            raise ValueError(
                "the result goes into a tensor whose elements share memory, as after expand: "
                "pass a copy"
            )


def _feedback(feedback: object, call: Call) -> Array:
    tensor, op = call.inputs[0], call.op
    if not isinstance(feedback, np.ndarray) or feedback.dtype.name != "float32":
        kind = feedback.dtype if isinstance(feedback, np.ndarray) else type(feedback).__name__
        raise TypeError(f"feedback is a NumPy array of float32, not {kind}")
    if tensor.dtype.name not in dtypes.NARROW_FLOATS:
        raise TypeError(f"feedback is for float32, float16 and bfloat16, not {tensor.dtype}")
    if op not in ("sum", "avg"):
        raise ValueError(f'feedback is for op="sum" and op="avg", not {op!r}')
    if feedback.size != tensor.size:
        raise ValueError(
            f"feedback must have the tensor's {tensor.size} elements, not {feedback.size}"
        )
    if not feedback.flags.writeable or _is_expanded(feedback):
        raise ValueError("feedback is written to, so it cannot be read-only or expanded")
    if any(np.shares_memory(feedback, array) for array in (tensor, *call.outputs)):
        raise ValueError("feedback overlaps the tensor or out: give it an array of its own")
    return np.asarray(feedback)


def _seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"seed is a whole number, not {seed!r}")
    return int(seed) % SEEDS


def _may_be_lossy(call: Call) -> bool:
    tensor = call.inputs[0]
    floats = call.op in ("sum", "avg") and tensor.dtype.name in dtypes.NARROW_FLOATS
    return floats and tensor.nbytes > dtypes.SHORT_BYTES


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
        self.rank, self.world_size, self.precision = rank, world_size, plain_precision(precision)
        self._with_feedback = precision
        """The precision of a call that passes feedback, and names none."""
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
        self,
        tensor: Array,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
        precision: str | None = None,
        feedback: Array | None = None,
        seed: int | None = None,
    ) -> Call:
        call = self._reduction(Collective.ALL_REDUCE, tensor, op, complete)
        call.outputs = (_output(tensor),)
        return self._finished(call, layer, precision, feedback, seed)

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
        precision: str | None = None,
        feedback: Array | None = None,
        seed: int | None = None,
    ) -> Call:
        call = self._reduction(Collective.REDUCE, tensor, op, complete, self._root(root))
        call.outputs = (_output(tensor),) if root == self.rank else ()
        return self._finished(call, layer, precision, feedback, seed)

    def reduce_scatter(
        self,
        tensor: Array,
        out: Array,
        op: str = "sum",
        layer: int | None = None,
        complete: bool = False,
        precision: str | None = None,
        feedback: Array | None = None,
        seed: int | None = None,
    ) -> Call:
        call = self._reduction(Collective.REDUCE_SCATTER, tensor, op, complete)
        if tensor.size % self.world_size:
            raise ValueError(f"{tensor.size} elements do not divide among {self.world_size} ranks")
        call.outputs = (_output(out, tensor.dtype, tensor.size // self.world_size),)
        if np.shares_memory(tensor, out):
            self._check_in_place(out, np.split(tensor.reshape(-1), self.world_size))
        return self._finished(call, layer, precision, feedback, seed)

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
    ) -> Call:
        dtypes.check_reducible(tensor.dtype, op)
        rounded = tensor.dtype.kind not in "biu" and op in ("sum", "avg")
        packed = descriptor(
            collective,
            dtype=dtypes.number(tensor.dtype),
            length=tensor.size,
            op=op,
            precision=self.precision,
            root=root,
            loss_bound=self.loss_bound if rounded else 0.0,
            complete=complete,
        )
        return Call(collective, packed, (tensor,), (), op, root)

    def _finished(
        self,
        call: Call,
        layer: int | None,
        precision: str | None,
        feedback: Array | None,
        seed: int | None,
    ) -> Call:
        """A reduction whose outputs are set, with the rest of its arguments."""
        _check_not_expanded(call.outputs)
        if feedback is not None:
            call.feedback = _feedback(feedback, call)
            precision = self._with_feedback if precision is None else precision
        if precision not in (None, "quarter", self.precision):
            raise ValueError(
                f'a call\'s precision is "quarter" or its group\'s "{self.precision}", not '
                f"{precision!r}: join chooses among the others"
            )
        if seed is not None:
            seed = _seed(seed)
        if precision == "quarter" and _may_be_lossy(call):
            call.quarter, call.seed = True, seed
            call.descriptor = at_quarter_precision(call.descriptor, seed)
        call.layer = self._term(layer)
        return call
