"""Sends and receives, which make progress while nobody waits for them."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from netsum.errors import Error, MismatchError
from netsum.local.failures import Names
from netsum.local.library import Array, Handle, Status, fields

ANY_RANK = -1
_IDLE_SECONDS = 1.0


@dataclass(slots=True)
class _Transfer:
    future: "Future[int]"
    array: Array
    sending: bool
    peer: int
    tag: int
    deadline: float


class Mailbox:
    """A rank's transfers, and a thread that moves them. The thread ends when it is idle."""

    def __init__(self, handle: Handle, names: Names, error: Callable[[int], Error]) -> None:
        self._handle, self._names, self._error = handle, names, error
        self._new: queue.SimpleQueue[_Transfer | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._closing = False
        self._pending = 0

    def start(
        self, array: Array, sending: bool, peer: int, tag: int, deadline: float
    ) -> "Future[int]":
        future: Future[int] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._closing:
                raise self._error(Status.CLOSED)
            self._new.put(_Transfer(future, array, sending, peer, tag, deadline))
            self._handle.nudge(False)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="netsum-mail", daemon=True)
                self._thread.start()
        return future

    def close(self) -> None:
        """Fails the transfers that would have to wait, and ends the thread."""
        with self._lock:
            self._closing, thread = True, self._thread
            self._new.put(None)
            self._handle.nudge(True)
        if thread and thread is not threading.current_thread():
            thread.join()
        elif thread:
            while self._pending or not self._new.empty():
                self._advance(0.0)

    def _serve(self) -> None:
        while True:
            if not self._advance(0.0 if self._pending or self._closing else _IDLE_SECONDS):
                with self._lock:
                    if self._new.empty():
                        self._thread = None
                        return

    def _advance(self, seconds: float) -> bool:
        """Takes in new transfers, and waits for some to end. Says whether there were any."""
        try:
            while True:
                if transfer := self._new.get(timeout=seconds):
                    self._post(transfer)
                seconds = 0.0
        except queue.Empty:
            if not self._pending:
                return False
        ended = self._handle.progress()
        self._pending -= len(ended)
        for outcome in ended:
            self._end(*outcome)
        return True

    def _post(self, transfer: _Transfer) -> None:
        envelope = transfer.sending, transfer.peer, transfer.tag, transfer.deadline
        try:
            self._handle.post_transfer(transfer, list(fields([transfer.array])), *envelope)
            self._pending += 1
        except Exception as error:
            transfer.future.set_exception(error)

    def _end(self, transfer: _Transfer, status: int, peer: int, size: int) -> None:
        if status == Status.DONE:
            transfer.future.set_result(peer)
        elif status == Status.MISMATCH:
            way = f"{'to' if transfer.sending else 'from'} {self._names.text([peer])}"
            cause = f"the message {way} has {size} bytes, and does not fit the array that awaits it"
            transfer.future.set_exception(MismatchError(f"{self._names.me}: {cause}"))
        else:
            transfer.future.set_exception(self._error(status))
