"""The process group: what carries each call, and as what."""

# The stubs of ProcessGroup name their arguments differently from one overload to the next.
# mypy: disable-error-code="override, assignment"

import weakref
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from netsum import errors
from netsum.group import Group
from netsum.torch import BACKEND
from netsum.torch.backendless import BackendlessGroup
from netsum.torch.bootstrap.abandoned import close_abandoned
from netsum.torch.bootstrap.membership import Membership
from netsum.torch.bootstrap.rendezvous import call_seconds
from netsum.torch.calls.arguments import (
    check_exchange,
    check_parts,
    listed,
    only,
    op_name,
    rooted,
    row_ends,
)
from netsum.torch.calls.gradient_sums import must_be_complete
from netsum.torch.calls.layers import LayerOrder
from netsum.torch.calls.monitored_barrier import MonitoredBarrier
from netsum.torch.calls.order import CallOrder, Start
from netsum.torch.calls.staging import Staging, as_array
from netsum.torch.calls.uneven_inputs import counts_active_ranks
from netsum.torch.calls.work import Collective
from netsum.torch.carriers.gloo import leaves, staged
from netsum.torch.compression import registry
from netsum.torch.errors import Error
from netsum.torch.observers.flight_recorder import Recorder
from netsum.torch.observers.observed import observed
from netsum.torch.observers.profiler import profiled_block
from netsum.torch.untraced import untraced

_GROUP_OPS = ("sum", "avg", "max", "min")
_ALL_TO_ALL = next(
    name for name in ("all_to_all_single", "alltoall_base") if hasattr(dist.ProcessGroup, name)
)


def _even(parts: Sequence[Tensor]) -> bool:
    return len({part.numel() for part in parts}) == 1


def _bytes_of(tensor: Tensor) -> int:
    """Unlike nbytes, it leaves a sparse tensor for the call to refuse."""
    return tensor.numel() * tensor.element_size()


