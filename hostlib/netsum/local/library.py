"""The C library in native/, and the numbers by which it knows collectives, ops and types."""

import ctypes
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from netsum.local.build import FOLDER, library

Array = NDArray[Any]


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(" "))}


MOST_RANKS = 256
KINDS = _numbered(
    "barrier broadcast all_gather gather scatter all_to_all "
    "all_reduce all_reduce_list reduce reduce_scatter"
)
OPS = _numbered(" sum avg max min product band bor bxor")
TYPES = _numbered(
    " bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 bfloat16 float32 float64 complex64 complex128"
)
_GROUP_OPS = {name: OPS[name] for name in ("sum", "avg", "max", "min")}
_HAS_FIELDS = -2


class Status(IntEnum):
    """How a call ends. Those from DIED on end the group."""

    DONE = 0
    MISMATCH = 1
    UNEVEN = 2
    DROPPED = 3
    DECLINED = 4
    BUSY = 5
    REENTERED = 6
    CLOSED = 7
    DIED = 8
    GONE = 9
    LATE = 10
    INTERRUPTED = 11
    RELAYED = 12


class _Codes(dict[np.dtype[Any], int]):
    """For each dtype: a number that tells it apart, the bytes to reverse, and its TYPES entry."""

    def __missing__(self, dtype: np.dtype[Any]) -> int:
        if dtype.hasobject:
            raise TypeError("an array of Python objects cannot be sent")
        if dtype.names is not None:
            return _HAS_FIELDS
        known = TYPES.get(dtype.name, 0)
        number = known or 1 << 31 | zlib.crc32(str(dtype.newbyteorder("=")).encode())
        unit = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        self[dtype] = code = number << 16 | (0 if dtype.isnative else unit) << 8 | known
        return code


def fields(arrays: Iterable[Array]) -> Iterator[Array]:
    """The arrays, with a view of each field in place of one that has fields."""
    for array in arrays:
        if array.dtype.names is None:
            yield array
        else:
            yield from fields(array[name] for name in array.dtype.names)


class Owner(Protocol):
    """What the library calls back, on the thread that is in a collective."""

    def on_wait(self, missing: bytes, seconds: float) -> None:
        """Called ten times a second, with a bitmap of the ranks that the call is waiting for."""

    def on_error(self, status: int, detail: bytes) -> None:
        """Raises the error of a call that has failed."""

    def abort(self, cause: BaseException) -> None:
        """Called with what a signal handler has raised."""


@dataclass(frozen=True, slots=True)
class Handle:
    """The functions of binding.c, bound to one rank's group. An int that they return is a Status.

    Arrays with fields are DECLINED.
    """

    try_all_reduce: Callable[[Array, str], bool]
    """In place. If held, or if anything is out of the ordinary, it does nothing and says so."""
    try_call: Callable[..., bool]
    """The same for any kind, at most one input and one output, and then any root and any op."""
    run: Callable[
        [int, Sequence[Array], Sequence[Array], int, int, float, bool, Sequence[Array]], int
    ]
    """Takes the kind, inputs, outputs, op, root, deadline, quarter and feedback.

    With a deadline below 0 it only checks the arrays.
    """
    hold: Callable[[bool], None]
    configure: Callable[[float, bool], None]
    """Takes the timeout, and whether the ranks outnumber the processors."""
    state: Callable[[], int]
    """DONE, CLOSED, BUSY if another thread is in a collective, or REENTERED if this one is."""
    totals: Callable[[], tuple[float, int]]
    """The seconds in collectives, and the bytes given to them."""
    failure: Callable[[], tuple[int, int, bytes, bytes] | None]
    """Looks for deaths. Gives the group's end, its witness, a bitmap of the blamed, and a note."""
    relay: Callable[[bytes], None]
    """Ends the group with a note, of which 511 bytes are kept."""
    leave_note: Callable[[bytes], None]
    """Keeps a note for the ranks that come to miss this one. The group goes on."""
    interrupt: Callable[[], None]
    release: Callable[[bool], int]
    """Unmaps the memory. With True it first leaves the group, unless state is other than DONE."""
    post_transfer: Callable[[Any, Sequence[Array], bool, int, int, float], int]
    """Takes a token, the arrays, whether to send, the peer, the tag and the deadline."""
    progress: Callable[[], list[tuple[Any, int, int, int]]]
    """Waits for a nudge or for transfers to end, and gives each one's token, status, peer and size.

    It and post_transfer are for one thread.
    """
    nudge: Callable[[bool], None]
    """With True, transfers that would have to wait are DROPPED from then on."""


_PATH = library().find(FOLDER)
VERSION = _PATH.name
"""Ranks must have the same, since it decides the layout of their memory."""
_CODES = _Codes()
_lib = ctypes.PyDLL(str(_PATH))
_lib.ns_local_bytes.restype = ctypes.c_size_t
_lib.ns_local_open.restype = ctypes.py_object
_lib.ns_local_open.argtypes = [ctypes.c_int] * 3 + [ctypes.py_object] * 3


def memory_bytes(ranks: int) -> int:
    """The size of a group's shared memory."""
    return int(_lib.ns_local_bytes(ranks))


def open_handle(file: int, rank: int, ranks: int, owner: Owner) -> Handle:
    """Maps a group's memory. The rank is alive to the others until the process closes the file."""
    return Handle(**_lib.ns_local_open(file, rank, ranks, owner, _CODES, _GROUP_OPS))
