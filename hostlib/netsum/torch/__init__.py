"""The "netsum" backend of torch.distributed. docs/pytorch.md is the guide.

Every `import torch` runs this file through an entry point, so it loads nothing more until a group
is made. It imports torch only inside register, which that entry point must find already defined.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netsum.torch.backend import ProcessGroupNetsum
    from netsum.torch.statistics import Stats

__all__ = ["register", "stats"]

BACKEND = "netsum"


def stats(group: "ProcessGroupNetsum | None" = None) -> "Stats":
    """One group's counts, or their sum over all the groups that this process has had."""
    from netsum.torch import statistics

    if group is None:
        return statistics.total()
    if not hasattr(group, "ledger"):
        raise ValueError(f"stats takes a netsum process group that this rank is in, not {group!r}")
    return group.ledger.stats()


def _create(options: Any, _backend_options: object) -> "ProcessGroupNetsum":
    from netsum.torch.backend import ProcessGroupNetsum

    return ProcessGroupNetsum(options)


def register() -> None:
    """Importing this module does it."""
    import torch.distributed as dist

    if dist.is_available() and BACKEND not in dist.Backend.backend_list:
        dist.Backend.register_backend(BACKEND, _create, extended_api=True, devices=["cpu", "cuda"])


register()
