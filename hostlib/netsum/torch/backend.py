"""The process group: which calls go through the switch, and as what."""

# The stubs of ProcessGroup name their arguments differently from one overload to the next.
# mypy: disable-error-code="override, assignment"

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch.distributed as dist
from torch import Tensor

from netsum.group import Group
from netsum.torch import BACKEND
from netsum.torch.bootstrap.membership import Membership
from netsum.torch.calls.gloo import Gloo, leaves, staged
from netsum.torch.calls.gradient_sums import must_be_complete
from netsum.torch.calls.layers import LayerOrder
from netsum.torch.calls.order import CallOrder, Collective, Start
from netsum.torch.calls.staging import Staging, as_array
from netsum.torch.errors import Error
from netsum.torch.untraced import untraced

_OPS = {"SUM": "sum", "AVG": "avg", "MAX": "max", "MIN": "min"}


def _op(opts: Any) -> Any:
    """netsum's name for the reduction, or None if it is Gloo's to do. opts may be a bare op."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return _OPS.get(getattr(op, "op", op).name)


def _rooted(opts: Any, root: int, op: Any = None) -> Any:
    """ProcessGroup's methods also take a root, and an op, in the place of options."""
    if opts is not None and not isinstance(opts, int):
        return opts
    options: Any = dist.ReduceOptions()
    options.rootRank = root if opts is None else opts
    options.reduceOp = dist.ReduceOp.SUM if op is None else op
    return options


def _listed(tensors: Any) -> Any:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _only(items: Any) -> Any:
    if len(items := _listed(items)) != 1:
        raise ValueError(f"a process gives one tensor to this collective, not {len(items)}")
    return items[0]


def _to_gloo(collective: str, *methods: str) -> Callable[..., dist.Work]:
    """methods has ProcessGroup's names for it, of which this PyTorch has at least one."""
    method = next(name for name in methods or (collective,) if hasattr(dist.ProcessGroup, name))

    def call(self: "ProcessGroupNetsum", *arguments: Any, **named: Any) -> dist.Work:
        return self._delegate_to_gloo(collective, method, *arguments, **named)

    return call


