"""The process group: which calls go through the switch, and as what."""

# The stubs of ProcessGroup name their arguments differently from one overload to the next.
# mypy: disable-error-code="override, assignment"

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from netsum import work as host
from netsum.group import Group
from netsum.torch import BACKEND
from netsum.torch.errors import Error, translated
from netsum.torch.gloo import Gloo, leaves
from netsum.torch.layers import LayerOrder
from netsum.torch.membership import Membership
from netsum.torch.staging import Staging
from netsum.torch.sums import must_be_complete
from netsum.torch.work import Work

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
        return self._hand_over(collective, method, *arguments, **named)

    return call


class ProcessGroupNetsum(dist.ProcessGroup):
    """Every call starts at once and runs in the background, after those before it."""

    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        self._store = options.store
        self._member = member = Membership(options)
        self.ledger = member.ledger
        weakref.finalize(self, member.close).atexit = False
        self._gloo = Gloo(member.job, options)
        # PyTorch keeps a group's name on its backend, and asks that about devices.
        self._gloo.register_on(self)

        def on_depth(layers: int) -> None:
            member.ledger.layers = layers
            member.group.hint(layers=layers)

        self._order = LayerOrder(on_depth)

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> dist.Work:
        tensors, opts = _listed(tensors), op if opts is None else opts
        if not _op(opts) or len(tensors) > 1 or any(t.is_sparse for t in tensors):
            return self._hand_over("all_reduce", "allreduce", tensors, opts)
        staging, tensor = Staging(), _only(tensors)
        array = staging.array(tensor, write=True)
        call = self._group.all_reduce(array, _op(opts), **self._reduction(tensor))
        return self._watch("all_reduce", [call], staging, tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        if not _op(opts) or not tensors:
            return self._hand_over("all_reduce", "allreduce_coalesced", tensors, opts)
        staging = Staging()
        arrays: Any = [staging.array(tensor, write=True) for tensor in tensors]
        call = self._group.all_reduce(arrays, _op(opts), **self._reduction(tensors[0]))
        return self._watch("all_reduce", [call], staging, tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> dist.Work:
        tensors, opts = _listed(tensors), _rooted(opts, root, op)
        if not _op(opts):
            return self._hand_over("reduce", "reduce", tensors, opts)
        staging, tensor, root = Staging(), _only(tensors), opts.rootRank
        array = staging.array(tensor, write=root == self.rank())
        call = self._group.reduce(array, root, _op(opts), **self._reduction(tensor))
        return self._watch("reduce", [call], staging, tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> dist.Work:
        root = _rooted(opts, root).rootRank
        staging, mine = Staging(), root == self.rank()
        array = staging.array(_only(tensors), read=mine, write=not mine)
        call = self._group.broadcast(array, root, async_op=True)
        return self._watch("broadcast", [call], staging, tensors, opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        parts = outputs if isinstance(inputs, Tensor) else _only(outputs)
        return self.allgather_coalesced([[part] for part in parts], [_only(inputs)], opts)

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        """outputs has a list for each rank."""
        staging, calls = Staging(), []
        for tensor, *parts in zip(inputs, *outputs, strict=True):
            into = [staging.array(part, read=False, write=True) for part in parts]
            calls.append(self._group.all_gather(staging.array(tensor), into, async_op=True))
        return self._watch("all_gather", calls, staging, outputs, opts)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        staging, calls = Staging(), []
        for output, tensor in zip(outputs, inputs, strict=True):
            self._check_parts(output, tensor, "the output", "the input")
            into = np.split(staging.array(output, read=False, write=True, flat=True), self.size())
            calls.append(self._group.all_gather(staging.array(tensor), into, async_op=True))
        return self._watch("all_gather", calls, staging, outputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        """The parts may differ in size, so this is an all-reduce of a copy."""
        output, parts = _only(outputs), inputs if isinstance(outputs, Tensor) else _only(inputs)
        if len(parts) != self.size() or parts[self.rank()].numel() != output.numel():
            raise ValueError("the input has a part for each rank, and this rank's fits the output")
        return self._reduce_copies([output], [parts], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None
    ) -> dist.Work:
        for output, tensor in zip(outputs, inputs, strict=True):
            self._check_parts(tensor, output, "the input", "the output")
        if not _op(opts):
            # Gloo's own reduce-scatter sums, whatever the op, in PyTorch 2.5.
            parts = [tensor.reshape(-1).tensor_split(self.size()) for tensor in inputs]
            return self._reduce_copies(outputs, parts, opts)
        staging, calls = Staging(), []
        for output, tensor in zip(outputs, inputs, strict=True):
            array, into = staging.array(tensor), staging.array(output, read=False, write=True)
            calls.append(
                self._group.reduce_scatter(array, _op(opts), into, **self._reduction(tensor))
            )
        return self._watch("reduce_scatter", calls, staging, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def barrier(self, opts: Any = None) -> dist.Work:
        work = self._watch("barrier", [self._group.barrier(async_op=True)], Staging(), [], opts)
        return self._gloo.after_pending(work)

    # The names before PyTorch 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    gather = _to_gloo("gather")
    scatter = _to_gloo("scatter")
    send = _to_gloo("send")
    recv = _to_gloo("recv")
    recv_anysource = _to_gloo("recv", "recv_anysource")
    alltoall = _to_gloo("all_to_all", "alltoall")
    alltoall_base = _to_gloo("all_to_all", "all_to_all_single", "alltoall_base")
    all_to_all_single = alltoall_base

    def shutdown(self) -> None:
        self._member.close()

    def abort(self) -> None:
        self._member.group.abort(Error(f"{self._who()}: the group was aborted"))
        self._member.close()

    def getBackendName(self) -> str:
        return BACKEND

    def name(self) -> str:
        return BACKEND

    def get_group_store(self) -> Any:
        return self._store

    @property
    def _group(self) -> Group:
        if self._member.closed:
            raise Error(f"{self._who()}: the group was destroyed or aborted")
        return self._member.group

    def _who(self) -> str:
        return f"job {self._member.group.job!r}, rank {self.rank()}"

    def _reduction(self, tensor: Tensor) -> dict[str, Any]:
        """The keywords of the call that reduces it."""
        complete = bool(self._group.loss_bound) and must_be_complete()
        return {"layer": self._order.next(tensor), "complete": complete, "async_op": True}

    def _check_parts(self, whole: Tensor, part: Tensor, its_name: str, part_name: str) -> None:
        if whole.numel() != part.numel() * self.size():
            raise ValueError(
                f"{its_name} has {whole.numel()} elements, not {self.size()} times the "
                f"{part.numel()} of {part_name}"
            )

    def _reduce_copies(self, outputs: list[Tensor], inputs: Any, opts: Any) -> dist.Work:
        """inputs has, for each output, a part for each rank."""
        staging, wholes = Staging(), []
        for output, parts in zip(outputs, inputs, strict=True):
            if any(part.dtype != output.dtype for part in parts):
                raise TypeError(f"the output is {output.dtype}, so the input must be too")
            wholes.append(torch.cat([staging.tensor(part, flat=True) for part in parts]))
            start = sum(part.numel() for part in parts[: self.rank()])
            staging.deliver(wholes[-1][start : start + output.numel()], output)
        if not _op(opts):
            options = dist.AllreduceCoalescedOptions()
            options.reduceOp = getattr(opts, "reduceOp", opts)
            work = self._hand_over("reduce_scatter", "allreduce_coalesced", wholes, options)
            return self._gloo.track(self._gloo.unstage(work, staging, outputs))
        arrays = [staging.array(whole) for whole in wholes]
        call = self._group.all_reduce(arrays, _op(opts), **self._reduction(wholes[0]))
        return self._watch("reduce_scatter", [call], staging, outputs, opts)

    def _hand_over(self, collective: str, method: str, *arguments: Any, **named: Any) -> dist.Work:
        work = self._gloo.call(method, *(a for a in arguments if a is not None), **named)
        self.ledger.count(collective, gloo=True)
        return work

    def _watch(
        self,
        collective: str,
        calls: Sequence[host.Work[Any]],
        staging: Staging,
        outputs: object,
        opts: Any,
    ) -> Work:
        member, limit = self._member, getattr(opts, "timeout", None)
        work = Work(f"{self._who()}, {collective}", leaves(outputs), limit, member.group.abort)
        self.ledger.count(collective, gloo=False)
        self._gloo.forget_completed()

        def finish(_: object = None) -> None:
            try:
                for call in calls:
                    call.wait()
                staging.finish()
            except BaseException as error:
                work.finish(translated(error, member.global_ranks))
            else:
                work.finish()

        if calls:
            calls[-1].when_done(finish)
        else:
            finish()
        return work
