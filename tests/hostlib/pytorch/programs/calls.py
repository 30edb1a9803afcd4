"""Every collective as an async call on tensors that the caller makes, each with three rows."""

from functools import partial

import torch.distributed as dist


def _rows_at(root, tensor):
    return list(tensor) if dist.get_rank() == root else None


def _reductions(op):
    how = {"op": getattr(dist.ReduceOp, op), "async_op": True}
    return {
        f"all_reduce {op}": lambda a, b: dist.all_reduce(a, **how),
        f"all_reduce_coalesced {op}": lambda a, b: dist.group.WORLD.allreduce_coalesced(
            [a, b], _coalesced(how["op"])
        ),
        f"reduce {op}": lambda a, b: dist.reduce(a, 1, **how),
        f"reduce_scatter {op}": lambda a, b: dist.reduce_scatter(b[0], list(a), **how),
        f"reduce_scatter_tensor {op}": lambda a, b: dist.reduce_scatter_tensor(b[:1], a, **how),
    }


def _coalesced(op):
    options = dist.AllreduceCoalescedOptions()
    options.reduceOp = op
    return options


def _later(collective):
    return partial(collective, async_op=True)


def _ring(a, b):
    rank = dist.get_rank()
    return [dist.isend(a, (rank + 1) % 3), dist.irecv(b, (rank - 1) % 3)]


_CALLS = {
    **_reductions("SUM"),
    **_reductions("PRODUCT"),
    "broadcast": lambda a, b: _later(dist.broadcast)(a, 1),
    "all_gather": lambda a, b: _later(dist.all_gather)(list(b), a[0]),
    "all_gather_into_tensor": lambda a, b: _later(dist.all_gather_into_tensor)(b, a[:1]),
    "all_gather_coalesced": lambda a, b: dist.group.WORLD.allgather_coalesced(
        [[row] for row in b], [a[0]]
    ),
    "gather": lambda a, b: _later(dist.gather)(a[0], _rows_at(1, b), 1),
    "scatter": lambda a, b: _later(dist.scatter)(b[0], _rows_at(1, a), 1),
    "all_to_all_single": lambda a, b: _later(dist.all_to_all_single)(b, a),
    "all_to_all": lambda a, b: _later(dist.all_to_all)(list(b), list(a)),
    "send and recv": _ring,
}
NAMES = list(_CALLS)


def start(name, a, b):
    """The call reads a, and writes a or b. Returns its works."""
    works = _CALLS[name](a, b)
    return works if isinstance(works, list) else [works]


def wait(works):
    for work in works:
        work.wait()


def defined(name):
    """Whether this rank's tensors hold anything in particular after the call."""
    return name != "reduce PRODUCT" or dist.get_rank() == 1
