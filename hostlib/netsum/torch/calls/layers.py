"""The layer of each gradient reduction, from its place in the backward pass."""

from collections.abc import Callable

import torch


class LayerOrder:
    """A counter that gives each gradient reduction its layer.

    A backward pass reduces from the output to the input, and the next does the same.

    So of the n reductions that the last pass made, the first is layer n and the last is layer 1.
    That holds for DDP's buckets under any communication hook, and for FSDP's shards.
    """

    def __init__(self, on_depth: Callable[[int], None]) -> None:
        self._on_depth = on_depth
        self._task, self._made, self._depth = -1, 0, 0

    def next(self, tensor: torch.Tensor) -> int | None:
        """Returns the layer of the reduction that is being made.

        It is None outside a backward pass, in the first one, and for what is no gradient.
        """
        task = torch._C._current_graph_task_id()
        if task < 0 or not (tensor.is_floating_point() or tensor.is_complex()):
            return None
        if task != self._task:
            if self._made != self._depth:
                self._depth = self._made
                self._on_depth(self._depth)
            self._task, self._made = task, 0
        self._made += 1
        return max(1, self._depth - self._made + 1) if self._depth else None
