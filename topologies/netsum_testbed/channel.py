"""Messages between a Testbed and the process inside its namespaces."""

import contextlib
import json
import os
import select
import socket
from collections.abc import Sequence
from typing import Any

_MOST_BYTES = 1 << 18
_MOST_FILES = 253


class Channel:
    """One end of a SOCK_SEQPACKET pair. A message is a JSON object, and may carry open files."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: dict[str, Any], files: Sequence[int] = ()) -> None:
        # A peer that has gone shows as EOFError in receive.
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self.socket, [json.dumps(message).encode()], files)

    def receive(self) -> tuple[dict[str, Any], list[int]]:
        """Raises EOFError once the peer has gone."""
        # Python runs handlers in the main thread, but a signal may wake only another thread.
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        while not poller.poll(500):
            pass
        try:
            data, files, _, _ = socket.recv_fds(self.socket, _MOST_BYTES, _MOST_FILES)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        for file in files:
            os.set_inheritable(file, False)
        return json.loads(data), files
