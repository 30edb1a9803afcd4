"""The process of a fabric that serves one job, as rank 0 sees it."""

import contextlib
import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from netsum.errors import ControllerError

_PROGRAM = Path(__file__).with_name("fabric_main.py")


class PrivateFabric:
    """It loads its code at once, and listens only from serve on.

    It ends when it has been released or this process has ended, and no rank holds a lease.
    """

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._trouble = "its process ended"
        try:
            # In its own session it outlives a killed rank, so the others learn which that was.
            self._process = subprocess.Popen(
                [sys.executable, _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            self._trouble = str(error)
            return
        threading.Thread(target=self._process.wait, name="netsum-fabric", daemon=True).start()

    def serve(
        self, host: str, words: int, job: str, digests: Sequence[str], seconds: float
    ) -> tuple[str, str]:
        """Returns the controller's address and its authority, or raises ControllerError."""
        if not (process := self._process):
            raise ControllerError(self._trouble)
        assert process.stdin and process.stdout
        order = {"host": host, "words": words, "job": job, "digests": digests}
        with contextlib.suppress(OSError):  # Its answer says why it has ended.
            process.stdin.write(json.dumps(order).encode() + b"\n")
            process.stdin.flush()
        poller = select.poll()
        poller.register(process.stdout, select.POLLIN)
        ready = poller.poll(1000 * seconds)
        line = (
            process.stdout.readline().decode().strip() if ready else f"it took over {seconds:g} s"
        )
        if not line.startswith("{"):
            process.kill()
            raise ControllerError(line or self._trouble)
        answer = json.loads(line)
        return answer["address"], answer["authority"]

    def release(self) -> None:
        """Lets the fabric end once every rank has left."""
        if (process := self._process) and os.getpid() == self._owner:
            assert process.stdin and process.stdout
            self._process = None
            # A forked child may hold the pipe open, so closing it would not be enough.
            with contextlib.suppress(OSError), process.stdout, process.stdin as pipe:
                pipe.write(b"\n")
