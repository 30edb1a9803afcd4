"""The group that join returns. docs/api.md is the guide."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Literal, TypeVar, overload

import numpy as np

from netsum import settings
from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call, Checker
from netsum.errors import Error
from netsum.session.backend import Backend, Stats
from netsum.session.exceptions import is_failure
from netsum.session.work import Work

T = TypeVar("T")
Tensor = TypeVar("Tensor", bound="Array | np.generic | complex")
Tensors = TypeVar("Tensors", bound="Array | np.generic | complex | Sequence[Array]")
Reduction = Literal["sum", "avg", "max", "min"]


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

    def __init__(
        self,
        backend: Backend,
        *,
        precision: str,
        layers: int,
        loss_bound: float,
        short_cut: Callable[..., bool] = lambda *_: False,
    ) -> None:
        """short_cut may make a blocking call that is unchecked, as Communicator.try_call does."""
        self.job, self.rank = backend.who.job, backend.who.rank
        self.world_size, self.loss_bound = backend.who.world_size, loss_bound
        self._backend, self._short_cut = backend, short_cut
        self._check = Checker(
            self.rank, self.world_size, precision=precision, layers=layers, loss_bound=loss_bound
        )

    def __enter__(self) -> "Group":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._backend.close(error if is_failure(error) else None)

    def __repr__(self) -> str:
        return f"<netsum.Group: {self._backend.who} of {self.world_size}>"

    @property
    def timeout(self) -> float:
        """The seconds that a call may take. A change applies to the calls made after it."""
        return self._backend.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._backend.timeout = settings.timeout(seconds)

    @property
    def failure(self) -> Error | None:
        """The error that has ended the group, if any has."""
        return self._backend.failure

    def close(self, *, warn: bool = True) -> None:
        """Waits for calls in the background and for peers that need this rank, and leaves.

        It warns of a call that failed and was never waited for, unless warn is False.
        """
        self._backend.close(warn=warn)

    def abort(self, cause: BaseException) -> None:
        """Fails this rank's calls, now and later, and tells its peers. Any thread may call it.

        The calls raise cause if it is a netsum.Error. The group must still be closed.
        """
        if not isinstance(cause, BaseException):
            raise TypeError(f"the cause is an exception, not a {type(cause).__name__}")
        self._backend.abort(cause)

    def stats(self) -> Stats:
        """Returns this rank's totals since it joined."""
        return self._backend.stats()

    def hint(
        self,
        *,
        remaining_time: float | None = None,
        layers: int | None = None,
        comm_ratio: float | None = None,
    ) -> None:
        """Changes some of the hints given to join. The policy hears within a second."""
        self._backend.hint(settings.hints(remaining_time, layers, comm_ratio))
        self._check.layers = layers or self._check.layers

    @overload
    def all_reduce(
        self,
        tensor: Tensors,
        op: Reduction = ...,
        *,
        precision: str | None = ...,
        feedback: Array | None = ...,
        seed: int | None = ...,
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
        precision: str | None = ...,
        feedback: Array | None = ...,
        seed: int | None = ...,
        layer: int | None = ...,
        complete: bool = ...,
        async_op: Literal[True],
    ) -> Work[Tensors]: ...
    def all_reduce(
        self,
        tensor: Any,
        op: str = "sum",
        *,
        precision: str | None = None,
        feedback: Array | None = None,
        seed: int | None = None,
        layer: int | None = None,
        complete: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Combines the ranks' tensors in place, and returns the tensor.

        A list or tuple of arrays makes one call, in which each is combined as if alone.
        precision="quarter" sends a long sum of floats in 8 bits a value. feedback is a float32
        array of the tensor's size, zeros at first: it is added to the tensor, and left with what
        this rank did not send. seed, the same on every rank, fixes that call's rounding.
        """
        usual = precision is None and feedback is None and seed is None
        plain = usual and type(tensor) is np.ndarray and layer is None and not async_op
        if plain and self._backend.all_reduce_again(tensor, op):
            return tensor
        if isinstance(tensor, list | tuple):
            if not usual:
                raise TypeError(
                    "precision, feedback and seed are for one array, not a list of them"
                )
            call = self._check.all_reduce_list(_members(tensor), op, layer, complete)
            return self._call(call, lambda: tensor, async_op)
        array, result = _in_place(tensor)
        call = self._check.all_reduce(array, op, layer, complete, precision, feedback, seed)
        return self._call(call, result, async_op)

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
        if type(tensor) is np.ndarray and layer is None and not async_op:
            both = (tensor,)
            if self._short_cut("reduce", both, both if root == self.rank else (), root, op):
                return tensor
        array, result = _in_place(tensor)
        call = self._check.reduce(array, root, op, layer, complete)
        return self._call(call, result, async_op)

    def broadcast(
        self, tensor: Tensor, root: int = 0, *, layer: int | None = None, async_op: bool = False
    ) -> Any:
        """Gives every rank's tensor the root's bytes, and returns the tensor."""
        plain, both = type(tensor) is np.ndarray and layer is None and not async_op, (tensor,)
        if plain and self._short_cut("broadcast", both, both, root):
            return tensor
        array, result = _in_place(tensor)
        return self._call(self._check.broadcast(array, root, layer), result, async_op)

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
            whole = self._divisible(into if into.ndim else into[None], "out")
            if layer is None and not async_op and self._short_cut("all_gather", (array,), (whole,)):
                return into
            parts = np.split(whole, self.world_size)
        else:
            parts = [_out(part) for part in into]
        return self._call(self._check.all_gather(array, parts, layer), lambda: into, async_op)

    def reduce_scatter(
        self,
        tensor: Array,
        op: Reduction = "sum",
        out: Array | None = None,
        *,
        precision: str | None = None,
        feedback: Array | None = None,
        seed: int | None = None,
        layer: int | None = None,
        complete: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Returns this rank's part of all_reduce's result, split along the first axis.

        The tensor is left as it is. out takes the result instead of a new array. precision,
        feedback and seed are as in all_reduce, so feedback has the size of the whole tensor.
        """
        array = _array(tensor)
        if out is None:
            rows = len(self._divisible(np.atleast_1d(array), "the tensor")) // self.world_size
            out = np.empty((rows, *array.shape[1:]) if array.ndim else (), array.dtype)
        usual = precision is None and feedback is None and seed is None
        plain = usual and type(out) is np.ndarray and layer is None and not async_op
        if plain and self._short_cut("reduce_scatter", (array,), (out,), 0, op):
            return out
        call = self._check.reduce_scatter(
            array, _out(out), op, layer, complete, precision, feedback, seed
        )
        return self._call(call, lambda: out, async_op)

    def barrier(self, *, async_op: bool = False) -> Any:
        """Returns once every rank has called it."""
        if not async_op and self._short_cut("barrier", (), ()):
            return None
        return self._call(self._check.barrier(), lambda: None, async_op)

    def enqueue(self, call: Callable[[], T]) -> Work[T]:
        """Runs a function in the background, in order with the calls before and after it."""
        return self._backend.enqueue(call)

    def _divisible(self, array: Array, what: str) -> Array:
        if len(array) % self.world_size:
            raise ValueError(
                f"the first axis of {what} is {len(array)} long, which does not divide among "
                f"{self.world_size} ranks"
            )
        return array

    def _call(self, call: Call, result: Callable[[], T], async_op: bool) -> T | Work[T]:
        if async_op:
            return self._backend.start(call, result)
        self._backend.call(call)
        return result()
