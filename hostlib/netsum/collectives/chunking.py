"""Cuts a call that has been checked into runs of chunks, behind its opening."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from netsum.codec import dtypes
from netsum.codec.exact import coding, is_exact, magnitude_bits
from netsum.codec.flat import Flat, Sink, as_reals
from netsum.codec.runs import Array, Run, address, raw_run
from netsum.codec.segments import BLOCK, Encoding, block_codes
from netsum.collectives.block_sum import FIRST_SEGMENT, SHORT_BYTES, BlockSum
from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective, only_lengths_differ, wanted_complete
from netsum.collectives.fusion import Batch, Layout, difference
from netsum.collectives.opening import INLINE_BYTES, Opening
from netsum.collectives.stream import Steps, Stream
from netsum.errors import MismatchError
from netsum.native import lib

_SEGMENT_BYTES = 1 << 20
_MEMBERS_COMPARED = 1024
_CODES = np.dtype(np.uint16)
_FORMATS = {"half": lib.NS_HALF, "single": lib.NS_SINGLE, "high": lib.NS_DOUBLE}


def _segments(flat: Flat, bytes_each: int) -> Iterator[tuple[int, int]]:
    step = max(1, _SEGMENT_BYTES // bytes_each)
    return ((start, min(start + step, flat.size)) for start in range(0, flat.size, step))


class Chunker:
    """The part of a collective that moves data: it opens the call, and submits its runs.

    In each method, call is the call's descriptor, and layer is the layer's term of the priority.
    """

    def __init__(
        self,
        *,
        rank: int,
        world_size: int,
        submit: Callable[[Run], None],
        precision: str = "single",
        loss_bound: float = 0.0,
    ) -> None:
        self.rank, self.world_size = rank, world_size
        self.opening = Opening(rank, world_size, eager=loss_bound > 0)
        self.small_sums: dict[tuple[dtypes.DType, int, str], Any] = {}
        """An ns_small_sum for each dtype, size and op that all_reduce has accepted: under 1,000."""
        self.precision, self.loss_bound = precision, loss_bound
        self._submit = submit
        self._sums = 0

    def steps(self, call: Call) -> Steps:
        """Returns a call's steps. Those of one call must end before those of the next begin."""
        kind, packed, op, layer = call.collective, call.descriptor, call.op, call.layer
        if kind == Collective.BARRIER:
            return self.open(packed)
        if call.layout:
            return self.reduce_list(packed, call.inputs, call.layout, op, layer)
        tensor = call.inputs[0]
        if kind == Collective.ALL_GATHER:
            return self.move(packed, Flat(tensor), dict(enumerate(map(Flat, call.outputs))), layer)
        if kind == Collective.BROADCAST:
            source = Flat(tensor)
            return self.move(packed, source, {call.root: source if call.outputs else None}, layer)
        source = Flat(reals := as_reals(tensor))
        if kind == Collective.REDUCE_SCATTER:
            into = Flat(as_reals(call.outputs[0]))
            return self.reduce(packed, source, Sink(source, into, self.rank * into.size), op, layer)
        key, fits = (tensor.dtype, tensor.size, op), 0 < tensor.nbytes <= INLINE_BYTES
        fits &= kind == Collective.ALL_REDUCE and source.direct and key not in self.small_sums
        if fits and not is_exact(source.dtype, op):
            self.small_sums[key] = self.opening.small_sum(packed, reals, self.divisor(op))
        sink = Sink(source, source if call.outputs else None)
        if call.narrow:
            return self._sum_blocks(packed, source, sink, op, layer, None, narrow=True)
        return self.reduce(packed, source, sink, op, layer)

    def finish_small_sum(self, small: Any, values: Any) -> Steps:
        """The rest of a sum that ns_driver_sum began."""
        yield self.opening.run
        self.opening.check()
        lib.ns_opening_sum(small, values)

    def divisor(self, op: str) -> int:
        return self.world_size if op == "avg" else 1

    def open(self, call: bytes, inline: bytes = b"", layer: int = 0) -> Steps:
        """Exchanges descriptors and inline data, and raises MismatchError if the calls differ.

        The opening has its call's layer, or a front layer would wait in the lowest queue to begin.
        """
        run = self.opening.run
        self.opening.fill(call, inline)
        run.c.layer = layer
        self._submit(run)
        yield run
        run.c.layer = 0  # for ns_driver_sum
        self.opening.check()

    def reduce(
        self, call: bytes, source: Flat, sink: Sink, op: str, layer: int, batch: Batch | None = None
    ) -> Steps:
        """Reduces source into sink: inline if it is tiny, and else exactly or in blocks."""
        if source.size * source.dtype.itemsize <= INLINE_BYTES:
            values = source.read(0, source.size)
            yield from self.open(call, values.tobytes(), layer)
            if values.size and (result := sink.buffer(0, values)) is not None:
                self._reduce_inline(call, op, result)
                sink.commit(0, result)
        elif self.world_size == 1:
            yield from self.open(call)
            for start, stop in _segments(source, source.dtype.itemsize):
                sink.commit(start, source.read(start, stop))
        elif is_exact(source.dtype, op):
            yield from self._reduce_exactly(call, source, sink, op, layer)
        else:
            yield from self._sum_blocks(call, source, sink, op, layer, batch)

    def _sum_blocks(
        self,
        call: bytes,
        source: Flat,
        sink: Sink,
        op: str,
        layer: int,
        batch: Batch | None,
        narrow: bool = False,
    ) -> Steps:
        first = source.read(0, min(FIRST_SEGMENT, source.size))
        codes = block_codes(first)
        yield from self.open(call, codes.tobytes(), layer)
        bounded = self.loss_bound and not wanted_complete(self.opening.descriptors())
        bound = self.loss_bound if bounded else 0.0
        short = batch.short if batch else source.size * source.dtype.itemsize <= SHORT_BYTES
        format = _FORMATS[self.precision]
        wide = source.dtype.itemsize == 8 or (short and not bound and format == lib.NS_SINGLE)
        if wide and not narrow:
            format = lib.NS_DOUBLE
        encoding = Encoding(
            format=format,
            ranks=self.world_size,
            divisor=self.divisor(op),
            layer=layer,
            loss_bound=bound,
        )
        seeds = np.asarray(batch.seeds) if batch else None
        total = BlockSum(
            source=source,
            sink=sink,
            rank=self.rank,
            encoding=encoding,
            sums=self._sums,
            submit=self._submit,
            seeds=seeds,
        )
        self._sums += 1
        yield from total.steps(first, self.opening.inline(_CODES, codes.size))

    def reduce_list(
        self, call: bytes, tensors: Sequence[Array], layout: Layout, op: str, layer: int
    ) -> Steps:
        """Reduces a list of tensors in place, part by part.

        Each part opens with the whole list's digest, so the first finds any mismatch.
        """
        before = self._sums
        try:
            if not layout.parts:
                yield from self.open(call)
            for part in layout.parts:
                if isinstance(part, Batch):
                    values, batch = part.pack(tensors), part
                    self._sums = before
                else:
                    values, batch = as_reals(tensors[part]), None
                    self._sums = before + layout.sums[part]
                if batch and batch.small and values.nbytes > INLINE_BYTES:
                    yield from self._sum_in_rank_order(call, values, op, layer)
                else:
                    source = Flat(values)
                    yield from self.reduce(call, source, Sink(source, source), op, layer, batch)
                if batch:
                    batch.unpack(tensors)
            self._sums = before + layout.sums[-1]
        except MismatchError:
            if only_lengths_differ(self.opening.descriptors()):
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
        yield from self.open(call, layer=layer)
        rows = yield from self._gather(values, layer)
        dtype, divisor = dtypes.float_type(values.dtype), self.divisor(op)
        for at in range(0, values.size, BLOCK):
            first, out = address(rows[0, at:]), values[at : at + BLOCK]
            lib.ns_sum_small(
                dtype, first, values.nbytes, len(rows), out.size, divisor, address(out)
            )

    def _reduce_inline(self, call: bytes, op: str, result: Array) -> None:
        if is_exact(result.dtype, op):
            rows = self.opening.inline(result.dtype, result.size)
            result[:] = coding(result.dtype, op, self.world_size).reduce(rows)
        else:
            small = self.opening.small_sum(call, result, self.divisor(op))
            lib.ns_opening_sum(small, address(result))

    def _reduce_exactly(self, call: bytes, source: Flat, sink: Sink, op: str, layer: int) -> Steps:
        """Ranks agree in the opening on the size of their integers, and so on words an element."""
        spans = _segments(source, source.dtype.itemsize) if op in ("sum", "avg") else ()
        bits = max((magnitude_bits(source.read(*span)) for span in spans), default=0)
        yield from self.open(call, bytes([bits]), layer)
        bits = int(self.opening.inline(np.dtype(np.uint8), 1).max())
        exact = coding(source.dtype, op, self.world_size, bits)

        def finish(start: int, words: Array, result: Array | None) -> None:
            if result is not None:
                result[:] = exact.decode(words)
                sink.commit(start, result)

        stream = Stream(self._submit)
        for start, stop in _segments(source, max(4, source.dtype.itemsize)):
            values = source.read(start, stop)
            words, result = exact.encode(values), sink.buffer(start, values)
            run = raw_run(words, words, words.nbytes, op=exact.op, layer=layer)
            yield from stream.add([run], words.nbytes, partial(finish, start, words, result))
        yield from stream.drain()

    def move(self, call: bytes, source: Flat, into: dict[int, Flat | None], layer: int) -> Steps:
        """Copies the source of each rank in into to the place given for it, if any."""
        itemsize = source.dtype.itemsize
        if source.size * itemsize <= INLINE_BYTES:
            yield from self.open(call, source.read(0, source.size).tobytes(), layer)
            if source.size * itemsize:
                rows = self.opening.inline(source.dtype, source.size)
                for sender, place in into.items():
                    if place:
                        place.write(0, rows[sender])
            return
        yield from self.open(call, layer=layer)
        stream = Stream(self._submit)
        for sender, place in into.items():
            for start, stop in _segments(source, itemsize):
                values = source.read(start, stop) if sender == self.rank else None
                buffer = place.buffer(start, stop) if place else None
                size = (stop - start) * itemsize
                finish = (
                    partial(Sink(place, place).commit, start, buffer) if place else lambda: None
                )
                yield from stream.add([raw_run(values, buffer, size, layer=layer)], size, finish)
        yield from stream.drain()
