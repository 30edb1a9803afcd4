"""Keeps Accelerate, and so Hugging Face's Trainer, from training a separate model on each rank.

With no GPU, Accelerate sums gradients only if it is told to use CPUs. Nothing here imports it.
"""

import os
import sys

import torch

from netsum.settings import variable
from netsum.torch import BACKEND


def _uses_deepspeed() -> bool:
    """DeepSpeed then sums the gradients, and Accelerate would drop it if told to use CPUs."""
    return variable("ACCELERATE_USE_DEEPSPEED").lower() == "true"


def choose_cpus() -> None:
    """Tells Accelerate to use CPUs on a machine that has nothing else."""
    if not (torch.cuda.is_available() or _uses_deepspeed()):
        os.environ["ACCELERATE_USE_CPU"] = "true"


def check_gradients_are_summed(world_size: int) -> None:
    """Raises ValueError if Accelerate asks for a netsum group that its model will not use.

    Given a backend's name and no GPU, it makes the group and splits the data, but leaves the model
    out of DistributedDataParallel.
    """
    state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    chosen = getattr(state, "_shared_state", {})
    alone = chosen.get("backend") == BACKEND and chosen.get("distributed_type") == "NO"
    if alone and world_size > 1 and not _uses_deepspeed():
        raise ValueError(
            "Accelerate has found no GPU, and would train a separate model on each rank. Take "
            "netsum out of ddp_backend or InitProcessGroupKwargs, and start the script with "
            "`torchrun --nproc-per-node N -m netsum.torch SCRIPT`"
        )
