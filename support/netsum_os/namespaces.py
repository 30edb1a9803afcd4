"""Moves a process into namespaces, as nsenter does for a command."""

import contextlib
import ctypes
import os


def enter(*files: str) -> None:
    """Each file stands for a namespace. One of users comes first, and needs a lone thread.

    Raises OSError.
    """
    with contextlib.ExitStack() as stack:
        # Once it is another user, the process may no longer open them.
        for file in [stack.enter_context(open(name)) for name in files]:
            if os.path.samefile(file.fileno(), "/proc/self/ns/user"):
                continue
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(number := ctypes.get_errno(), os.strerror(number), file.name)