@untraced
class ProcessGroupNetsum(dist.ProcessGroup):
    """The process group of the "netsum" backend.

    Every call sees the results of those before it. What gains nothing from a switch goes to Gloo.
    """

    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        self._store = options.store
        self._member = member = Membership(options)
        self.counters = member.counters
        weakref.finalize(self, member.close).atexit = False
        self._gloo = Gloo(member.job, options)
        # PyTorch keeps a group's name on its backend, and asks that about devices.
        self._gloo.register_on(self)

        def on_depth(layers: int) -> None:
            member.counters.layers = layers
            member.group.hint(layers=layers)

        self._layers = LayerOrder(on_depth)
        self._order = CallOrder(member.group, member.who, member.global_ranks)

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> dist.Work:
        tensors, opts = _listed(tensors), op if opts is None else opts
        if not (name := _op(opts)) or len(tensors) > 1 or any(t.is_sparse for t in tensors):
            return self._delegate_to_gloo("all_reduce", "allreduce", tensors, opts)
        staging, tensor = Staging(), _only(tensors)
        array = staging.array(tensor, write=True)
        call = partial(self._group.all_reduce, array, name, **self._reduction(tensor))
        return self._queue("all_reduce", [call], staging, tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        if not _op(opts) or not tensors:
            return self._delegate_to_gloo("all_reduce", "allreduce_coalesced", tensors, opts)
        staging = Staging()
        arrays: Any = [staging.array(tensor, write=True) for tensor in tensors]
        call = partial(self._group.all_reduce, arrays, _op(opts), **self._reduction(tensors[0]))
        return self._queue("all_reduce", [call], staging, tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> dist.Work:
        tensors, opts = _listed(tensors), _rooted(opts, root, op)
        if not _op(opts):
            return self._delegate_to_gloo("reduce", "reduce", tensors, opts)
        staging, tensor, root = Staging(), _only(tensors), opts.rootRank
        array = staging.array(tensor, write=root == self.rank())
        call = partial(self._group.reduce, array, root, _op(opts), **self._reduction(tensor))
        return self._queue("reduce", [call], staging, tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> dist.Work:
        root = _rooted(opts, root).rootRank
        staging, mine = Staging(), root == self.rank()
        array = staging.array(_only(tensors), read=mine, write=not mine)
        call = partial(self._group.broadcast, array, root, async_op=True)
        return self._queue("broadcast", [call], staging, tensors, opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        parts = outputs if isinstance(inputs, Tensor) else _only(outputs)
        return self.allgather_coalesced([[part] for part in parts], [_only(inputs)], opts)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        """Gathers several tensors. outputs has a list for each rank."""
        staging, calls = Staging(), []
        for tensor, *parts in zip(inputs, *outputs, strict=True):
            into = [staging.array(part, read=False, write=True) for part in parts]
            calls.append(
                partial(self._group.all_gather, staging.array(tensor), into, async_op=True)
            )
        return self._queue("all_gather", calls, staging, outputs, opts)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        staging, calls = Staging(), []
        for output, tensor in zip(outputs, inputs, strict=True):
            self._check_parts(output, tensor, "the output", "the input")
            into = np.split(staging.array(output, read=False, write=True, flat=True), self.size())
            calls.append(
                partial(self._group.all_gather, staging.array(tensor), into, async_op=True)
            )
        return self._queue("all_gather", calls, staging, outputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        """Reduces and scatters a list by all-reducing a copy, since parts may differ in size."""
        output, parts = _only(outputs), inputs if isinstance(outputs, Tensor) else _only(inputs)
        if len(parts) != self.size() or parts[self.rank()].numel() != output.numel():
            raise ValueError("the input has a part for each rank, and this rank's fits the output")
        start = sum(part.numel() for part in parts[: self.rank()])
        return self._reduce_copies([output], [parts], [start], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None
    ) -> dist.Work:
        for output, tensor in zip(outputs, inputs, strict=True):
            self._check_parts(tensor, output, "the input", "the output")
        if not _op(opts):
            # Gloo's own reduce-scatter sums, whatever the op, in PyTorch 2.5.
            starts = [self.rank() * output.numel() for output in outputs]
            return self._reduce_copies(outputs, [[tensor] for tensor in inputs], starts, opts)
        staging, calls = Staging(), []
        for output, tensor in zip(outputs, inputs, strict=True):
            array, into = staging.array(tensor), staging.array(output, read=False, write=True)
            how = self._reduction(tensor)
            calls.append(partial(self._group.reduce_scatter, array, _op(opts), into, **how))
        return self._queue("reduce_scatter", calls, staging, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def barrier(self, opts: Any = None) -> dist.Work:
        call = partial(self._group.barrier, async_op=True)
        return self._queue("barrier", [call], Staging(), [], opts)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        """Sends through Gloo.

        It waits here for the calls that write the tensor, so that no later send overtakes it.
        """
        hosts = staged(staging := Staging(), tensors)
        for call in self._order.earlier(staging):
            call.wait()
        staging.load()
        self.counters.count("send", gloo=True)
        return self._order.transfer(self._gloo.group.send(hosts, dstRank, tag), staging, tensors)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> dist.Work:
        return self._receive(self._gloo.group.recv, tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self._receive(self._gloo.group.recv_anysource, tensors, tag)

    # The names before PyTorch 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    gather = _to_gloo("gather")
    scatter = _to_gloo("scatter")
    alltoall = _to_gloo("all_to_all", "alltoall")
    alltoall_base = _to_gloo("all_to_all", "all_to_all_single", "alltoall_base")
    all_to_all_single = alltoall_base

    def shutdown(self) -> None:
        self._member.close()

    def abort(self) -> None:
        self._order.abort(Error(f"{self._order.who}: the group was aborted"))
        self._member.close()

    def getBackendName(self) -> str:
        return BACKEND

    def name(self) -> str:
        return BACKEND

    def get_group_store(self) -> Any:
        return self._store

    def _check_open(self) -> None:
        if self._member.closed:
            raise Error(f"{self._order.who}: the group was destroyed or aborted")

    @property
    def _group(self) -> Group:
        self._check_open()
        self._member.group.timeout = self._gloo.timeout
        return self._member.group

    def _reduction(self, tensor: Tensor) -> dict[str, Any]:
        """The keywords of the call that reduces it."""
        complete = bool(self._member.group.loss_bound) and must_be_complete()
        return {"layer": self._layers.next(tensor), "complete": complete, "async_op": True}

    def _check_parts(self, whole: Tensor, part: Tensor, its_name: str, part_name: str) -> None:
        if whole.numel() != part.numel() * self.size():
            raise ValueError(
                f"{its_name} has {whole.numel()} elements, not {self.size()} times the "
                f"{part.numel()} of {part_name}"
            )

    def _reduce_copies(
        self, outputs: list[Tensor], inputs: Any, starts: list[int], opts: Any
    ) -> dist.Work:
        """For each output: the tensors that are reduced as one row, and where in it it starts."""
        staging, rows = Staging(), []
        for output, parts, start in zip(outputs, inputs, starts, strict=True):
            if any(part.dtype != output.dtype for part in parts):
                raise TypeError(f"the output is {output.dtype}, so the input must be too")
            rows.append(staging.joined(parts, output, start))
        if not _op(opts):
            options = dist.AllreduceCoalescedOptions()
            options.reduceOp = getattr(opts, "reduceOp", opts)
            launch = partial(self._gloo.launch, "allreduce_coalesced", [rows, options], {})
            limit = getattr(opts, "timeout", None)
            return self._on_gloo(
                Collective("reduce_scatter", staging, leaves(outputs), limit), launch, opts
            )
        arrays = [as_array(row) for row in rows]
        call = partial(self._group.all_reduce, arrays, _op(opts), **self._reduction(rows[0]))
        return self._queue("reduce_scatter", [call], staging, outputs, opts)

    def _delegate_to_gloo(
        self, collective: str, method: str, *arguments: Any, **named: Any
    ) -> dist.Work:
        """Results go to the first argument, or to a named one that is no input."""
        staging, given = Staging(), [each for each in arguments if each is not None]
        results = {name: each for name, each in named.items() if not name.startswith("input")}
        launch = partial(
            self._gloo.launch,
            method,
            [staged(staging, each, write=index == 0) for index, each in enumerate(given)],
            {name: staged(staging, each, write=name in results) for name, each in named.items()},
        )
        call = Collective(collective, staging, leaves([given[:1], *results.values()]), None)
        return self._on_gloo(call, launch, named.get("opts", given[-1] if given else None))

    def _on_gloo(self, call: Collective, launch: Callable[[], dist.Work], opts: Any) -> dist.Work:
        self._check_open()
        work = self._order.on_gloo(call, launch, blocking=not getattr(opts, "asyncOp", True))
        self.counters.count(call.name, gloo=True)
        return work

    def _receive(
        self, start: Callable[..., dist.Work], tensors: list[Tensor], *arguments: int
    ) -> dist.Work:
        """While earlier calls use the tensor, the message waits in a copy."""
        hosts = staged(staging := Staging(), tensors, read=False, write=True)
        if earlier := self._order.earlier(staging):
            hosts = staged(staging := Staging(), tensors, read=False, write=True, copy=True)
        self.counters.count("recv", gloo=True)
        return self._order.transfer(start(hosts, *arguments), staging, tensors, earlier)

    def _queue(
        self,
        collective: str,
        calls: Sequence[Start],
        staging: Staging,
        outputs: object,
        opts: Any,
    ) -> dist.Work:
        call = Collective(collective, staging, leaves(outputs), getattr(opts, "timeout", None))
        work = self._order.on_switch(call, calls)
        self.counters.count(collective, gloo=False)
        return work
