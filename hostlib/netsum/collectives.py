"""Every collective as runs of chunks, for one rank. Nothing here waits: see stream.Steps.

Each method checks its arguments at once, and returns steps that have not begun.
"""

import math
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from netsum import dtypes
from netsum.blocks import BLOCK, BlockSum
from netsum.errors import MismatchError
from netsum.exact import Coding, coding
from netsum.flat import Flat, Sink, as_reals
from netsum.fusion import Batch, Fusion, Layout, difference
from netsum.native import lib
from netsum.opening import (
    CARGO_BYTES,
    PRECISIONS,
    Collective,
    Opening,
    descriptor,
    list_descriptor,
)
from netsum.runs import Array, Run, address, raw_run
from netsum.stream import Steps, Stream
from netsum_protocol.wire import PRIORITY_STEPS_PER_DOUBLING

_SEGMENT_BYTES = 1 << 20
_MEMBERS_COMPARED = 1024
_CODES = np.dtype(np.uint16)


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS[1:]:
        raise ValueError(f'precision is "single", "high" or "half", not {precision!r}')


def _segments(flat: Flat, bytes_each: int) -> Iterator[tuple[int, int]]:
    step = max(1, _SEGMENT_BYTES // bytes_each)
    return ((start, min(start + step, flat.size)) for start in range(0, flat.size, step))


def _output(array: Array, dtype: dtypes.DType | None = None, size: int | None = None) -> Array:
    if not array.flags.writeable:
        raise ValueError("the result goes into an array that is read-only: pass a copy")
    if dtype is not None and dtypes.number(array.dtype) != dtypes.number(dtype):
        raise TypeError(f"out is {array.dtype}, and the tensor is {dtype}")
    if size is not None and array.size != size:
        raise ValueError(f"out must have {size} elements, not {array.size}")
    return array


class Collectives:
    """One collective at a time: the steps of one end before those of the next begin."""

    def __init__(
        self,
        rank: int,
        world_size: int,
        submit: Callable[[Run], None],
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
        self._submit = submit
        self._sums = 0
        self._fusion = Fusion(world_size)

    def barrier(self) -> Steps:
        return self._open(descriptor(Collective.BARRIER))

    def all_reduce(
        self, tensor: Array, op: str = "sum", layer: int | None = None, complete: bool = False
    ) -> Steps:
        call = self._reduction(Collective.ALL_REDUCE, tensor, op, complete)
        reals = as_reals(_output(tensor))
        source = Flat(reals)
        key, fits = (tensor.dtype, tensor.size, op), 0 < tensor.nbytes <= CARGO_BYTES
        if fits and source.direct and key not in self.small_sums and not coding(source.dtype, op):
            self.small_sums[key] = self.opening.small_sum(call, reals, self._divisor(op))
        return self._reduce(call, source, Sink(source, source), op, self._term(layer))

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
        call = list_descriptor(len(tensors), layout.digest, op, self.precision, bound, complete)
        return self._reduce_list(call, tensors, layout, op, self._term(layer))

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
        return self._reduce(call, source, sink, op, self._term(layer))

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
        return self._reduce(call, source, sink, op, self._term(layer))

    def broadcast(self, tensor: Array, root: int = 0, layer: int | None = None) -> Steps:
        dtype = dtypes.number(tensor.dtype)
        call = descriptor(Collective.BROADCAST, dtype, tensor.size, root=self._root(root))
        source = Flat(tensor if root == self.rank else _output(tensor))
        into = None if root == self.rank else source
        return self._move(call, source, {root: into}, self._term(layer))

    def all_gather(self, tensor: Array, out: Sequence[Array], layer: int | None = None) -> Steps:
        """out has an array for each rank."""
        call = descriptor(Collective.ALL_GATHER, dtypes.number(tensor.dtype), tensor.size)
        if len(out) != self.world_size:
            raise ValueError(f"out must have {self.world_size} parts, not {len(out)}")
        if any(np.shares_memory(tensor, part) for part in out):
            self._check_in_place(tensor, out)
        parts = (Flat(_output(part, tensor.dtype, tensor.size)) for part in out)
        return self._move(call, Flat(tensor), dict(enumerate(parts)), self._term(layer))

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
        """layers / layer, on the priorities' log scale. Layers count from 1 at the input."""
        if layer is None:
            return 0
        if not 0 <= layer < 1 << 32:
            raise ValueError(f"layer is a whole number from 0 up, not {layer!r}")
        self.layers = max(self.layers, layer, 1)
        return min(255, round(PRIORITY_STEPS_PER_DOUBLING * math.log2(self.layers / max(layer, 1))))

    def _reduction(
        self, collective: Collective, tensor: Array, op: str, complete: bool, root: int = 0
    ) -> bytes:
        dtypes.check_reducible(tensor.dtype, op)
        dtype = dtypes.number(tensor.dtype)
        rounded = tensor.dtype.kind not in "biu" and op in ("sum", "avg")
        bound = self.loss_bound if rounded else 0.0
        return descriptor(collective, dtype, tensor.size, op, self.precision, root, bound, complete)

    def _divisor(self, op: str) -> int:
        return self.world_size if op == "avg" else 1

    def _open(self, call: bytes, cargo: bytes = b"", layer: int = 0) -> Steps:
        """It has its call's layer, or a front layer would wait in the lowest queue to begin."""
        run = self.opening.run
        self.opening.fill(call, cargo)
        run.c.layer = layer
        self._submit(run)
        yield run
        run.c.layer = 0  # for ns_driver_sum
        self.opening.check()

    def _reduce(
        self, call: bytes, source: Flat, sink: Sink, op: str, layer: int, seeds: Array | None = None
    ) -> Steps:
        exact, divisor = coding(source.dtype, op), self._divisor(op)
        if source.size * source.dtype.itemsize <= CARGO_BYTES:
            values = source.read(0, source.size)
            yield from self._open(call, values.tobytes(), layer)
            if values.size and (result := sink.room(0, values)) is not None:
                self._reduce_cargo(call, exact, divisor, result)
                sink.commit(0, result)
        elif self.world_size == 1:
            yield from self._open(call)
            for start, stop in _segments(source, source.dtype.itemsize):
                sink.commit(start, source.read(start, stop))
        elif exact:
            yield from self._open(call, layer=layer)
            yield from self._reduce_exactly(exact, source, sink, layer)
        else:
            block_sum = BlockSum(
                source, sink, self.rank, self.world_size, divisor, self.precision, layer,
                self._sums, self._submit, seeds,
            )  # fmt: skip
            yield from self._open(call, block_sum.first_codes.tobytes(), layer)
            if self.loss_bound and not self.opening.wanted_complete():
                block_sum.loss_bound = self.loss_bound
            self._sums += 1
            yield from block_sum.steps(self.opening.cargo(_CODES, block_sum.first_codes.size))

    def _reduce_list(
        self, call: bytes, tensors: Sequence[Array], layout: Layout, op: str, layer: int
    ) -> Steps:
        """Each part opens with the whole list's digest, so the first finds any mismatch."""
        before = self._sums
        try:
            if not layout.parts:
                yield from self._open(call)
            for part in layout.parts:
                if isinstance(part, Batch):
                    values, seeds = part.pack(tensors), np.asarray(part.seeds)
                    self._sums = before
                else:
                    values, seeds = as_reals(tensors[part]), None
                    self._sums = before + layout.sums[part]
                if isinstance(part, Batch) and part.small and values.nbytes > CARGO_BYTES:
                    yield from self._sum_in_rank_order(call, values, op, layer)
                else:
                    source = Flat(values)
                    yield from self._reduce(call, source, Sink(source, source), op, layer, seeds)
                if isinstance(part, Batch):
                    part.unpack(tensors)
            self._sums = before + layout.sums[-1]
        except MismatchError:
            if self.opening.only_lengths_differ():
                yield from self._compare(layout.members)
            raise

    def _compare(self, members: Array) -> Steps:
        for first in range(0, len(members), _MEMBERS_COMPARED):
            rows = yield from self._gather(members[first : first + _MEMBERS_COMPARED])
            if found := difference(rows, first):
                raise MismatchError(found)

    def _gather(self, mine: Array, layer: int = 0) -> Generator[Run, None, Array]:
        rows = np.empty((self.world_size, *mine.shape), mine.dtype)
        start, eager = self.rank * mine.nbytes, self.loss_bound > 0
        run = raw_run(mine, rows, rows.nbytes, start, layer=layer, eager=eager)
        self._submit(run)
        yield run
        return rows

    def _sum_in_rank_order(self, call: bytes, values: Array, op: str, layer: int) -> Steps:
        yield from self._open(call, layer=layer)
        rows = yield from self._gather(values, layer)
        dtype, divisor = dtypes.float_type(values.dtype), self._divisor(op)
        for at in range(0, values.size, BLOCK):
            first, out = address(rows[0, at:]), values[at : at + BLOCK]
            lib.ns_sum_small(
                dtype, first, values.nbytes, len(rows), out.size, divisor, address(out)
            )

    def _reduce_cargo(self, call: bytes, exact: Coding | None, divisor: int, result: Array) -> None:
        if exact:
            result[:] = exact.reduce(self.opening.cargo(result.dtype, result.size))
        else:
            lib.ns_opening_sum(self.opening.small_sum(call, result, divisor), address(result))

    def _reduce_exactly(self, exact: Coding, source: Flat, sink: Sink, layer: int) -> Steps:
        def finish(start: int, words: Array, result: Array | None) -> None:
            if result is not None:
                result[:] = exact.decode(words)
                sink.commit(start, result)

        stream = Stream(self._submit)
        for start, stop in _segments(source, max(4, source.dtype.itemsize)):
            values = source.read(start, stop)
            words, result = exact.encode(values), sink.room(start, values)
            run = raw_run(words, words, words.nbytes, op=exact.op, layer=layer)
            yield from stream.add([run], words.nbytes, partial(finish, start, words, result))
        yield from stream.drain()

    def _move(self, call: bytes, source: Flat, into: dict[int, Flat | None], layer: int) -> Steps:
        """Copies the source of each rank in into to the place given for it, if any."""
        itemsize = source.dtype.itemsize
        if source.size * itemsize <= CARGO_BYTES:
            yield from self._open(call, source.read(0, source.size).tobytes(), layer)
            if source.size * itemsize:
                rows = self.opening.cargo(source.dtype, source.size)
                for sender, place in into.items():
                    if place:
                        place.write(0, rows[sender])
            return
        yield from self._open(call, layer=layer)
        stream = Stream(self._submit)
        for sender, place in into.items():
            for start, stop in _segments(source, itemsize):
                values = source.read(start, stop) if sender == self.rank else None
                room = place.room(start, stop) if place else None
                size = (stop - start) * itemsize
                finish = partial(Sink(place, place).commit, start, room) if place else lambda: None
                yield from stream.add([raw_run(values, room, size, layer=layer)], size, finish)
        yield from stream.drain()
