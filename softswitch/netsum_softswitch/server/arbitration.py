"""Decides which client is primary, as section 5 of the P4Runtime specification has it."""

import queue
import threading

import grpc

from netsum_p4runtime import p4runtime
from netsum_softswitch.entities.values import Message, invalid
from netsum_softswitch.errors import RequestError

MAX_CLIENTS = 16
_BACKLOG = 4096


def status_number(code: str) -> int:
    return int(grpc.StatusCode[code].value[0])


def _election_id(message: Message) -> int | None:
    if not message.HasField("election_id"):
        return None
    return int(message.election_id.high << 64 | message.election_id.low)


class Client:
    """One stream. Its outbox ends with None, or with the error that closes the stream."""

    def __init__(self) -> None:
        self.outbox: queue.SimpleQueue[Message | RequestError | None] = queue.SimpleQueue()

    def offer(self, **message: Message) -> None:
        """Sends a message that a client who is not reading may miss."""
        if self.outbox.qsize() < _BACKLOG:
            self.outbox.put(p4runtime.StreamMessageResponse(**message))


class Arbiter:
    """P4Runtime's arbitration: the client with the highest election id ever seen is the primary."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        self._lock = threading.RLock()
        self._ids: dict[Client, int | None] = {}
        self._highest: int | None = None

    @property
    def primary(self) -> Client | None:
        with self._lock:
            holders = (
                c for c, held in self._ids.items() if held is not None and held == self._highest
            )
            return next(holders, None)

    def check_device(self, request: Message) -> None:
        if request.device_id != self._device_id:
            reason = f"this switch is device {self._device_id}, not {request.device_id}"
            raise RequestError("NOT_FOUND", reason)

    def check_primary(self, request: Message) -> None:
        self.check_device(request)
        with self._lock:
            if request.role or request.role_id:
                raise RequestError("NOT_FOUND", "the embedded switch has only the default role")
            if self.primary is None or _election_id(request) != self._highest:
                raise RequestError(
                    "PERMISSION_DENIED", "only the primary client changes the switch"
                )

    def update(self, client: Client, arbitration: Message) -> None:
        self.check_device(arbitration)
        if arbitration.role.ListFields():
            raise RequestError("UNIMPLEMENTED", "the embedded switch has only the default role")
        wanted = _election_id(arbitration)
        with self._lock:
            if wanted is not None and any(
                w == wanted and c is not client for c, w in self._ids.items()
            ):
                raise invalid(f"another client has election id {wanted}")
            before = self.primary, self._highest
            self._ids[client] = wanted
            if wanted is not None:
                self._highest = max(wanted, self._highest or 0)
            for each in [client] if before == (self.primary, self._highest) else self._ids:
                self._tell(each)

    def leave(self, client: Client) -> None:
        with self._lock:
            was_primary = client is self.primary
            self._ids.pop(client, None)
            for each in self._ids if was_primary else ():
                self._tell(each)

    def _tell(self, client: Client) -> None:
        if client is self.primary:
            code, words = "OK", "this client is primary"
        elif self.primary:
            code, words = "ALREADY_EXISTS", "another client is primary"
        else:
            code, words = "NOT_FOUND", "no client is primary"
        status = {"code": status_number(code), "message": words}
        update = p4runtime.MasterArbitrationUpdate(device_id=self._device_id, status=status)
        if self._highest is not None:
            update.election_id.high, update.election_id.low = divmod(self._highest, 1 << 64)
        client.outbox.put(p4runtime.StreamMessageResponse(arbitration=update))
