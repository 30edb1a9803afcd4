"""The file behind a group's memory. It has no name, so it ends with the last process to hold it."""

import ctypes
import fcntl
import os
import threading
from collections import Counter

from netsum.local.library import memory_bytes

# From Linux's headers. conda-forge builds Python without them, and without os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_libc = ctypes.CDLL(None, use_errno=True)

_lock = threading.RLock()
_descriptors: dict[int, list[int]] = {}
_users = Counter[int]()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Memory:
    """One rank's descriptor of the file.

    Each rank shows that it lives by a record lock. A process loses all its locks on a file when it
    closes any descriptor of it, so ranks that share a process close theirs together.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._inode = descriptor, os.fstat(descriptor).st_ino
        os.set_inheritable(descriptor, False)
        with _lock:
            _descriptors.setdefault(self._inode, []).append(descriptor)
            _users[self._inode] += 1

    @classmethod
    def create(cls, ranks: int) -> "Memory":
        if (descriptor := _libc.memfd_create(b"netsum", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)) < 0:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
        memory = cls(descriptor)
        try:
            os.fchmod(memory.descriptor, 0o600)
            os.ftruncate(memory.descriptor, memory_bytes(ranks))
            fcntl.fcntl(memory.descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
        except OSError:
            memory.close()
            raise
        return memory

    def close(self) -> None:
        with _lock:
            _users[self._inode] -= 1
            if not _users[self._inode]:
                del _users[self._inode]
                for descriptor in _descriptors.pop(self._inode):
                    os.close(descriptor)
