"""Corrupts values in a training step, as failing hardware would."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.optim import Optimizer

SITES = FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"
_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Fault:
    """A fault to inject: it flips `bit`, or writes `value`, in `count` neighbouring elements."""

    site: str
    target: str
    """forward: a module, for its output. backward: a module, for its output's gradient, or a
    parameter, for its own. optimizer: a parameter, for its state as the update reads it."""
    step: int
    """The optimizer steps between entering the injector and the fault. Replayed ones count."""
    bit: int | None = None
    value: float | None = None
    index: int = 0
    """Of the first element, modulo the tensor's size."""
    count: int = 1
    key: str | None = None
    """Which of the optimizer's tensors, such as "exp_avg_sq". By default, the first history."""
    persistent: bool = False
    """Whether it strikes on every later pass too."""

    def __post_init__(self) -> None:
        if self.site not in SITES:
            raise ValueError(f"site is {self.site!r}, and must be one of {', '.join(SITES)}")
        if (self.bit is None) == (self.value is None):
            raise ValueError("a fault takes either a bit to flip or a value to write")
        if self.step < 0 or self.count < 1:
            raise ValueError("a fault's step must be at least 0, and its count at least 1")

    def applied(self, tensor: Tensor) -> Tensor:
        """A corrupt copy, through which gradients flow as through the original."""
        result = tensor.clone()
        flat = result.detach().flatten().clone()
        places = (self.index + torch.arange(min(self.count, len(flat)))) % len(flat)
        if self.bit is None:
            flat[places] = torch.tensor(self.value, dtype=torch.float64).to(flat)
        else:
            bits = 8 * flat.element_size()
            if not 0 <= self.bit < bits:
                raise ValueError(f"{tensor.dtype} has no bit {self.bit}")
            mask = 1 << self.bit
            flat.view(_WORDS[bits // 8])[places] ^= -mask if self.bit == bits - 1 else mask
        result.detach().copy_(flat.view(result.shape))
        return result


class Injector:
    """A context in which one fault strikes this process. It draws no random numbers."""

    def __init__(self, model: nn.Module, optimizer: Optimizer, fault: Fault) -> None:
        targets: dict[str, nn.Module | Tensor] = {}
        # A script's names stay good when it wraps its model.
        for named in (model.module, model) if isinstance(model, DDP) else (model,):
            if fault.site != OPTIMIZER:
                targets |= named.named_modules()
            if fault.site != FORWARD:
                targets |= named.named_parameters()
        if fault.target not in targets:
            raise ValueError(f"the model has no {fault.target!r} for a {fault.site} fault to hit")
        self._target, self._optimizer, self._fault = targets[fault.target], optimizer, fault
        self._hooks = contextlib.ExitStack()
        self._steps = 0
        self.strikes = 0

    def __enter__(self) -> "Injector":
        keep = self._hooks.enter_context
        keep(self._optimizer.register_step_post_hook(self._count))
        if isinstance(self._target, nn.Module):
            keep(self._target.register_forward_hook(self._output))
        elif self._fault.site == BACKWARD:
            keep(self._target.register_hook(self._struck))  # type: ignore[no-untyped-call]
        else:
            keep(self._optimizer.register_step_pre_hook(self._state))
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()

    def _due(self) -> bool:
        return self._steps >= self._fault.step and (self._fault.persistent or not self.strikes)

    def _count(self, *_: object) -> None:
        self._steps += 1

    def _struck(self, tensor: Tensor) -> Tensor:
        if not self._due():
            return tensor
        self.strikes += 1
        return self._fault.applied(tensor)

    def _output(self, _module: nn.Module, _inputs: object, output: Any) -> Any:
        if not self._due() or not torch.is_grad_enabled():
            return output
        if not isinstance(output, Tensor):
            raise ValueError(f"the output of {self._fault.target!r} is not one tensor")
        if self._fault.site == FORWARD:
            return self._struck(output)
        output.register_hook(self._struck)  # type: ignore[no-untyped-call]
        return output

    def _state(self, *_: object) -> None:
        if not self._due():
            return
        assert isinstance(self._target, Tensor)
        state = self._optimizer.state.get(self._target, {})
        key = self._fault.key or next((k for k in state if k not in ("step", "master")), "history")
        if key not in state:
            raise ValueError(f"at step {self._steps}, {self._fault.target!r} has no {key}")
        state[key].copy_(self._struck(state[key]))
