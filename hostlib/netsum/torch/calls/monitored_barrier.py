"""A barrier that names the ranks which do not come, in the words that programs know from Gloo.

It is made of messages, so it neither waits behind a collective that hangs nor pairs with one. Each
rank tells rank 0 that it has arrived, and rank 0 answers each with the ranks that have not.
"""

import functools
import inspect
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from netsum.errors import DeadlineError, PeerLostError
from netsum.settings import Identity
from netsum.torch import BACKEND
from netsum.torch.calls.transfer import Message

_TAG = 2**31 - 0x6E73
"""One that no program is likely to give its own messages."""
_GLANCE_SECONDS = 1e-6
"""The shortest wait, since zero means no limit."""
_ANSWER_SECONDS = 1.0
"""The least that rank 0 gives its answers to leave."""


class Carrier(Protocol):
    """What carries a group's messages."""

    def send(self, tensor: Tensor, peer: int, tag: int) -> Message: ...

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Message: ...


class MonitoredBarrier:
    """One group's monitored barriers, of which the nth on each rank belong together."""

    def __init__(self, who: Identity, carrier: Carrier) -> None:
        self._who, self._carrier = who, carrier
        _admit_netsum()

    def run(self, seconds: float, patience: float, wait_all_ranks: bool) -> None:
        """Rank 0 waits this many seconds for the others. They give it patience seconds to come."""
        if self._who.rank == 0:
            self._monitor(seconds, wait_all_ranks)
        else:
            self._arrive(patience + seconds)

    def _monitor(self, seconds: float, wait_all_ranks: bool) -> None:
        deadline, peers = time.monotonic() + seconds, range(1, self._who.world_size)
        arrivals = {peer: _post(self._carrier.receive, _flags(1), peer) for peer in peers}
        late, cause = _flags(self._who.world_size), None
        late[0] = bool(peers) and seconds <= 0
        for peer in peers:
            if late.any() and not wait_all_ranks:
                break
            if error := _failure(arrivals[peer], deadline):
                # In shared memory, one rank's death fails the messages of all.
                late[list(getattr(error, "ranks", ()) or [peer])] = True
                cause = cause or error
        answers = {peer: _post(self._carrier.send, late, peer) for peer in peers}
        deadline = time.monotonic() + max(seconds, _ANSWER_SECONDS)
        for peer, arrival in arrivals.items():
            if not isinstance(arrival, Exception) and arrival.done():
                _failure(answers[peer], deadline)  # A rank that misses its answer says so itself.
        if ranks := _ranks(late):
            what = f"{self._who}: {_blame(ranks)} in {seconds * 1000:.0f} ms"
            if cause is None or isinstance(cause, TimeoutError):
                raise DeadlineError(what, ranks)
            raise PeerLostError(f"{what}: {cause}", ranks)

    def _arrive(self, seconds: float) -> None:
        deadline, late = time.monotonic() + seconds, _flags(self._who.world_size)
        answer = _post(self._carrier.receive, late, 0)
        arrival = _post(self._carrier.send, _flags(1), 0)
        what = (
            f"{self._who}: Rank {self._who.rank} successfully reached monitoredBarrier, but "
            "received errors while waiting for send/recv from rank 0"
        )
        if error := _failure(arrival, deadline) or _failure(answer, deadline):
            if isinstance(error, TimeoutError):
                raise DeadlineError(f"{what}: it has not come in {seconds:g} s", (0,))
            raise PeerLostError(f"{what}: {error}", getattr(error, "ranks", ()) or (0,))
        if ranks := _ranks(late):
            raise DeadlineError(f"{what}: {_blame(ranks)}", ranks)


def _flags(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.bool, device="cpu")


def _ranks(flags: Tensor) -> tuple[int, ...]:
    return tuple(rank for rank, flag in enumerate(flags.tolist()) if flag)


def _blame(ranks: tuple[int, ...]) -> str:
    if ranks[0] == 0:
        return "Rank 0 timed out in monitoredBarrier"
    names = ", ".join(map(str, ranks))
    return f"Rank{'s' * (len(ranks) > 1)} {names} failed to pass monitoredBarrier"


def _post(
    start: Callable[[Tensor, int, int], Message], tensor: Tensor, peer: int
) -> Message | Exception:
    """Gloo refuses at once a message whose connection has closed."""
    try:
        message = start(tensor, peer, _TAG)
    except RuntimeError as error:
        return error.with_traceback(None)
    # A watched message outlasts the barrier, and a wait that gives up on it closes no connection.
    message.when_done(lambda: None)
    return message


def _failure(message: Message | Exception, deadline: float) -> BaseException | None:
    """Waits for the message, and returns its error. That is a TimeoutError if it is merely late."""
    if isinstance(message, Exception):
        return message
    try:
        return message.outcome(timedelta(seconds=max(deadline - time.monotonic(), _GLANCE_SECONDS)))
    except TimeoutError as late:
        return late.with_traceback(None)


def _backend_to_monitor(group: Any = None) -> Any:
    backend = c10d.get_backend(group)
    return c10d.Backend.GLOO if backend == BACKEND else backend


@functools.cache
def _admit_netsum() -> None:
    """Before PyTorch 2.14, dist.monitored_barrier refuses every backend that is not named Gloo.

    This changes whom that one function asks for the name. It stays the same object, so it does not
    matter how a program has imported it, and it treats other backends as before.
    """
    function, stand_in = inspect.unwrap(c10d.monitored_barrier), "_netsum_backend_to_monitor"
    function.__globals__[stand_in] = _backend_to_monitor
    names = tuple(
        stand_in if name == "get_backend" else name for name in function.__code__.co_names
    )
    function.__code__ = function.__code__.replace(co_names=names)
