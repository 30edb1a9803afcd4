"""A group on one host, and what it does beyond a Group's methods."""

from collections.abc import Sequence
from concurrent import futures
from datetime import timedelta

from torch import Tensor

from netsum import local, settings
from netsum.codec.dtypes import Array
from netsum.group import Group
from netsum.session.local import LocalSession
from netsum.session.work import Work
from netsum.torch.calls.staging import as_array
from netsum.torch.calls.work import seconds_of


class _Message:
    def __init__(self, future: futures.Future[int], session: LocalSession) -> None:
        self._future, self._session = future, session

    def done(self) -> bool:
        return self._future.done()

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
        self.group = Group(self._session, precision=precision, layers=0, loss_bound=0.0)

    def start(
        self,
        collective: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
    ) -> Work[None]:
        """Queues a collective, in order with the Group's."""
        return self._session.submit(lambda: None, collective, inputs, outputs, op, root)

    def all_reduce(self, tensor: Array | list[Array], op: str, **_: object) -> Work[None]:
        if isinstance(tensor, list):
            return self.start("all_reduce_list", tensor, tensor, op)
        return self.start("all_reduce", [tensor], [tensor], op)

    def reduce(self, tensor: Array, root: int, op: str, **_: object) -> Work[None]:
        outputs = [tensor] if root == self._session.who.rank else []
        return self.start("reduce", [tensor], outputs, op, root)

    def reduce_scatter(
        self, tensor: Array | list[Array], op: str, out: Array, **_: object
    ) -> Work[None]:
        """A list has a part for each rank, all of one size."""
        parts = tensor if isinstance(tensor, list) else [tensor]
        return self.start("reduce_scatter", parts, [out], op)

    def send(self, tensor: Tensor, peer: int, tag: int) -> _Message:
        return _Message(self._session.communicator.send(as_array(tensor), peer, tag), self._session)

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> _Message:
        future = self._session.communicator.receive(as_array(tensor), peer, tag)
        return _Message(future, self._session)
