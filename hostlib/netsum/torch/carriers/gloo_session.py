"""A Group's calls over Gloo, for ranks that can use neither a switch nor shared memory."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective
from netsum.collectives.feedback import used_up
from netsum.errors import DeadlineError, Error
from netsum.session.backend import Stats
from netsum.session.exit_hook import ExitHook, fatal_exception
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity
from netsum.torch.calls.arguments import rooted
from netsum.torch.carriers import gloo, gloo_numbers

T = TypeVar("T")


def _bytes(array: Array) -> Tensor:
    """The array's own memory, or that of a copy if it has gaps."""
    return torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _deliver(result: Array, output: Array) -> None:
    """result is contiguous, and may be the output's own memory."""
    if result.ctypes.data != output.ctypes.data:
        output[...] = result.view(output.dtype).reshape(output.shape)


class GlooSession:
    """The Backend of such a group. Its calls run one after another, and a failure ends it."""

    def __init__(self, who: Identity, carrier: gloo.Gloo, timeout: float) -> None:
        """Returns once every rank has connected."""
        self.who, self.timeout, self._gloo = who, timeout, carrier
        self.failure: Error | None = None
        self._seconds, self._closing = 0.0, False
        self._queue = WorkQueue(self.abort)
        carrier.connect()
        self._exit_hook = ExitHook(self.close)

    def call(self, call: Call) -> None:
        self.start(call, lambda: None).wait()

    def start(self, call: Call, result: Callable[[], T]) -> Work[T]:
        deadline = time.monotonic() + self.timeout

        def run() -> T:
            began = time.monotonic()
            try:
                self._perform(call, partial(self._run, deadline))
            finally:
                self._seconds += time.monotonic() - began
            return result()

        return self.enqueue(run)

    def all_reduce_again(self, tensor: Array, op: str) -> bool:
        return False

    def enqueue(self, function: Callable[[], T]) -> Work[T]:
        if self._closing:
            raise Error(f"{self.who}: the group is closed")
        return self._queue.start(function)

    def abort(self, cause: BaseException) -> None:
        known = cause if isinstance(cause, Error) else None
        self.failure = self.failure or known or Error(f"{self.who}: the group was interrupted")

    def close(self, cause: BaseException | None = None, *, warn: bool = True) -> None:
        if not self._closing and threading.get_ident() != self._queue.thread_id:
            self._closing = True
            self._exit_hook.cancel()
            self._queue.close(cause or fatal_exception())

    def stats(self) -> Stats:
        return Stats(seconds=self._seconds)

    def hint(self, changes: object) -> None:
        """No policy is there to hear it."""

    def _perform(self, call: Call, run: Callable[..., None]) -> None:
        match call.collective:
            case Collective.BARRIER:
                run("barrier", dist.BarrierOptions())
            case Collective.BROADCAST:
                data = _bytes(call.inputs[0])
                run("broadcast", [data], rooted(dist.BroadcastOptions, None, call.root))
                for output in call.outputs:
                    _deliver(data.numpy(), output)
            case Collective.ALL_GATHER:
                parts = [_bytes(output) for output in call.outputs]
                run("allgather", [parts], [_bytes(call.inputs[0])])
                for part, output in zip(parts, call.outputs, strict=True):
                    _deliver(part.numpy(), output)
            case Collective.ALL_REDUCE_LIST:
                for dtype in dict.fromkeys(array.dtype for array in call.inputs):
                    self._reduce_together([a for a in call.inputs if a.dtype == dtype], call, run)
            case _:
                # Gloo writes to every rank's tensor, which only an all-reduce may do.
                copy = np.array if call.collective != Collective.ALL_REDUCE else np.asarray
                row = copy(call.inputs[0], order="C").reshape(-1)
                with used_up(call.feedback) as held:
                    if held is not None:
                        row = row.astype(np.float32) + held.reshape(-1)
                    result = self._reduce(row, call, run).astype(call.inputs[0].dtype, copy=False)
                if call.collective == Collective.REDUCE_SCATTER:
                    result = np.split(result, self.who.world_size)[self.who.rank]
                for output in call.outputs:
                    _deliver(result, output)

    def _reduce_together(
        self, arrays: Sequence[Array], call: Call, run: Callable[..., None]
    ) -> None:
        row = self._reduce(np.concatenate([array.reshape(-1) for array in arrays]), call, run)
        parts = np.split(row, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
        for part, array in zip(parts, arrays, strict=True):
            _deliver(part, array)

    def _reduce(self, row: Array, call: Call, run: Callable[..., None]) -> Array:
        def exchange(tensor: Tensor, op: Any) -> None:
            if call.collective == Collective.REDUCE:
                run("reduce", [tensor], rooted(dist.ReduceOptions, None, call.root, op))
            else:
                run("allreduce", [tensor], op)

        return gloo_numbers.reduced(row, call.op, self.who.world_size, exchange)

    def _run(self, deadline: float, method: str, *arguments: Any) -> None:
        def check() -> None:
            if time.monotonic() > deadline:
                late = f"{self.who}: the call timed out after {self.timeout:g} s, over Gloo"
                self.abort(DeadlineError(late))
            if self.failure:
                raise self.failure.with_traceback(None)

        check()
        try:
            gloo.wait(self._gloo.launch(method, *arguments), check)
        except RuntimeError as error:
            if not isinstance(error, Error) and time.monotonic() <= deadline:
                self.abort(Error(f"{self.who}: {error}"))
            check()
