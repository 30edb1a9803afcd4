"""The bounds on one rank's state. Each is a multiple of what the run has shown so far.

History, such as momentum or Adam's moments, is checked after each optimizer step against the
largest of its kind so far in the whole model, or 1 at first. A layer's running variance is checked
after each batch, before DDP overwrites it with rank 0's, against its largest after the batch
before. Running means and weights are checked against their largest so far, and at least 1. Weights
are checked when a loop ends, and after each step if they have no history.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

KINDS = STATISTICS, HISTORY, WEIGHTS = "statistics", "history", "weights"

_SQUARES = frozenset({"exp_avg_sq", "max_exp_avg_sq", "square_avg", "acc_delta", "sum"})
_NOT_HISTORY = frozenset({"step", "master"})
_FIRST_MARGIN = 1e6
"""Multiplies the tolerance of a first value, which training has given nothing to compare with."""


class Finding(NamedTuple):
    """The tensor of one kind that is furthest over its bound, or nearest to it."""

    excess: float = 0.0
    """The value over its bound. Above 1 it is an alarm."""
    gross: bool = False
    text: str = ""


class _Monitored(NamedTuple):
    """A tensor that is held to a bound."""

    kind: str
    scale: str
    """Tensors with the same scale share a bound."""
    name: str
    tensor: Tensor
    squared: bool = False


def extremes(tensor: Tensor) -> Tensor:
    """The least and the greatest value, in one pass and on the tensor's device. NaN spreads."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor._values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return torch.stack(torch.aminmax(tensor)) if tensor.numel() else tensor.new_zeros(2)


def magnitudes(pairs: Sequence[Tensor]) -> list[tuple[float, bool]]:
    """For each result of `extremes`: the largest magnitude, and whether a value is negative."""
    if not pairs:
        return []
    # One transfer, since each would wait for the device.
    rows = torch.stack([pair.to(pairs[0].device) for pair in pairs]).tolist()
    return [(math.inf if math.isnan(high) else max(-low, high), low < 0) for low, high in rows]


class Bounds:
    """The bounds on a rank's weights, optimizer history and normalization statistics."""

    def __init__(
        self,
        models: Sequence[nn.Module],
        optimizers: Sequence[Optimizer],
        growth: float,
        tolerance: float,
    ) -> None:
        self._optimizers, self._growth, self._tolerance = optimizers, growth, tolerance
        self._names: dict[Tensor, str] = {}
        self._norms: dict[str, nn.Module] = {}
        for number, model in enumerate(models):
            prefix = f"model{number}" if number else ""
            self._names |= {tensor: name for name, tensor in model.named_parameters(prefix)}
            for name, module in model.named_modules(prefix=prefix):
                if isinstance(getattr(module, "running_var", None), Tensor):
                    self._norms[name] = module
        self.scales: dict[str, float] = {}
        self._measured: dict[str, float] = {}

    def measure(self, *, history: bool, weights: bool, first: bool = False) -> dict[str, Finding]:
        """The worst finding of each kind. The statistics are always measured."""
        monitored = list(self._statistics())
        if history:
            monitored += self._optimized(weights)
        levels = magnitudes([extremes(entry.tensor) for entry in monitored])
        findings = dict.fromkeys(KINDS, Finding())
        self._measured = {}
        for entry, (value, negative) in zip(monitored, levels, strict=True):
            # A mean of squares is bounded by its root, which is in the gradient's units.
            power = 2 if entry.squared and entry.kind == HISTORY else 1
            level = math.inf if entry.squared and negative else value ** (1 / power)
            self._measured[entry.scale] = max(level, self._measured.get(entry.scale, 0.0))
            scale = self.scales.get(entry.scale)
            bound = self._growth * (scale or 1.0)
            if (excess := level / bound) > findings[entry.kind].excess:
                if math.isinf(level):
                    problem = "is not finite" if math.isinf(value) else "is negative"
                else:
                    problem = f"reached {value:.3g}, and its bound is {bound**power:.3g}"
                gross = excess > self._tolerance * (_FIRST_MARGIN if first or not scale else 1)
                findings[entry.kind] = Finding(excess, gross, f"{entry.name} {problem}")
        return findings

    def accept(self) -> None:
        """Takes the last measurement as sound, so that later bounds follow from it."""
        for scale, level in self._measured.items():
            if math.isinf(level):
                continue
            if scale.endswith("running_var"):
                # It starts at 1 and may settle far below, so its peak would be a loose bound.
                self.scales[scale] = max(level, 1e-3)
            elif scale in ("running_mean", "weights"):
                self.scales[scale] = max(level, self.scales.get(scale, 1.0))
            else:
                self.scales[scale] = max(level, self.scales.get(scale, 0.0))

    def _statistics(self) -> Iterator[_Monitored]:
        for name, module in self._norms.items():
            variance, mean = module.running_var, getattr(module, "running_mean", None)
            if isinstance(variance, Tensor):
                label = f"{name}.running_var"
                yield _Monitored(STATISTICS, label, label, variance, squared=True)
            if isinstance(mean, Tensor):
                yield _Monitored(STATISTICS, "running_mean", f"{name}.running_mean", mean)

    def _optimized(self, weights: bool) -> Iterator[_Monitored]:
        """A weight moves as its history says, so it needs a pass only if it has none."""
        for number, optimizer in enumerate(self._optimizers):
            for parameter in (p for group in optimizer.param_groups for p in group["params"]):
                name = self._names.get(parameter, "a parameter outside the model")
                history = [
                    _Monitored(
                        HISTORY, f"{number}.{key}", f"{key} of {name}", value, key in _SQUARES
                    )
                    for key, value in optimizer.state.get(parameter, {}).items()
                    if key not in _NOT_HISTORY
                    and isinstance(value, Tensor)
                    and value.shape == parameter.shape
                ]
                yield from history
                if weights or (parameter.requires_grad and not history):
                    yield _Monitored(WEIGHTS, "weights", name, parameter)
