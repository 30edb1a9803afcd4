"""join, and the group that it returns. docs/api.md is the guide."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from types import TracebackType
from typing import Any, Literal, TypeVar, overload

import numpy as np

from netsum import settings
from netsum.codec.runs import Array, address
from netsum.collectives.calls import Collectives
from netsum.collectives.stream import Steps
from netsum.control.lease import Lease
from netsum.engines.interface import Counters
from netsum.session.session import Session
from netsum.session.work import Work

T = TypeVar("T")
Tensor = TypeVar("Tensor", bound="Array | np.generic | complex")
Tensors = TypeVar("Tensors", bound="Array | np.generic | complex | Sequence[Array]")
Reduction = Literal["sum", "avg", "max", "min"]


@dataclass
class Stats(Counters):
    """One rank's totals since it joined: the engine's counters, and its time in calls."""

    seconds: float = 0.0
    """Time with a collective in progress."""
    hierarchy_bytes: int = 0
    """What this rank has summed with its host's other ranks in shared memory."""

    @property
    def path(self) -> Literal["flat", "hierarchy"]:
        """Whether any call so far has gone through shared memory."""
        return "hierarchy" if self.hierarchy_bytes else "flat"

    @property
    def left_out_share(self) -> float:
        """The share of contributions that bounded sums left out. It is never above the bound."""
        return sum(self.left_out.values()) / max(1, self.contributions)


def _array(tensor: object) -> Array:
    if type(tensor) is np.ndarray:
        return tensor
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor)
    if isinstance(tensor, np.generic | int | float | complex):
        return np.array(tensor)
    raise TypeError(f"a tensor is a NumPy array or a number, not {type(tensor).__name__}")


def _out(out: object) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"a result goes into a NumPy array, not a {type(out).__name__}")
    return np.asarray(out)


def _members(tensors: Sequence[Any]) -> tuple[Array, ...]:
    if set(map(type, tensors)) <= {np.ndarray}:
        return tuple(tensors)
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, np.ndarray):
            kind = type(tensor).__name__
            raise TypeError(f"each tensor of a list is a NumPy array, but tensor {index} is {kind}")
    return tuple(map(np.asarray, tensors))


def _in_place(tensor: Any) -> tuple[Array, Callable[[], Any]]:
    """The array to work on, and what the call returns. A number comes back as a new one."""
    array = _array(tensor)
    return array, (lambda: tensor) if isinstance(tensor, np.ndarray) else lambda: array[()]


