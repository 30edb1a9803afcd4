"""LARS for large batches: pytorch-optimizer's update rule, applied to float32 master weights."""

import itertools
from collections.abc import Callable
from typing import Any, overload

import pytorch_optimizer
import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT, StateDict

_RULE_OPTIONS = ("lr", "momentum", "weight_decay", "trust_coefficient")


class LARS(Optimizer):
    """SGD with momentum, in which each weight matrix takes a step in proportion to its norm.

    Biases and normalisation get neither that adaptation nor weight decay. Given parameters, those
    are the ones with under two dimensions, and the groups with `adapt=False`. Given a model, its
    biases and its LayerNorm and RMSNorm weights of any shape are found too.

    A float16 or bfloat16 parameter is the rounded copy of a float32 master, so small updates add
    up. Norms and momentum are float32 too. Gradients are left as they are.

    For weights w with gradient g, SGD gets g + decay * w, scaled by
    trust_coefficient * |w| / (|g| + decay * |w|), or by 1 where |w| or the divisor is zero.
    A 16-bit weight has 8 bytes of state, and a value written to the parameter replaces its master.
    """

    def __init__(
        self,
        params: nn.Module | ParamsT,
        lr: float,
        *,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        trust_coefficient: float = 1e-3,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "weight_decay": weight_decay,
            "trust_coefficient": trust_coefficient,
            "adapt": True,
        }
        super().__init__(_groups(params) if isinstance(params, nn.Module) else params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        options = self.defaults | param_group
        for name in _RULE_OPTIONS:
            limit = 1 if name == "momentum" else float("inf")
            if not 0 <= options[name] < limit:
                raise ValueError(f"{name} is {options[name]}, and must be from 0 to below {limit}")
        super().add_param_group(param_group)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Raises ValueError, before anything changes, if a gradient is sparse."""
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = [[p for p in g["params"] if p.grad is not None] for g in self.param_groups]
        if any(parameter.grad.is_sparse for parameter in itertools.chain(*groups)):
            raise ValueError("LARS needs dense gradients, and one is sparse")
        with torch.no_grad():
            for options, parameters in zip(self.param_groups, groups, strict=True):
                # One at a time, so that only one gradient has a float32 copy.
                for parameter in parameters:
                    self._update(parameter, options)
        return loss

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict)
        # The base class has rounded the state to each parameter's dtype.
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    self.state[parameter][name] = value.to(
                        parameter.device, _master_dtype(parameter), copy=True
                    )

    def _update(self, parameter: Tensor, options: dict[str, Any]) -> None:
        assert parameter.grad is not None
        master = self._master(parameter)
        # The rule overwrites the gradient that it is given.
        master.grad = parameter.grad.to(master.dtype, copy=True)
        rule: Optimizer
        if options["adapt"]:
            settings = {name: options[name] for name in _RULE_OPTIONS}
            rule = pytorch_optimizer.LARS([master], foreach=False, **settings)
        else:
            rule = torch.optim.SGD([master], options["lr"], options["momentum"])
        rule.state[master] = self.state[parameter]
        rule.step()
        if master.dtype != parameter.dtype:
            parameter.copy_(master)

    def _master(self, parameter: Tensor) -> Tensor:
        """A new view of the weights to update."""
        dtype, state = _master_dtype(parameter), self.state[parameter]
        if dtype == parameter.dtype:
            return parameter.detach()
        master: Tensor = state["master"] if "master" in state else parameter.to(dtype)
        # Whatever was written to the parameter since the last step, such as a checkpoint, wins.
        master.copy_(torch.where(master.to(parameter.dtype) == parameter, master, parameter))
        state["master"] = master
        return master.detach()


def _master_dtype(parameter: Tensor) -> torch.dtype:
    return torch.promote_types(parameter.dtype, torch.float32)


def _groups(model: nn.Module) -> list[dict[str, Any]]:
    exempt = {
        parameter
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if name == "bias" or isinstance(module, nn.LayerNorm | nn.RMSNorm)
    }
    return [
        {"params": [p for p in model.parameters() if p not in exempt]},
        {"params": [p for p in model.parameters() if p in exempt], "adapt": False},
    ]
