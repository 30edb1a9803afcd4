"""Finds how a model reduces its gradients, and puts quarter precision in that place."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from netsum.torch.compression import ddp, fsdp, registry
from netsum.torch.compression.feedback import Feedback, Scaler


def install(model: nn.Module, scaler: Scaler | None) -> Feedback:
    if not isinstance(model, nn.Module):
        raise TypeError(f"quarter takes a model, not a {type(model).__name__}")
    if scaler is not None and not hasattr(scaler, "get_scale"):
        raise TypeError(f"scaler is a GradScaler, not a {type(scaler).__name__}")
    if registry.states_within(model):
        raise ValueError("this model's gradients are in quarter precision already")
    model = getattr(model, "_orig_mod", model)  # Of torch.compile.
    if isinstance(model, DistributedDataParallel):
        feedback, model = ddp.install(model, scaler), model.module
    elif fsdp.sharded_modules(model):
        feedback = fsdp.install(model, scaler)
    else:
        raise ValueError(
            "quarter takes what DistributedDataParallel returns, or a model after fully_shard, "
            f"and this {type(model).__name__} is neither"
        )
    registry.add(model, feedback)
    return feedback
