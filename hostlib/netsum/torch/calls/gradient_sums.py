"""Which reductions are of parameters' gradients, and so may use the loss bound.

Reductions at the end of a backward pass are complete too: those of fully_shard's outermost module,
and of the first step of a static_graph.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

_GRADIENT_NODES = ("torch::autograd::AccumulateGrad", "RegisterPostBackwardFunctionBackward")
"""Where DDP, FSDP and parameters' hooks reduce, and where fully_shard does. Any other node, such
as SyncBatchNorm's or a tensor-parallel layer's, sums what the rest of the pass is computed from."""

_declared = ContextVar("netsum_gradients", default=False)
_demands: list[None] = []
"""One for each open complete block. It is the process's, as CUDA's backward has its own threads."""


@contextlib.contextmanager
def gradients() -> Iterator[None]:
    """Declares that this thread's sums in the block are of gradients."""
    token = _declared.set(True)
    try:
        yield
    finally:
        _declared.reset(token)


@contextlib.contextmanager
def complete() -> Iterator[None]:
    """Demands that every sum of the process in the block is complete."""
    _demands.append(None)
    try:
        yield
    finally:
        _demands.pop()


def must_be_complete() -> bool:
    """Whether the reduction that this thread is making must leave nothing out.

    Ranks may differ: a future's callback runs inside the backward pass only if the future is done.
    """
    if _demands or _declared.get():
        return bool(_demands)
    node = torch._C._current_autograd_node()
    return node is None or node.name() not in _GRADIENT_NODES
