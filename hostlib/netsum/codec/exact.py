"""Reductions that lose nothing: sums of integers, and max and min, each as words and back."""

import functools
from abc import ABC, abstractmethod

import numpy as np

from netsum.codec.dtypes import DType, float_type
from netsum.codec.runs import Array
from netsum_protocol.wire import Op


class Coding(ABC):
    """A lossless mapping of elements to words that the switch can combine, and back."""

    op = Op.SUM

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """A new array of words, from a contiguous row."""

    @abstractmethod
    def decode(self, words: Array) -> Array: ...

    @abstractmethod
    def reduce(self, rows: Array) -> Array:
        """What the network would make of one row from each rank."""


class _Limbs(Coding):
    """Integers as signed words, with room for every rank's carries: the check forbids a wrap.

    Every value is at least -2**bits and below 2**bits. Narrowing the sum wraps an integer as NumPy
    does, and gives a bool its OR.
    """

    def __init__(self, dtype: DType, ranks: int, divisor: int, bits: int) -> None:
        super().__init__(dtype)
        self._divisor = divisor
        self._width = 31 - (ranks - 1).bit_length()
        self._shifts = np.arange(0, max(bits, 1), self._width, dtype=np.int64)[:, None]

    def encode(self, values: Array) -> Array:
        if len(self._shifts) == 1:
            return values.astype(np.int32)
        limbs: Array = (values.astype(np.int64, copy=False) >> self._shifts).astype(np.int32)
        limbs[:-1] &= (1 << self._width) - 1
        return limbs.reshape(-1)

    def decode(self, words: Array) -> Array:
        if len(self._shifts) > 1:
            words = (words.reshape(len(self._shifts), -1) << self._shifts).sum(axis=0)
        return self._narrow(words)

    def reduce(self, rows: Array) -> Array:
        return self._narrow(rows.sum(axis=0, dtype=np.int64))

    def _narrow(self, total: Array) -> Array:
        if self._divisor > 1:
            total = total.astype(np.uint64) if self.dtype == np.uint64 else total
            total = (total - np.fmod(total, self._divisor)) // self._divisor
        return total.astype(self.dtype)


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

    def reduce(self, rows: Array) -> Array:
        return self.decode(self.encode(rows.reshape(-1)).reshape(len(rows), -1).max(axis=0))


def is_exact(dtype: DType, op: str) -> bool:
    """Whether this reduction loses nothing. Only sums and averages of floats are rounded."""
    return op in ("max", "min") or float_type(dtype) is None


def magnitude_bits(values: Array) -> int:
    """The bits that these integers need beside the sign. uint64 is read as int64."""
    values = values.view(np.int64) if values.dtype == np.uint64 else values
    return max(int(values.max()), ~int(values.min())).bit_length()


@functools.cache
def coding(dtype: DType, op: str, ranks: int, bits: int = 0) -> Coding:
    """Returns the coding of an exact reduction.

    To send a sum, bits is the largest magnitude_bits of any rank.
    """
    if op in ("max", "min"):
        return _Keys(dtype, reverse=op == "min")
    return _Limbs(dtype, ranks, ranks if op == "avg" else 1, bits)
