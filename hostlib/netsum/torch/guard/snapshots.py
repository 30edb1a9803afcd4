"""Copies of everything that an iteration changes."""

import copy
import functools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._pytree import tree_map

T = TypeVar("T")
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def copied(value: T) -> T:
    """Returns a deep copy. Of a slice of a data set, it copies only the slice."""

    def leaf(item: object) -> object:
        if isinstance(item, Tensor):
            return item.detach().clone().requires_grad_(item.requires_grad)
        return copy.deepcopy(item)

    result: T = tree_map(leaf, value)
    return result


class RandomState:
    """The state of PyTorch's, NumPy's and Python's global generators, and of those given."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._states: list[tuple[Callable[[Any], object], Any]] = []
        sources: list[Any] = [torch.default_generator, np.random, random, *generators]
        for source in sources:
            if isinstance(source, np.random.Generator):
                bits = source.bit_generator
                self._states.append((functools.partial(setattr, bits, "state"), bits.state))
            elif hasattr(source, "getstate"):
                self._states.append((source.setstate, source.getstate()))
            else:
                self._states.append((source.set_state, source.get_state()))
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._states.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))

    def restore(self) -> None:
        for put, state in self._states:
            put(state)


class Snapshot:
    """A copy of the training state.

    It restores in place, since DDP and the optimizers refer to the tensors themselves.
    """

    def __init__(
        self,
        models: Sequence[nn.Module],
        optimizers: Sequence[Optimizer],
        others: Sequence[Any],
        spare: "Snapshot | None" = None,
    ) -> None:
        """spare gives up its memory: fresh pages cost more than the copy does."""
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        modules = [module for model in models for module in model.modules()]
        weights = [p for module in modules for p in module._parameters.values() if p is not None]
        weights += [parameter for group in groups for parameter in group["params"]]

        # A step may rebind an entry as well as write to it, so both are kept.
        tables: list[dict[Any, Any]] = [module._buffers for module in modules if module._buffers]
        tables += groups
        for optimizer in optimizers:
            tables += [optimizer.state, *optimizer.state.values()]
        self._tables = [(table, dict(table)) for table in tables]

        memory = spare._release() if spare else {}

        def save(tensor: Tensor) -> Tensor:
            free = memory.get(_form(tensor))
            return free.pop().copy_(tensor.detach()) if free else tensor.detach().clone()

        entries = [v for table in tables for v in table.values() if isinstance(v, Tensor)]
        self._tensors = {tensor: save(tensor) for tensor in dict.fromkeys(weights + entries)}
        # Gradients may be part-way through an accumulation.
        self._gradients = {
            weight: None if weight.grad is None else save(weight.grad)
            for weight in dict.fromkeys(weights)
        }
        # Whether DDP's next forward pass broadcasts the buffers, which `no_sync` changes.
        self._syncs = [
            (module, module.require_forward_param_sync)
            for module in modules
            if isinstance(module, DistributedDataParallel)
        ]
        self._others = [
            (other, copied(dict(other) if isinstance(other, dict) else other.state_dict()))
            for other in others
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        for tensor, saved in self._tensors.items():
            # A constant buffer may be an expanded view, which cannot be written to.
            if tensor.is_sparse or 0 not in tensor.stride() or not torch.equal(tensor, saved):
                tensor.copy_(saved)
        for weight, gradient in self._gradients.items():
            if gradient is None or weight.grad is None or gradient.is_sparse:
                weight.grad = None if gradient is None else gradient.clone()
            else:
                # DDP rounds differently for a gradient that is no longer a view of its bucket.
                weight.grad.copy_(gradient)
        for model, syncs in self._syncs:
            model.require_forward_param_sync = syncs
        for other, state in self._others:
            if isinstance(other, dict):
                other.clear()
                other.update(copied(state))
            else:
                other.load_state_dict(copied(state))

    def _release(self) -> dict[object, list[Tensor]]:
        memory: dict[object, list[Tensor]] = {}
        for saved in (*self._tensors.values(), *self._gradients.values()):
            if saved is not None and not saved.is_sparse:
                memory.setdefault(_form(saved), []).append(saved)
        return memory


def _form(tensor: Tensor) -> object:
    return (
        None if tensor.is_sparse else (tensor.shape, tensor.stride(), tensor.dtype, tensor.device)
    )
