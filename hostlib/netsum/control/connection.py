"""A process's connection to a controller, which all its groups share."""

import os
import threading
from dataclasses import dataclass
from typing import NamedTuple

from netsum.control.keeper import Keeper
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub


class TestedPath(NamedTuple):
    """A path that has carried full packets for a job."""

    job: str
    path: pb.Path
    source: str
    """The IP address that they were sent from."""
    translated: bool
    """Whether a NAT lies on it."""


@dataclass
class Seat:
    """What one rank's groups share, whichever threads join them."""

    tested: TestedPath | None = None
    breaks: int = 0
    """How often the stream of renewals had broken when that was tested."""


class Connection:
    """One channel and one stream of renewals. It is open from acquire until the last release."""

    def __init__(self, address: str, credentials: Credentials) -> None:
        self._key = address, credentials
        self._users = 0
        self._channel = connect(address, credentials)
        self.tls = credentials.use_tls(address)
        self.stub = ControllerStub(self._channel)
        self.keeper = Keeper(self.stub, address, self.tls)
        # Ranks that are threads of one process each get a port of the switch, as processes do.
        self._thread = threading.local()

    @classmethod
    def acquire(cls, address: str, credentials: Credentials) -> "Connection":
        key = address, credentials
        with _OPEN.lock:
            connection = _OPEN.connections[key] = _OPEN.connections.get(key) or cls(*key)
            connection._users += 1
        return connection

    def release(self) -> None:
        with _OPEN.lock:
            self._users -= 1
            if self._users:
                return
            del _OPEN.connections[self._key]
        self.keeper.close()
        self._channel.close()

    def seat(self) -> Seat:
        """This thread's."""
        seat: Seat = vars(self._thread).setdefault("seat", Seat())
        return seat


class _Open:
    """This process's connections. A forked child starts with none."""

    def __init__(self) -> None:
        self.disown()

    def disown(self) -> None:
        self.lock = threading.RLock()
        self.connections: dict[tuple[str, Credentials], Connection] = {}


_OPEN = _Open()
os.register_at_fork(after_in_child=_OPEN.disown)
