"""Keeps Accelerate, and so Hugging Face's Trainer, from training a separate model on each rank.

With no GPU, Accelerate ignores the other ranks unless it is told to use CPUs. ACCELERATE_USE_CPU
would not do: PartialState() does not read it, and it turns DeepSpeed off. Nothing here imports
Accelerate.
"""

import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from netsum.settings import variable
from netsum.torch import BACKEND

_STATE = "accelerate.state"


def _count_cpu_ranks(module: ModuleType) -> None:
    """Where Accelerate would train alone on a CPU, has it choose as if asked for CPUs."""
    choose = getattr(getattr(module, "PartialState", None), "_prepare_backend", None)
    if not choose:
        return

    def prepare_backend(state: Any, cpu: bool = False, *rest: Any, **named: Any) -> Any:
        backend, kind = choose(state, cpu, *rest, **named)
        if kind == "NO" and state.default_device.type == "cpu":
            _, kind = choose(state, True, *rest, **named)
            if kind != "NO":
                backend = backend or BACKEND
        return backend, kind

    module.PartialState._prepare_backend = prepare_backend


class _OnImport:
    """A finder that does the same for a script that imports Accelerate after making its group."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _STATE else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                if module.__name__ == _STATE:  # An archive's modules share their loader.
                    _count_cpu_ranks(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


@cache
def _watch() -> None:
    if module := sys.modules.get(_STATE):
        _count_cpu_ranks(module)
    else:
        sys.meta_path.insert(0, _OnImport())


def keep_ranks_together() -> None:
    """Called as a default group of several ranks is made. Raises ValueError if that is too late.

    Given a backend's name and no GPU, Accelerate makes the group and splits the data, but has
    already chosen to leave the model out of DistributedDataParallel.
    """
    state = getattr(sys.modules.get(_STATE), "PartialState", None)
    chosen = getattr(state, "_shared_state", {})
    alone = chosen.get("backend") == BACKEND and chosen.get("distributed_type") == "NO"
    if alone and variable("ACCELERATE_USE_DEEPSPEED").lower() != "true":
        raise ValueError(
            "Accelerate has found no GPU, and would train a separate model on each rank. Take "
            "netsum out of ddp_backend or InitProcessGroupKwargs, and start the script with "
            "`torchrun --nproc-per-node N -m netsum.torch SCRIPT`"
        )
    _watch()
