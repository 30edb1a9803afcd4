"""What the hooks for DDP and for FSDP2 ask of a model."""

import torch.distributed as dist

from netsum.torch.backend import ProcessGroupNetsum

_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")


def netsum_group(group: dist.ProcessGroup) -> ProcessGroupNetsum:
    if not isinstance(group, ProcessGroupNetsum):
        raise ValueError(
            f"quarter precision needs a netsum process group, and this model's is {group.name()}: "
            'use init_process_group("netsum")'
        )
    return group


def plain_name(name: str) -> str:
    """A parameter's name without what torch.compile and activation checkpointing add to it."""
    return ".".join(part for part in name.split(".") if part and part not in _WRAPPERS)