class Group:
    """One rank's handle on a group, with a method for each collective.

    Every rank makes the same calls in the same order. With async_op=True a call returns a Work at
    once, and runs after those before it. A call that fails raises a netsum.Error, leaves its result
    undefined and ends the group, except that a MismatchError changes nothing. layer counts from 1
    at the input, and raises a call's priority the nearer it is to that. With complete=True on any
    rank, a sum leaves nothing out, whatever the group's loss bound.
    """

    def __init__(self, session: Session, *, precision: str, layers: int, loss_bound: float) -> None:
        self.job, self.rank = session.who.job, session.who.rank
        self.world_size, self.loss_bound = session.who.world_size, loss_bound
        self._session, self._sequencer = session, session.sequencer
        self._collectives = Collectives(
            self.rank,
            self.world_size,
            session.runner.submit,
            precision=precision,
            layers=layers,
            loss_bound=loss_bound,
        )

    def __enter__(self) -> "Group":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._session.close(error)

    def __repr__(self) -> str:
        return f"<netsum.Group: {self._session.who} of {self.world_size}>"

    @property
    def timeout(self) -> float:
        """The seconds that a call may take. A change applies to the calls made after it."""
        return self._session.runner.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._session.runner.timeout = settings.timeout(seconds)

    def close(self, *, warn: bool = True) -> None:
        """Waits for calls in the background and for peers that need this rank, and leaves.

        It warns of a call that failed and was never waited for, unless warn is False.
        """
        self._session.close(warn=warn)

    def abort(self, cause: BaseException) -> None:
        """Fails this rank's calls, now and later, and tells its peers. Any thread may call it.

        The calls raise cause if it is a netsum.Error. The group must still be closed.
        """
        if not isinstance(cause, BaseException):
            raise TypeError(f"the cause is an exception, not a {type(cause).__name__}")
        self._sequencer.check_process()
        self._session.runner.abort(cause)

    def stats(self) -> Stats:
        """Returns this rank's totals since it joined."""
        self._sequencer.check_process()
        counters = self._session.transport.engine.inspect()[0]
        seconds, shared = self._session.runner.busy_seconds, self._session.transport.shared
        return Stats(
            **asdict(counters), seconds=seconds, hierarchy_bytes=shared.bytes if shared else 0
        )

    def hint(
        self,
        *,
        remaining_time: float | None = None,
        layers: int | None = None,
        comm_ratio: float | None = None,
    ) -> None:
        """Changes some of the hints given to join. The policy hears within a second."""
        self._session.transport.update_hints(settings.hints(remaining_time, layers, comm_ratio))
        self._collectives.layers = layers or self._collectives.layers

    @overload
    def all_reduce(
        self,
        tensor: Tensors,
        op: Reduction = ...,
        *,
        layer: int | None = ...,
        complete: bool = ...,
        async_op: Literal[False] = ...,
    ) -> Tensors: ...
    @overload
    def all_reduce(
        self,
        tensor: Tensors,
        op: Reduction = ...,
        *,
        layer: int | None = ...,
        complete: bool = ...,
        async_op: Literal[True],
    ) -> Work[Tensors]: ...
    def all_reduce(
        self,
        tensor: Any,
        op: str = "sum",
        *,
        layer: int | None = None,
        complete: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Combines the ranks' tensors in place, and returns the tensor.

        A list or tuple of arrays makes one call, in which each is combined as if alone.
        """
        if type(tensor) is np.ndarray and layer is None and not async_op:
            small = self._collectives.small_sums.get((tensor.dtype, tensor.size, op))
            if small and tensor.flags.carray:
                finish = self._collectives.finish_small_sum
                if self._sequencer.sum_small(small, address(tensor), finish):
                    return tensor
        if isinstance(tensor, list | tuple):
            steps = self._collectives.all_reduce_list(_members(tensor), op, layer, complete)
            return self._call(steps, lambda: tensor, async_op)
        array, result = _in_place(tensor)
        steps = self._collectives.all_reduce(array, op, layer, complete)
        return self._call(steps, result, async_op)

    def reduce(
        self,
        tensor: Tensor,
        root: int = 0,
        op: Reduction = "sum",
        *,
        layer: int | None = None,
        complete: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Combines the ranks' tensors as all_reduce does, but changes only the root's."""
        array, result = _in_place(tensor)
        steps = self._collectives.reduce(array, root, op, layer, complete)
        return self._call(steps, result, async_op)

    def broadcast(
        self, tensor: Tensor, root: int = 0, *, layer: int | None = None, async_op: bool = False
    ) -> Any:
        """Gives every rank's tensor the root's bytes, and returns the tensor."""
        array, result = _in_place(tensor)
        return self._call(self._collectives.broadcast(array, root, layer), result, async_op)

    def all_gather(
        self,
        tensor: Tensor,
        out: Array | Sequence[Array] | None = None,
        *,
        layer: int | None = None,
        async_op: bool = False,
    ) -> Any:
        """Returns every rank's tensor, stacked on a new first axis.

        out takes the result instead: an array whose first axis divides among the ranks, or a list
        with an array for each.
        """
        array = _array(tensor)
        into = np.empty((self.world_size, *array.shape), array.dtype) if out is None else out
        if isinstance(into, np.ndarray):
            parts = np.split(self._divisible(np.atleast_1d(into), "out"), self.world_size)
        else:
            parts = [_out(part) for part in into]
        return self._call(self._collectives.all_gather(array, parts, layer), lambda: into, async_op)

    def reduce_scatter(
        self,
        tensor: Array,
        op: Reduction = "sum",
        out: Array | None = None,
        *,
        layer: int | None = None,
        complete: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Returns this rank's part of all_reduce's result, split along the first axis.

        The tensor is left as it is. out takes the result instead of a new array.
        """
        array = _array(tensor)
        if out is None:
            rows = len(self._divisible(np.atleast_1d(array), "the tensor")) // self.world_size
            out = np.empty((rows, *array.shape[1:]) if array.ndim else (), array.dtype)
        steps = self._collectives.reduce_scatter(array, _out(out), op, layer, complete)
        return self._call(steps, lambda: out, async_op)

    def barrier(self, *, async_op: bool = False) -> Any:
        """Returns once every rank has called it."""
        return self._call(self._collectives.barrier(), lambda: None, async_op)

    def enqueue(self, call: Callable[[], T]) -> Work[T]:
        """Runs a function in the background, in order with the calls before and after it."""
        return self._sequencer.enqueue(call)

    def _divisible(self, array: Array, what: str) -> Array:
        if len(array) % self.world_size:
            raise ValueError(
                f"the first axis of {what} is {len(array)} long, which does not divide among "
                f"{self.world_size} ranks"
            )
        return array

    def _call(self, steps: Steps, result: Callable[[], T], async_op: bool) -> T | Work[T]:
        if async_op:
            return self._sequencer.start(steps, result)
        self._sequencer.call(steps)
        return result()


def join(
    job: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    controller: str | None = None,
    *,
    timeout: float = 60.0,
    engine: str | None = None,
    precision: str | None = None,
    loss_bound: float | None = None,
    hierarchy: bool | str | None = None,
    remaining_time: float | None = None,
    layers: int | None = None,
    comm_ratio: float | None = None,
    group: str = "",
    launch: str | None = None,
    window: int | None = None,
) -> Group:
    """Returns once every rank has joined. What is left out comes from the environment.

    timeout bounds the join, and then each call. group names one of several groups in a job.
    loss_bound is the share of contributions that a sum of floats may finish without.
    window keeps that many chunks in flight, or the controller's limit, with no congestion control.
    Raises ControllerError, PathError, AdmissionError, or DeadlineError with the ranks that never
    came.
    """
    who = settings.identity(job, launch, group, rank, world_size)
    engine, precision = settings.engine(engine), settings.precision(precision)
    timeout, hints = settings.timeout(timeout), settings.hints(remaining_time, layers, comm_ratio)
    hierarchy, window = settings.hierarchy(hierarchy), settings.window(window)
    if bound := settings.loss_bound(loss_bound):
        settings.check_bounded(engine, hierarchy)
        hierarchy = "off"
    settings.check_size(who, precision)
    options = settings.JoinOptions(
        engine=engine, timeout=timeout, hierarchy=hierarchy, window=window
    )
    session = Session(who, Lease(controller, who, hints), options)
    return Group(session, precision=precision, layers=layers or 0, loss_bound=bound)
