"""What the ranks of one host share: a few pieces each, their sums, and the aggregator's health.

The memory has no name, so it goes when its last user does, however they end.
"""

import ctypes
import mmap
import os
import struct
import time

import numpy as np

from netsum_protocol.wire import MAX_WORLD_SIZE

PIECE_WORDS = 1 << 16
DEPTH = 4
"""Pieces in flight. A rank offers piece p + DEPTH only once it has read the sum of piece p."""
BITMAP_BYTES = MAX_WORLD_SIZE // 8
_HEALTH = struct.Struct(f"<ddI{BITMAP_BYTES}s")
_HEALTH_BYTES = 4096
_MFD_CLOEXEC = 1


def allocate(ranks: int) -> int:
    """Makes the memory for this many ranks, and returns a descriptor for the caller to close."""
    # Some Pythons, such as conda's, are built without os.memfd_create.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"netsum", _MFD_CLOEXEC)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot make the host's shared memory: {os.strerror(code)}")
    os.ftruncate(descriptor, _HEALTH_BYTES + (ranks + 1) * DEPTH * PIECE_WORDS * 4)
    return descriptor


class SharedMemory:
    """One rank's mapping of its host's shared memory."""

    def __init__(self, descriptor: int) -> None:
        self._map = mmap.mmap(descriptor, 0)
        words = np.frombuffer(self._map, np.uint32, offset=_HEALTH_BYTES)
        rows = words.reshape(-1, DEPTH, PIECE_WORDS)
        self.sums, self.pieces = rows[0], rows[1:]

    def write_health(self, behind: int, corrupt: int, switch_silence: float) -> None:
        bitmap = behind.to_bytes(BITMAP_BYTES, "little")
        self._map[: _HEALTH.size] = _HEALTH.pack(time.monotonic(), switch_silence, corrupt, bitmap)

    def read_health(self) -> tuple[float, int, int, float]:
        """Returns how long ago the aggregator last wrote its health, and what it wrote."""
        when, switch_silence, corrupt, bitmap = _HEALTH.unpack_from(self._map)
        return time.monotonic() - when, int.from_bytes(bitmap, "little"), corrupt, switch_silence
