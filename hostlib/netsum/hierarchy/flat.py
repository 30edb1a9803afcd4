"""Any array as a row of elements in C order, read and written a segment at a time.

A contiguous array in native byte order is used where it lies. Any other is copied one segment at a
time, so memory never grows with the tensor.
"""

from collections.abc import Iterator

import numpy as np

from netsum.codec.dtypes import Array


def _pieces(array: Array, start: int, stop: int) -> Iterator[Array]:
    """Views that hold the elements from start to stop, in order."""
    if start == 0 and stop == array.size:
        yield array
    elif array.ndim == 1:
        yield array[start:stop]
    else:
        row = array.size // len(array)
        while start < stop:
            index, offset = divmod(start, row)
            rows = 0 if offset else (stop - start) // row
            if rows:
                yield array[index : index + rows]
                start += rows * row
            else:
                end = min(row, offset + stop - start)
                yield from _pieces(array[index], offset, end)
                start += end - offset


class Flat:
    """An array of any layout and byte order, seen as one row of elements."""

    __slots__ = ("_array", "direct", "dtype", "size")

    def __init__(self, array: Array) -> None:
        flags, dtype = array.flags, array.dtype
        # A view of some fields has others in its gaps, which are not ours to overwrite.
        self.direct = flags.c_contiguous and flags.aligned and dtype.isnative and not dtype.names
        """Whether read gives views."""
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self.size = array.size
        self._array = array.reshape(-1) if self.direct else array

    def read(self, start: int, stop: int) -> Array:
        """Returns the elements from start to stop, contiguous and in native byte order."""
        values = self.buffer(start, stop)
        if not self.direct:
            for piece, part in self._match(start, values):
                part[...] = piece
        return values

    def buffer(self, start: int, stop: int) -> Array:
        """Where to build the new values of a segment, to be passed to commit."""
        return self._array[start:stop] if self.direct else np.zeros(stop - start, self.dtype)

    def commit(self, start: int, values: Array) -> None:
        """Stores what read or buffer gave."""
        if not self.direct:
            self.write(start, values)

    def write(self, start: int, values: Array) -> None:
        if self.direct:
            self._array[start : start + values.size] = values
        else:
            for piece, part in self._match(start, values):
                piece[...] = part

    def _match(self, start: int, values: Array) -> Iterator[tuple[Array, Array]]:
        at = 0
        for piece in _pieces(self._array, start, start + values.size):
            yield piece, values[at : at + piece.size].reshape(piece.shape)
            at += piece.size


def as_reals(array: Array) -> Array:
    """A complex array as a view of its real and imaginary parts. Any other as it is."""
    if array.dtype.kind != "c":
        return array
    shape, strides = (*array.shape, 2), (*array.strides, array.itemsize // 2)
    return np.lib.stride_tricks.as_strided(array.real, shape, strides)
