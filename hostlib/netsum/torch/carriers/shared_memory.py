"""A group on one host, and what it does beyond a Group's methods."""

from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import timedelta
from typing import Any

from torch import Tensor

from netsum import local, settings
from netsum.codec.dtypes import Array
from netsum.joining import local_group
from netsum.session.local import LocalSession
from netsum.torch.calls.staging import as_array
from netsum.torch.calls.work import seconds_of


class _Message:
    def __init__(self, future: futures.Future[int], session: LocalSession) -> None:
        self._future, self._session = future, session

    def done(self) -> bool:
        return self._future.done()

    def when_done(self, callback: Callable[[], object]) -> None:
        self._future.add_done_callback(lambda _: callback())

    def outcome(self, timeout: timedelta | None) -> BaseException | None:
        seconds = seconds_of(timeout) or self._session.timeout
        try:
            return self._future.exception(seconds)
        except futures.TimeoutError:
            raise TimeoutError(f"the wait timed out after {seconds:g} s") from None

    def source(self) -> int:
        return self._future.result(0)


class SharedMemory:
    """Sends, receives, and every collective with every op. The reductions look like a Group's."""

    def __init__(self, who: settings.Identity, timeout: float) -> None:
        """Returns once every rank has joined."""
        precision, timeout = settings.precision(None), settings.timeout(timeout)
        self._session = LocalSession(local.meet(who, None, timeout))
        self.group = local_group(self._session, precision)

    def start(
        self,
        collective: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
        *,
        async_op: bool = True,
    ) -> Any:
        """Makes a collective, in order with the Group's. With async_op it returns a Work."""
        if not async_op:
            return self._session.run(collective, inputs, outputs, op, root)
        return self._session.submit(lambda: None, collective, inputs, outputs, op, root)

    def all_reduce(
        self, tensor: Array | list[Array], op: str, *, async_op: bool, **_: object
    ) -> Any:
        if isinstance(tensor, list):
            return self.start("all_reduce_list", tensor, tensor, op, async_op=async_op)
        return self.start("all_reduce", [tensor], [tensor], op, async_op=async_op)

    def reduce(self, tensor: Array, root: int, op: str, *, async_op: bool, **_: object) -> Any:
        outputs = [tensor] if root == self._session.who.rank else []
        return self.start("reduce", [tensor], outputs, op, root, async_op=async_op)

    def reduce_scatter(
        self, tensor: Array | list[Array], op: str, out: Array, async_op: bool = True, **_: object
    ) -> Any:
        """A list has a part for each rank, all of one size."""
        parts = tensor if isinstance(tensor, list) else [tensor]
        return self.start("reduce_scatter", parts, [out], op, async_op=async_op)

    def send(self, tensor: Tensor, peer: int, tag: int) -> _Message:
        return _Message(self._session.communicator.send(as_array(tensor), peer, tag), self._session)

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> _Message:
        future = self._session.communicator.receive(as_array(tensor), peer, tag)
        return _Message(future, self._session)