@untraced
@observed
class ProcessGroupNetsum(BackendlessGroup):
    """The process group of the "netsum" backend. Every call sees the results of those before it.

    On one host, shared memory carries every call on dense tensors. Otherwise the switch carries
    those that gain from one. Gloo has the rest, and everything where no switch can be had.
    """

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.recorder = Recorder.if_wanted(options)
        self._member = member = Membership(options)
        weakref.finalize(self, close_abandoned, member).atexit = False
        self.counters, self._shared, self._gloo = member.counters, member.shared, member.gloo
        self._carrier, self._handover = member.carrier, member.handover
        self.uses_switch = member.carrier == "switch"

        def on_depth(layers: int) -> None:
            member.counters.layers = layers
            if member.carrier == "switch":
                member.group.hint(layers=layers)

        self._layers = LayerOrder(on_depth)
        self._order = CallOrder(member.group, member.who, member.global_ranks)
        self._monitor = MonitoredBarrier(member.who, self._shared or self._gloo)
        self._active_ranks: dist.Work | None = None

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> dist.Work:
        tensors, opts = listed(tensors), op if opts is None else opts
        reducer = self._reducer(name := op_name(opts))
        if not reducer or len(tensors) > 1 or (tensor := only(tensors)).is_sparse:
            return self._on_gloo("all_reduce", "allreduce", tensors, opts)
        array = (staging := Staging()).array(tensor, write=True)
        call = partial(reducer.all_reduce, array, name, **self._reduction(tensor))
        work = self._queue("all_reduce", [call], staging, tensors, opts)
        if counts_active_ranks(tensor, opts):
            self._active_ranks = work
        return work

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        if not (reducer := self._reducer(op := op_name(opts))) or not tensors:
            return self._on_gloo("all_reduce", "allreduce_coalesced", tensors, opts)
        staging = Staging()
        arrays = [staging.array(tensor, write=True) for tensor in tensors]
        call = partial(reducer.all_reduce, arrays, op, **self._reduction(tensors[0]))
        return self._queue("all_reduce", [call], staging, tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> dist.Work:
        tensors, opts = listed(tensors), rooted(dist.ReduceOptions, opts, root, op)
        if not (reducer := self._reducer(name := op_name(opts))):
            return self._on_gloo("reduce", "reduce", tensors, opts)
        staging, tensor, root = Staging(), only(tensors), opts.rootRank
        array = staging.array(tensor, write=root == self.rank())
        call = partial(reducer.reduce, array, root, name, **self._reduction(tensor))
        return self._queue("reduce", [call], staging, tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> dist.Work:
        root = rooted(dist.BroadcastOptions, opts, root).rootRank
        staging, mine = Staging(), root == self.rank()
        if _bytes_of(tensor := only(tensors)) >= self._handover.broadcast:
            data = staging.raw(tensor, read=mine, write=not mine)
            call = Collective("broadcast", staging, [tensor], opts)
            return self._launch(
                call, "broadcast", [data], rooted(dist.BroadcastOptions, None, root)
            )
        array = staging.array(tensor, read=mine, write=not mine)
        start = partial(self._group.broadcast, array, root, async_op=True)
        return self._queue("broadcast", [start], staging, tensors, opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        parts = outputs if isinstance(inputs, Tensor) else only(outputs)
        if len(parts) == self.size() and self._gathers_on_gloo(parts, tensor := only(inputs)):
            call = Collective("all_gather", staging := Staging(), list(parts), opts)
            into = [staging.raw(part, read=False, write=True) for part in parts]
            return self._launch(call, "allgather", [into], [staging.raw(tensor)])
        return self.allgather_coalesced([[part] for part in parts], [only(inputs)], opts)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        """Gathers several tensors. outputs has a list for each rank."""
        staging, calls, gather = Staging(), [], self._group.all_gather
        for tensor, *parts in zip(inputs, *outputs, strict=True):
            into = [staging.array(part, read=False, write=True) for part in parts]
            calls.append(partial(gather, staging.array(tensor), into, async_op=True))
        return self._queue("all_gather", calls, staging, outputs, opts)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        staging, calls, gather = Staging(), [], self._group.all_gather
        for output, tensor in zip(outputs, inputs, strict=True):
            check_parts(output, tensor, self.size(), "the output", "the input")
            if len(inputs) == 1 and self._gathers_on_gloo([output], tensor):
                call = Collective("all_gather", staging, [output], opts)
                parts = staging.raw(output, read=False, write=True).chunk(self.size())
                return self._launch(call, "allgather", [list(parts)], [staging.raw(tensor)])
            into = staging.array(output, read=False, write=True, flat=True)
            calls.append(partial(gather, staging.array(tensor), into, async_op=True))
        return self._queue("all_gather", calls, staging, outputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        output, parts = only(outputs), inputs if isinstance(outputs, Tensor) else only(inputs)
        if len(parts) != self.size() or parts[self.rank()].numel() != output.numel():
            raise ValueError("the input has a part for each rank, and this rank's fits the output")
        if self._shared and (op := op_name(opts)) and _even(parts):
            staging = Staging()
            arrays = [staging.array(part) for part in parts]
            into = staging.array(output, read=False, write=True)
            call = partial(self._shared.reduce_scatter, arrays, op, into)
            return self._queue("reduce_scatter", [call], staging, [output], opts)
        start = sum(part.numel() for part in parts[: self.rank()])
        return self._reduce_copies([output], [parts], [start], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None
    ) -> dist.Work:
        for output, tensor in zip(outputs, inputs, strict=True):
            check_parts(tensor, output, self.size(), "the input", "the output")
        if not (reducer := self._reducer(op := op_name(opts))):
            # Gloo's own reduce-scatter sums, whatever the op, in PyTorch 2.5.
            starts = [self.rank() * output.numel() for output in outputs]
            return self._reduce_copies(outputs, [[tensor] for tensor in inputs], starts, opts)
        staging, calls = Staging(), []
        for output, tensor in zip(outputs, inputs, strict=True):
            array, into = staging.array(tensor), staging.array(output, read=False, write=True)
            how = self._reduction(tensor)
            calls.append(partial(reducer.reduce_scatter, array, op, into, **how))
        return self._queue("reduce_scatter", calls, staging, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def allreduce_quarter(self, tensor: Tensor, op: str, feedback: Tensor, seed: int) -> dist.Work:
        """An all-reduce in quarter precision, for a group that uses a switch."""
        array = (staging := Staging()).array(tensor, write=True)
        call = partial(self._group.all_reduce, array, op, **self._quarter(tensor, feedback, seed))
        return self._queue("all_reduce", [call], staging, [tensor], None)

    def reduce_scatter_quarter(
        self, output: Tensor, input: Tensor, op: Any, feedback: Tensor, seed: int
    ) -> dist.Work:
        """A reduce-scatter in quarter precision, for a group that uses a switch."""
        staging, how = Staging(), self._quarter(input, feedback, seed)
        array, into = staging.array(input), staging.array(output, read=False, write=True)
        call = partial(self._group.reduce_scatter, array, op, into, **how)
        return self._queue("reduce_scatter", [call], staging, [output], None)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> dist.Work:
        opts = rooted(dist.GatherOptions, opts, root)
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs] if outputs else [], [inputs]
        if not self._shared:
            return self._on_gloo("gather", "gather", outputs, inputs, opts)
        return self._move("gather", leaves(outputs), [only(inputs)], opts, opts.rootRank)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> dist.Work:
        opts = rooted(dist.ScatterOptions, opts, root)
        if isinstance(outputs, Tensor):
            outputs, inputs = [outputs], [inputs] if inputs else []
        if not self._shared:
            return self._on_gloo("scatter", "scatter", outputs, inputs, opts)
        return self._move("scatter", [only(outputs)], leaves(inputs), opts, opts.rootRank)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        if self._shared:
            return self._move("all_to_all", outputs, inputs, opts)
        # Gloo's own takes only parts of one size, and PyTorch 2.5 lacks it.
        check_exchange(outputs, inputs, self.size())
        call = Collective("all_to_all", staging := Staging(), list(outputs), opts)
        rows = [staging.packed(outputs, write=True), staging.packed(inputs)]
        splits = [[_bytes_of(part) for part in parts] for parts in (outputs, inputs)]
        rows = [row.view(torch.uint8) for row in rows]
        return self._launch(call, _ALL_TO_ALL, *rows, *splits, opts or dist.AllToAllOptions())

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> dist.Work:
        if not self._shared:
            arguments = output, input, output_split_sizes, input_split_sizes, opts
            return self._on_gloo("all_to_all", _ALL_TO_ALL, *arguments)
        staging = Staging()
        into = staging.array(output, read=False, write=True, flat=True)
        array = staging.array(input, flat=True)
        parts = np.split(array, row_ends(input, input_split_sizes, self.size(), "the input"))
        places = np.split(into, row_ends(output, output_split_sizes, self.size(), "the output"))
        call = partial(self._shared.start, "all_to_all", parts, places)
        return self._queue("all_to_all", [call], staging, output, opts)

    def barrier(self, opts: Any = None) -> dist.Work:
        call = partial(self._group.barrier, async_op=True)
        return self._queue("barrier", [call], Staging(), [], opts)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """As on Gloo, it does not wait for the calls in progress."""
        self._check_open()
        self.counters.count("monitored_barrier", self._carrier if self._shared else "gloo")
        patience = call_seconds(self._timeout)
        seconds = patience if timeout is None else call_seconds(timeout)
        try:
            with profiled_block(f"{BACKEND}:monitored_barrier"):
                self._monitor.run(seconds, patience, wait_all_ranks)
        except errors.Error as error:
            raise self._order.translated(error) from None

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        """It waits here for the calls that write the tensor, so that no later send overtakes it."""
        self._check_open()
        host = (staging := Staging()).tensor(only(tensors), contiguous=True)
        for call in self._order.earlier(staging):
            call.wait()
        staging.load()
        message = (self._shared or self._gloo).send(host, dstRank, tag)
        self.counters.count("send", self._carrier if self._shared else "gloo")
        return self._order.transfer(message, staging, tensors)

    def recv(self, tensors: list[Tensor], srcRank: int | None, tag: int) -> dist.Work:
        """While earlier calls use the tensor, the message waits in a copy."""
        self._check_open()
        how = {"read": False, "write": True, "contiguous": True}
        host = (staging := Staging()).tensor(only(tensors), **how)
        if earlier := self._order.earlier(staging):
            host = (staging := Staging()).tensor(only(tensors), **how, copy=True)
        message = (self._shared or self._gloo).receive(host, srcRank, tag)
        self.counters.count("recv", self._carrier if self._shared else "gloo")
        return self._order.transfer(message, staging, tensors, earlier)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self.recv(tensors, None, tag)

    # The names before PyTorch 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _get_sequence_number_for_group(self) -> int:
        return self.counters.calls

    def set_timeout(self, timeout: timedelta) -> None:
        self._member.group.timeout = call_seconds(timeout)
        self._gloo.set_timeout(timeout)
        super().set_timeout(timeout)

    def shutdown(self) -> None:
        self._member.close()
        self._order.release()

    def abort(self) -> None:
        self._order.abort(Error(f"{self._order.who}: the group was aborted"))
        self.shutdown()

    def _check_open(self) -> None:
        if self._member.closed:
            raise Error(f"{self._order.who}: the group was destroyed or aborted")

    @property
    def _group(self) -> Group:
        return self._member.group

    def _reducer(self, op: str | None) -> Any:
        """What has methods for the reductions with this op, or None if they are Gloo's to do."""
        return self._group if op in _GROUP_OPS else op and self._shared

    def _gathers_on_gloo(self, outputs: Sequence[Tensor], tensor: Tensor) -> bool:
        """Tensors of unlike types stay with the group, which says what is wrong."""
        long = _bytes_of(tensor) * self.size() >= self._handover.all_gather
        return long and all(output.dtype == tensor.dtype for output in outputs)

    def _reduction(self, tensor: Tensor) -> dict[str, Any]:
        """The keywords of the call that reduces it."""
        registry.note_reduction()
        complete = bool(self._group.loss_bound) and must_be_complete()
        return {"layer": self._layers.next(tensor), "complete": complete, "async_op": True}

    def _quarter(self, tensor: Tensor, feedback: Tensor, seed: int) -> dict[str, Any]:
        lossy = {"precision": "quarter", "feedback": as_array(feedback), "seed": seed}
        return self._reduction(tensor) | lossy

    def _reduce_copies(
        self, outputs: list[Tensor], inputs: Any, starts: list[int], opts: Any
    ) -> dist.Work:
        """Reduces and scatters parts of any sizes, in a copy. Uneven ones take an all-reduce.

        For each output there are the tensors that make one row, and where in that it starts.
        """
        staging, rows = Staging(), []
        for output, parts, start in zip(outputs, inputs, starts, strict=True):
            if any(part.dtype != output.dtype for part in parts):
                raise TypeError(f"the output is {output.dtype}, so the input must be too")
            rows.append(staging.joined(parts, output, start))
        if reducer := self._reducer(op := op_name(opts)):
            arrays, how = [as_array(row) for row in rows], self._reduction(rows[0])
            if len(rows) == 1 and _even(inputs[0]) and len(inputs[0]) == self.size():
                mine = arrays[0][starts[0] :][: outputs[0].numel()]
                call = partial(reducer.reduce_scatter, arrays[0], op, mine, **how)
            else:
                call = partial(reducer.all_reduce, arrays, op, **how)
            return self._queue("reduce_scatter", [call], staging, outputs, opts)
        options = dist.AllreduceCoalescedOptions()
        options.reduceOp = getattr(opts, "reduceOp", opts)
        collective = Collective("reduce_scatter", staging, leaves(outputs), opts)
        return self._launch(collective, "allreduce_coalesced", rows, options)

    def _move(
        self, collective: str, outputs: list[Tensor], inputs: list[Tensor], opts: Any, root: int = 0
    ) -> dist.Work:
        """A collective that moves whole tensors through shared memory."""
        assert self._shared
        staging = Staging()
        into = [staging.array(tensor, read=False, write=True) for tensor in outputs]
        arrays = [staging.array(tensor) for tensor in inputs]
        call = partial(self._shared.start, collective, arrays, into, root=root)
        return self._queue(collective, [call], staging, outputs, opts)

    def _on_gloo(self, collective: str, method: str, outputs: Any, *arguments: Any) -> dist.Work:
        """The last of the method's arguments is its options."""
        staging = Staging()
        call = Collective(collective, staging, leaves(outputs), arguments[-1])
        rest = [staged(staging, each) for each in arguments if each is not None]
        return self._launch(call, method, staged(staging, outputs, write=True), *rest)

    def _launch(self, call: Collective, method: str, *arguments: Any) -> dist.Work:
        self._check_open()
        work = self._order.on_gloo(call, partial(self._gloo.launch, method, *arguments))
        self.counters.count(call.name, "gloo")
        return work

    def _queue(
        self, collective: str, calls: Sequence[Start], staging: Staging, outputs: object, opts: Any
    ) -> dist.Work:
        self._check_open()
        make = self._order.in_shared_memory if self._shared else self._order.queue
        work = make(Collective(collective, staging, leaves(outputs), opts), calls)
        self.counters.count(collective, self._carrier)
        return work
