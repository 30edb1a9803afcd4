"""A collective that runs in the background."""

from collections.abc import Callable
from concurrent import futures
from typing import Generic, TypeVar

T = TypeVar("T")


class Work(Generic[T]):
    """The tensors belong to the call until it is done."""

    def __init__(self, future: futures.Future[T], abort: Callable[[BaseException], None]) -> None:
        self._future = future
        self._abort = abort

    def done(self) -> bool:
        return self._future.done()

    def when_done(self, callback: Callable[["Work[T]"], object]) -> None:
        """Calls back on the thread that ends the call, or at once if it has ended."""
        self._future.add_done_callback(lambda _: callback(self))

    def wait(self, timeout: float | None = None) -> T:
        """Returns what the call would have, or raises its error.

        If timeout seconds pass first, it raises TimeoutError and the call goes on. Ctrl-C ends the
        call, and the group with it.
        """
        try:
            self._future.exception(timeout)
        except futures.TimeoutError:
            raise TimeoutError(f"the call is still running after {timeout:g} s") from None
        except BaseException as error:
            self._abort(error)
            raise
        return self._future.result()
