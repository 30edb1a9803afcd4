"""Several arrays as one row of elements, read and written a piece at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from netsum.codec.dtypes import Array
from netsum.hierarchy.flat import Flat


class Concatenation:
    """Arrays of one type end to end. Each starts at a multiple of alignment, after zeros."""

    def __init__(self, arrays: Sequence[Array], alignment: int = 1) -> None:
        self._flats = [Flat(array) for array in arrays]
        self.dtype, self.size = self._flats[0].dtype, 0
        self._starts: list[int] = []
        for flat in self._flats:
            self._starts.append(self.size + -self.size % alignment)
            self.size = self._starts[-1] + flat.size

    def view(self, start: int, stop: int) -> Array | None:
        """The elements from start to stop where they lie, if they can be used there."""
        index = bisect_right(self._starts, start) - 1
        flat, first = self._flats[index], self._starts[index]
        within = flat.direct and stop <= first + flat.size
        return flat.read(start - first, stop - first) if within else None

    def read(self, start: int, stop: int) -> Array:
        """Returns the elements from start to stop, contiguous and in native byte order."""
        if (values := self.view(start, stop)) is None:
            values = np.zeros(stop - start, self.dtype)
            for flat, first, part in self._parts(start, values):
                part[...] = flat.read(first, first + part.size)
        return values

    def write(self, start: int, values: Array) -> None:
        """Stores the values from start on. Those that fall outside every array are dropped."""
        for flat, first, part in self._parts(start, values):
            flat.write(first, part)

    def _parts(self, start: int, values: Array) -> Iterator[tuple[Flat, int, Array]]:
        stop = start + values.size
        for index in range(max(0, bisect_right(self._starts, start) - 1), len(self._flats)):
            flat, first = self._flats[index], self._starts[index]
            if first >= stop:
                return
            low, high = max(start, first), min(stop, first + flat.size)
            if low < high:
                yield flat, low - first, values[low - start : high - start]
