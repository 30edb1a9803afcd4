"""A fabric for one job on one machine, in a process of its own."""

import contextlib
import os
import select
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from netsum.torch.errors import ControllerError

_PROGRAM = Path(__file__).with_name("fabric_main.py")


class PrivateFabric:
    """A running private fabric. It ends once the processes in pids all have, or after release."""

    def __init__(self, pids: Sequence[int], seconds: float) -> None:
        # In its own session it outlives a killed rank, so the others learn which that was.
        self._process = subprocess.Popen(
            [sys.executable, _PROGRAM, *map(str, pids)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._owner = os.getpid()
        threading.Thread(target=self._process.wait, name="netsum-fabric", daemon=True).start()
        assert self._process.stdout
        with self._process.stdout as answer:
            ready = select.select([answer], [], [], seconds)[0]
            line = answer.readline().decode().strip() if ready else ""
        name, _, self.address = line.partition("=")
        if name != "NETSUM_CONTROLLER":
            self._process.kill()
            self.release()
            cause = line or ("its process ended" if ready else f"it took over {seconds:g} s")
            raise ControllerError(f"no private fabric: {cause}. Try `netsum doctor`")

    def release(self) -> None:
        """Lets the fabric end once every rank has left."""
        assert self._process.stdin
        if os.getpid() == self._owner and not self._process.stdin.closed:
            with contextlib.suppress(OSError), self._process.stdin as pipe:
                pipe.write(b"\n")
