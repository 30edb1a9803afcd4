"""What a Group needs of whatever carries its calls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.engines.interface import Counters
from netsum.errors import Error
from netsum.session.work import Work
from netsum.settings import Identity

if TYPE_CHECKING:
    from netsum_protocol.v1 import controller_pb2 as pb

T = TypeVar("T")


@dataclass
class Stats(Counters):
    """One rank's totals since it joined: the engine's counters, and its time in calls."""

    seconds: float = 0.0
    """Time with a collective in progress."""
    hierarchy_bytes: int = 0
    """What this rank has summed with its host's other ranks in shared memory."""
    chunks_by_switch: dict[str, int] = field(default_factory=dict)
    """The results of the chunks that went to each switch now in its pool, by "IP:PORT"."""

    @property
    def path(self) -> Literal["flat", "hierarchy"]:
        """Whether any call so far has gone through shared memory."""
        return "hierarchy" if self.hierarchy_bytes else "flat"

    @property
    def left_out_share(self) -> float:
        """The share of contributions that bounded sums left out. It is never above the bound."""
        return sum(self.left_out.values()) / max(1, self.contributions)


class Backend(Protocol):
    """One rank's calls, in the order they were made. Group's methods say what each must do."""

    who: Identity
    timeout: float

    @property
    def failure(self) -> Error | None: ...

    def call(self, call: Call) -> None:
        """Returns once the call is done, and so are those before it."""

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        """Queues the call, whose timeout starts now. result gives what its Work returns."""

    def all_reduce_again(self, tensor: Array, op: str) -> bool:
        """A short cut for a blocking all_reduce with no layer, whose arguments are unchecked.

        A backend may take it for a tensor like one that it has had in a Call. Otherwise it does
        nothing, and returns False.
        """

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        """Runs the function after every earlier call has ended, and before a later one begins."""

    def abort(self, cause: BaseException) -> None: ...

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        """Finishes the calls in the background, unless there is a cause, and leaves."""

    def stats(self) -> Stats: ...

    def hint(self, changes: "pb.Hints") -> None: ...
