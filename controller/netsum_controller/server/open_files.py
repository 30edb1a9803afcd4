"""The controller's open files. Each process's connection is one."""

import os
import resource

from netsum_controller.errors import FullError

_SPARE = 64
"""Kept for operators, the store, the switches, and the connections that are being refused."""


def raise_limit() -> None:
    """Raises the limit on open files to the hard one.

    The usual soft limit of 1,024 is fewer than the ranks of a fabric.
    """
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def check_room() -> None:
    """Raises FullError when few open files are left.

    It refuses while a caller can still be told. At the limit, gRPC takes no calls.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        # A new file takes the lowest free number.
        os.close(in_use := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        in_use = limit
    if in_use >= limit - _SPARE:
        raise FullError(
            f"the controller is near its limit of {limit} open files, and each worker takes one: "
            "start it with a higher `ulimit -Hn`"
        )
