"""A send or a receive in progress, as torch.distributed expects it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Protocol

from torch import Tensor

from netsum.torch.calls.staging import Staging
from netsum.torch.calls.work import Owner, Pending, seconds_of
from netsum.torch.errors import DeadlineError
from netsum.torch.untraced import untraced


class Message(Protocol):
    """A message on its way, through shared memory or Gloo."""

    def done(self) -> bool: ...

    def when_done(self, callback: Callable[[], object]) -> None:
        """Calls back as the message arrives or fails. It comes before any wait."""

    def outcome(self, timeout: timedelta | None) -> BaseException | None:
        """Waits, and returns the error if any. Raises TimeoutError if the message may yet come."""

    def source(self) -> int: ...


@untraced
class Transfer(Pending):
    """A send or a receive. As on Gloo, it has no future, and its timeout starts in a wait."""

    def __init__(
        self,
        message: Message,
        staging: Staging,
        tensors: list[Tensor],
        earlier: Iterable[Pending],
        owner: Owner,
    ) -> None:
        """Nothing is delivered before the earlier calls have ended."""
        super().__init__(staging, tensors)
        self._message, self._earlier, self._owner = message, deque(earlier), owner
        self._lock = threading.RLock()

    def join(self, timeout: timedelta | None = None) -> None:
        try:
            if not self._lock.acquire(timeout=(seconds := seconds_of(timeout)) or -1):
                raise TimeoutError(f"the wait timed out after {seconds:g} s")
            try:
                self._end(timeout)
            finally:
                self._lock.release()
        except TimeoutError as late:
            raise DeadlineError(f"{self._owner.who}, a send or a receive: {late}") from None

    def _end(self, timeout: timedelta | None) -> None:
        if not self.staging:
            return
        if error := self._message.outcome(timeout):
            self._error = self._owner.translated(error)
        else:
            while self._earlier:
                self._earlier[0].join(timeout)
                self._earlier.popleft()
            self.staging.deliver()
        self.staging = None

    def when_ended(self, callback: Callable[[], object]) -> None:
        self._message.when_done(callback)

    def is_completed(self) -> bool:
        arrived = self.staging and self._message.done()
        if arrived and all(call.is_completed() for call in tuple(self._earlier)):
            self.join()
        return not self.staging

    def source_rank(self) -> int:
        return self._message.source()

    _source_rank = source_rank
