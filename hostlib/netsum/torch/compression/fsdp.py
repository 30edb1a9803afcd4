"""Quarter precision as the custom reduce-scatter of FSDP2's modules."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from netsum.torch.calls.arguments import op_name
from netsum.torch.compression.feedback import LOSSY, Feedback, Scaler, has_overflowed, largest
from netsum.torch.compression.models import netsum_group, plain_name

_UNKNOWN = (
    f"quarter precision does not know how PyTorch {torch.__version__} lays out FSDP2's gradients"
)


def sharded_modules(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "_get_fsdp_state")]


def install(model: nn.Module, scaler: Scaler | None) -> Feedback:
    modules = sharded_modules(model)
    try:
        units = [unit for module in modules for unit in _units(module)]
        for unit in units:
            _check(unit)
        hook = _ReduceScatter(model, units, scaler)
    except AttributeError as error:  # FSDP2 keeps these records private.
        raise ValueError(_UNKNOWN) from error
    for module in modules:
        module.set_custom_reduce_scatter(hook)
    return hook.feedback


def _units(module: Any) -> list[Any]:
    """FSDP's record of the parameters that this module reduces together, if it has any."""
    if not hasattr(module, "set_custom_reduce_scatter"):
        raise ValueError(
            "quarter precision needs FSDP2's set_custom_reduce_scatter, which PyTorch "
            f"{torch.__version__} lacks"
        )
    state = module._get_fsdp_state()
    units = getattr(state, "_fsdp_param_groups", None)
    if units is not None and len(units) > 1:
        raise ValueError("FSDP2 takes no custom reduce-scatter for a module with several meshes")
    return list(filter(None, [state._fsdp_param_group] if units is None else units))


def _check(unit: Any) -> None:
    if unit.mesh_info.replicate_mesh_dim is not None:
        raise ValueError(
            "quarter precision does not support HSDP or replicate, whose all-reduce between "
            "replicas cannot be replaced: use fully_shard on a mesh of one dimension, or DDP"
        )
    if any(each.sharded_param.device_mesh.ndim > 1 for each in unit.fsdp_params):
        raise ValueError(
            "quarter precision does not support tensor parallelism: the copies of a replicated "
            "parameter would get different gradients, and drift apart"
        )
    netsum_group(unit.mesh_info.shard_process_group)
    if (kind := type(unit._reduce_scatter_comm).__name__) != "DefaultReduceScatter":
        raise ValueError(f"FSDP2 takes one custom reduce-scatter, and this model has {kind}")


class _ReduceScatter:
    """FSDP2's ReduceScatter, for all the modules of a model."""

    def __init__(self, model: nn.Module, units: Sequence[Any], scaler: Scaler | None) -> None:
        paths = {module: path for path, module in model.named_modules()}
        self._names: dict[Any, str] = {}
        self._sizes: dict[str, int] = {}
        for unit in units:
            ranks = unit.mesh_info.shard_mesh_size
            for each in unit.fsdp_params:
                where = each._module_info
                name = self._names[each] = plain_name(f"{paths[where.module]}.{where.param_name}")
                self._sizes[name] = each.padded_sharded_param_size.numel() * ranks
        self._groups = list(dict.fromkeys(unit.mesh_info.shard_process_group for unit in units))
        trainable = (name for each, name in self._names.items() if each.sharded_param.requires_grad)
        self.feedback = Feedback(self._sizes, trainable, scaler)
        self._lossy = any(group.uses_switch for group in self._groups)
        self._task, self._overflowed_here = -1, False
        self._reduced: set[str] = set()
        """The parameters that this backward pass has reduced."""

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> dist.Work:
        """Returns once the call has ended, since FSDP2 reads the output at once."""
        ours, names = netsum_group(group), self._names_in(input_tensor, sys._getframe(1).f_locals)
        if (reduction := op_name(op)) is None:
            raise ValueError(
                "quarter precision takes a sum or an average: with set_gradient_divide_factor, "
                "also call set_force_sum_reduction_for_comms(True)"
            )
        if self._lossy:
            self._enter(names, input_tensor.device)
        if ours.uses_switch and input_tensor.dtype in LOSSY:
            feedback, seed = self.feedback.take(names, ours.size())
            work = ours.reduce_scatter_quarter(
                output_tensor, input_tensor, reduction, feedback, seed
            )
        else:
            self.feedback.drop(names)
            work = ours.reduce_scatter_single(output_tensor, input_tensor, op)
        work.wait()
        self._overflowed_here |= self._lossy and has_overflowed(output_tensor)
        if self._lossy and self._task < 0:  # A pipeline schedule reduces after its passes.
            self._share_overflow(input_tensor.device)
        return work

    def _names_in(self, gradients: Tensor, caller: Any) -> tuple[str, ...]:
        """FSDP2 leaves out parameters with no gradient, and only its own variables say which."""
        names = tuple(self._names[each] for each in caller.get("fsdp_params", ()))
        if sum(self._sizes[name] for name in names) != gradients.numel():
            raise RuntimeError(_UNKNOWN)
        return names

    def _enter(self, names: tuple[str, ...], device: torch.device) -> None:
        """Reentrant checkpointing runs a pass as several tasks. A new pass repeats a parameter."""
        task = torch._C._current_graph_task_id()
        if task != self._task or task < 0:
            self._task = task
            self.feedback.agree(self._groups, device)
            if not self._reduced.isdisjoint(names):
                self._reduced.clear()
                self.feedback.forget_overflow()
            self.feedback.follow_scale()
            if task >= 0:
                # FSDP2's own callback may reduce too. One that a callback queues comes after it.
                queue = torch.autograd.Variable._execution_engine.queue_callback
                queue(functools.partial(queue, functools.partial(self._share_overflow, device)))
        self._reduced.update(names)
        if self.feedback.overflowed:  # A pass that begins with another module is not seen as new.
            self.feedback.drop(names)

    def _share_overflow(self, device: torch.device) -> None:
        """An Inf reaches only the rank that has its shard, and every rank skips the step."""
        here, self._overflowed_here = torch.tensor(int(self._overflowed_here)), False
        self.feedback.overflowed |= bool(largest(here, self._groups, device))
