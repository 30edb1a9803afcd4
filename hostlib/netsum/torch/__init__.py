"""The "netsum" backend of torch.distributed. docs/pytorch.md is the guide.

Every `import torch` runs this file through an entry point, so it loads nothing more until a group
is made. It imports torch only inside register, which that entry point must find already defined.
"""

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

    from netsum.torch.backend import ProcessGroupNetsum
    from netsum.torch.compression.feedback import Feedback, Scaler
    from netsum.torch.statistics import Stats

__all__ = ["complete", "flight_record", "gradients", "quarter", "register", "stats"]

BACKEND = "netsum"


def stats(group: "ProcessGroupNetsum | None" = None) -> "Stats":
    """One group's counts, or their sum over all the groups that this process has had."""
    from netsum.torch import statistics

    if group is None:
        return statistics.total()
    if not hasattr(group, "counters"):
        raise ValueError(f"stats takes a netsum process group that this rank is in, not {group!r}")
    return group.counters.stats()


def flight_record() -> bytes:
    """Returns the process's latest collectives, as a file for PyTorch's torchfrtrace holds them.

    Raises RuntimeError unless TORCH_FR_BUFFER_SIZE was set when a group was made.
    """
    from netsum.torch.observers import flight_recorder

    return flight_recorder.dump()


def gradients() -> AbstractContextManager[None]:
    """Returns a block in which this thread's sums of floats may use the loss bound."""
    from netsum.torch.calls import gradient_sums

    return gradient_sums.gradients()


def complete() -> AbstractContextManager[None]:
    """Returns a block in which no sum that the process starts leaves anything out."""
    from netsum.torch.calls import gradient_sums

    return gradient_sums.complete()


def quarter(model: "nn.Module", *, scaler: "Scaler | None" = None) -> "Feedback":
    """Sends the model's gradients in 8 bits a value, and returns the state to save with it.

    Every rank calls it, after DistributedDataParallel or fully_shard. scaler is the loop's
    GradScaler, if it has one. Raises ValueError for a model whose reductions it cannot replace.
    """
    from netsum.torch.compression.install import install

    return install(model, scaler)


def _create(options: Any, _backend_options: object) -> "ProcessGroupNetsum":
    # gRPC reads this as it loads. It would log a line whenever a data loader forks a worker.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from netsum.torch import versions

    versions.check()  # Before the backend, which another release may not even import.
    import torch.distributed as dist

    from netsum.torch import huggingface
    from netsum.torch.backend import ProcessGroupNetsum

    if options.group_size > 1 and not dist.is_initialized():
        huggingface.keep_ranks_together()
    return ProcessGroupNetsum(options)


class _Plugins(dict[str, Any]):
    """PyTorch's table of plug-ins, in which netsum can be looked up but is not among the keys.

    If the table has any keys, PyTorch gives a "cpu:gloo" group no default backend. Installing
    netsum must change nothing for a program that does not use it.
    """

    def keys(self) -> Any:
        return dict.fromkeys(name for name in self if name != BACKEND.upper()).keys()


def register() -> None:
    """Registers the backend with torch.distributed. Importing this module does it."""
    import torch.distributed as dist

    if dist.is_available() and BACKEND not in dist.Backend.backend_list:
        dist.Backend.register_backend(BACKEND, _create, extended_api=True, devices=["cpu", "cuda"])
        if type(plugins := getattr(dist.Backend, "_plugins", None)) is dict:
            dist.Backend._plugins = _Plugins(plugins)


register()
