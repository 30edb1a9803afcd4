"""Reductions that lose nothing: sums of integers, and max and min, each as words and back."""

import functools
from abc import ABC, abstractmethod

import numpy as np

from netsum.dtypes import DType, float_type
from netsum.runs import Array
from netsum_protocol.wire import Op


class Coding(ABC):
    op = Op.SUM

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """A new array of words, from a contiguous row."""

    @abstractmethod
    def decode(self, words: Array) -> Array: ...

    def reduce(self, rows: Array) -> Array:
        """What the network would make of one row from each rank."""
        words = self.encode(rows.reshape(-1)).reshape(len(rows), -1)
        combine = np.add if self.op == Op.SUM else np.maximum
        return self.decode(combine.reduce(words, axis=0, dtype=words.dtype))


class _Widened(Coding):
    """A word an element. Narrowing the sum wraps an integer, and gives a bool its OR."""

    def encode(self, values: Array) -> Array:
        return values.astype(np.uint32)

    def decode(self, words: Array) -> Array:
        return words.astype(self.dtype)


class _Limbs(Coding):
    """64 bits as three words of 22, which leaves room for the carries of 1,024 ranks."""

    _SHIFTS = np.array([0, 22, 44], np.uint64)

    def encode(self, values: Array) -> Array:
        limbs = (values.view(np.uint64) >> self._SHIFTS[:, None]).astype(np.uint32)
        limbs &= (1 << 22) - 1
        return limbs.reshape(-1)

    def decode(self, words: Array) -> Array:
        limbs = words.reshape(3, -1).astype(np.uint64) << self._SHIFTS[:, None]
        total: Array = limbs.sum(axis=0, dtype=np.uint64)
        return total.view(self.dtype)

    def reduce(self, rows: Array) -> Array:
        total: Array = rows.sum(axis=0, dtype=self.dtype)
        return total


class _Keys(Coding):
    """Unsigned keys in the values' order, reversed for min. NaN is the largest key in both."""

    def __init__(self, dtype: DType, reverse: bool) -> None:
        super().__init__(dtype)
        self.op = Op.MAX64 if dtype.itemsize == 8 else Op.MAX32
        self._bits = np.dtype(f"u{dtype.itemsize}")
        self._ones = self._bits.type(np.iinfo(self._bits).max)
        self._float = float_type(dtype) is not None
        signed = self._float or dtype.kind == "i"
        self._sign = self._bits.type(signed << (8 * dtype.itemsize - 1))
        self._flip = self._ones if reverse else self._bits.type(0)

    def encode(self, values: Array) -> Array:
        bits = values.view(self._bits)
        keys: Array
        if self._float:
            keys = np.where(bits & self._sign, ~bits, bits ^ self._sign) ^ self._flip
            with np.errstate(invalid="ignore"):
                keys[np.isnan(values)] = self._ones
        else:
            keys = bits ^ (self._sign ^ self._flip)
        words: Array = keys.astype(np.uint64 if self.op == Op.MAX64 else np.uint32, copy=False)
        return words

    def decode(self, words: Array) -> Array:
        keys: Array = words.astype(self._bits) ^ self._flip
        if not self._float:
            keys ^= self._sign
            return keys.view(self.dtype)
        values: Array = np.where(keys & self._sign, keys ^ self._sign, ~keys).view(self.dtype)
        values[words == self._ones] = np.nan
        return values


@functools.cache
def coding(dtype: DType, op: str) -> Coding | None:
    """None for the sums of floats, which are not exact."""
    if op in ("max", "min"):
        return _Keys(dtype, reverse=op == "min")
    if float_type(dtype) is not None:
        return None
    return _Limbs(dtype) if dtype.itemsize == 8 else _Widened(dtype)
