"""A run: consecutive chunks that every rank submits alike, and the buffers behind them."""

from typing import Any

import numpy as np

from netsum.codec.dtypes import Array
from netsum.native import ffi, lib
from netsum_protocol.wire import Op


def address(array: Array) -> Any:
    """Returns a pointer to a contiguous array. The pointer keeps the array alive."""
    try:
        return ffi.from_buffer(array)
    except (TypeError, ValueError):  # the buffer protocol has no bfloat16 and no dates
        return ffi.from_buffer(array.view(np.uint8))


class Run:
    """Consecutive chunks of one call. c is the ns_run that engines read and update."""

    __slots__ = ("_buffers", "c")

    def __init__(self, buffers: dict[str, Array | None], **fields: float) -> None:
        self.c = ffi.new("ns_run *", fields)
        self._buffers: list[Any] = []
        for name, array in buffers.items():
            if array is not None:
                self.point(name, address(array))

    @classmethod
    def at(cls, pointer: Any) -> "Run":
        """A run that C owns."""
        run = cls.__new__(cls)
        run.c = pointer
        return run

    def point(self, name: str, pointer: Any) -> None:
        """Sets a field, and keeps what it points to alive."""
        self._buffers.append(pointer)
        setattr(self.c, name, ffi.cast("void *", pointer))

    def to_owner(self, root: int = 0, share: int = 0, origin: int = 0) -> "Run":
        """Says that each result is needed by one rank. The others may or may not decode it.

        The owner at a position, in bytes if the run is raw, is root + (origin + position) // share,
        or root if share is 0. Every rank says the same, before it submits the run.
        """
        return self._route(lib.NS_TO_OWNER, root, share, origin)

    def from_source(self, root: int = 0, share: int = 0, origin: int = 0) -> "Run":
        """Says that all ranks but one give zeros at each position. It is named as in to_owner."""
        return self._route(lib.NS_FROM_SOURCE, root, share, origin)

    def _route(self, route: int, root: int, share: int, origin: int) -> "Run":
        self.c.route, self.c.root, self.c.share, self.c.origin = route, root, share, origin
        return self

    @property
    def done(self) -> bool:
        """Whether every chunk has its result. It means nothing before the run is submitted."""
        return bool(self.c.received == self.c.chunks)


def raw_run(
    source: Array | None,
    output: Array | None,
    length: int,
    start: int = 0,
    op: Op = Op.SUM,
    layer: int = 0,
) -> Run:
    """Returns a run that combines length bytes as words.

    This rank gives source from start on, and zeros elsewhere. Read as signed, no sum of words over
    any of the ranks may wrap, or it fails its check.
    """
    stop = start if source is None else start + source.nbytes
    return Run(
        {"input": source, "output": output},
        format=lib.NS_RAW,
        op=op,
        layer=layer,
        length=length,
        start=start,
        stop=stop,
    )
