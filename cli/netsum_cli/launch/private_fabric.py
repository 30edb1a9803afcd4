"""The fabric that the PyTorch backend starts for a job with no controller.

Its arguments are the ranks' process ids. It prints the controller's address, or why there is none.
It ends with the last of those processes, or once it has read a line and its job has left.
"""

import os
import select
import sys
import time
from pathlib import Path

from netsum_cli.errors import UsageError
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.operator.connection import connect

_POLL_SECONDS = 0.2


def _started(pid: str) -> str | None:
    """When a live process started, which tells it from a later one with its id."""
    try:
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (OSError, ValueError):
        return None
    return None if state in "ZX" else rest[18]


def _serve(address: str, ranks: dict[str, str | None]) -> None:
    heard = released = False
    with connect(address) as client:
        while any(start and _started(pid) == start for pid, start in ranks.items()):
            if not heard and select.select([0], [], [], 0)[0]:
                heard, released = True, bool(os.read(0, 1))
            if released and not client.status().jobs:
                return
            time.sleep(_POLL_SECONDS)


def main() -> int:
    ranks = {pid: _started(pid) for pid in sys.argv[1:]}
    try:
        with embedded_fabric(FabricOptions(), listed_as="torch") as address:
            print(f"NETSUM_CONTROLLER={address}", flush=True)
            _serve(address, ranks)
    except UsageError as error:
        print(error, flush=True)
        return 2
    except BrokenPipeError:  # Rank 0 has gone.
        return 1
    return 0
