"""Loads the C libraries, and wraps the switch core."""

import struct
import threading
from array import array
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cffi

from netsum_softswitch.prebuild import PREBUILT, pipeline_library, runtime_library
from netsum_softswitch.shaping import PRIORITIES, QueueCounts, Shaping
from netsum_softswitch.translator.memory import Block

ffi: Any = cffi.FFI()
ffi.cdef(runtime_library().sources["api.h"] + "const struct ss_pipeline *ss_pipeline(void);")

_RECORD = struct.Struct("=II")
_COMPILING = threading.Lock()
"""Several switches are given one program at once, and one compilation serves them all."""
_NEVER = (1 << 64) - 1
_ARRAY_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


@cache
def runtime() -> Any:
    return ffi.dlopen(str(runtime_library().find(PREBUILT)))


@lru_cache(maxsize=8)
def _pipeline(program: bytes) -> Any:
    return ffi.dlopen(str(pipeline_library(program).find(PREBUILT)))


class EntryPoints(NamedTuple):
    """The addresses of the data path's functions in c/api.h, for a caller that is C itself."""

    process: int
    release: int
    wakeup: int
    work: int


def entry_points() -> EntryPoints:
    return EntryPoints(*(_address(getattr(runtime(), f"ss_core_{n}")) for n in EntryPoints._fields))


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def allocated(pointer: Any) -> Any:
    if pointer == ffi.NULL:
        raise MemoryError("the embedded switch is out of memory")
    return pointer


def words(value: int, count: int) -> list[int]:
    """The 64-bit words of a number, lowest first."""
    return [value >> 64 * at & 0xFFFF_FFFF_FFFF_FFFF for at in range(count)]


class Core:
    """One instance of a program: its tables, registers, counters and multicast groups.

    Changes are staged, and reach the data path together at commit. The caller serialises calls.
    """

    def __init__(self, program: bytes | None, tick_ns: int = 1000) -> None:
        """With no program, it runs the one in c/diffserv.c."""
        library = runtime()
        with _COMPILING:
            code = None if program is None else _pipeline(program)
        pipeline = code.ss_pipeline() if code else library.ss_diffserv_pipeline()
        # The destructor holds the program's library, which must outlive the core.
        self.pointer = ffi.gc(
            allocated(library.ss_core_new(pipeline, tick_ns)),
            lambda core, _=code: library.ss_core_free(core),
        )
        self._library = library
        self._commands = array("Q")

    @property
    def address(self) -> int:
        """Of the struct ss_core, for as long as this object lives."""
        return _address(self.pointer)

    def stage(self, command: str, operands: Iterable[int]) -> None:
        """c/api.h lists the commands."""
        self._commands += array("Q", [getattr(self._library, command), *operands])

    def fill(self, block: Block, column: int, rows: range, value: int) -> None:
        where = (block.address(rows.start, column), block.stride, len(rows), block.cell_bytes)
        self.stage("SS_FILL", [*where, *words(value, 2)])

    def commit(self) -> None:
        commands, self._commands = self._commands, array("Q")
        if commands and not self._library.ss_core_apply(
            self.pointer, ffi.from_buffer("uint64_t[]", commands), len(commands)
        ):
            allocated(ffi.NULL)

    def peek(self, block: Block, column: int, rows: range) -> list[int]:
        size = block.cell_bytes
        cells = bytearray(len(rows) * size)
        where = (block.address(rows.start, column), block.stride, len(rows), size)
        self._library.ss_core_peek(self.pointer, *where, ffi.from_buffer("uint8_t[]", cells))
        if size in _ARRAY_CODES:
            return array(_ARRAY_CODES[size], cells).tolist()
        return [
            int.from_bytes(cells[at : at + size], "little") for at in range(0, len(cells), size)
        ]

    def shape(self, port: int, shaping: Shaping) -> None:
        """Not while a loop runs this core."""
        limits = ffi.new("struct ss_shaping *", asdict(shaping))
        if not self._library.ss_core_shape(self.pointer, port, limits):
            allocated(ffi.NULL)

    def queue_counts(self, port: int, priority: int | None = None) -> QueueCounts:
        wanted = range(PRIORITIES) if priority is None else [priority]
        counts = [self._library.ss_core_queue_counts(self.pointer, port, each) for each in wanted]
        return QueueCounts(*(sum(getattr(c, name) for c in counts) for name in QueueCounts._fields))

    def load(self) -> tuple[int, int]:
        """The nanoseconds in which it was busy, and starved."""
        load = self._library.ss_core_load(self.pointer)
        return load.busy_ns, load.starved_ns

    def wakeup(self) -> int | None:
        due_ns: int = self._library.ss_core_wakeup(self.pointer)
        return None if due_ns == _NEVER else due_ns

    def process(self, port: int, frame: bytes, now_ns: int) -> list[tuple[int, bytes]]:
        return self._unpack(
            self._library.ss_core_collect(self.pointer, port, frame, len(frame), now_ns)
        )

    def release(self, now_ns: int) -> list[tuple[int, bytes]]:
        return self._unpack(self._library.ss_core_collect_due(self.pointer, now_ns))

    @staticmethod
    def _unpack(collected: Any) -> list[tuple[int, bytes]]:
        frames = allocated(collected)
        out, at, end = [], 0, frames.length
        records = ffi.buffer(frames.bytes, end)
        while at < end:
            port, length = _RECORD.unpack_from(records, at)
            at += _RECORD.size + length
            out.append((port, records[at - length : at]))
        return out
