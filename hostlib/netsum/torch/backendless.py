"""What PyTorch asks of a group's C++ backend, for a group that has none.

Before PyTorch 2.14, a backend cannot be written in Python. A Gloo one in its place would cost each
group threads and sockets, and would silently take any call that reached it, out of order.
"""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from netsum.torch import BACKEND, versions


class BackendlessGroup(dist.ProcessGroup):
    """A process group that keeps its own name, store, devices and timeout."""

    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg]
        self._store, self._name, self._timeout = options.store, options.group_id, options.timeout
        _route_functional_ops()

    def name(self) -> str:
        return BACKEND

    def getGroupName(self) -> Any:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    getBackendName, _set_group_name, group_name = name, setGroupName, property(getGroupName)

    def get_group_store(self) -> Any:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")][: 1 + torch.cuda.is_available()]

    def _get_backend(self, device: torch.device) -> Any:
        return _Backend(self)


class _Backend:
    """The answers of a backend with no optional features."""

    supports_splitting = supports_coalescing = supports_time_estimate = False

    def __init__(self, group: BackendlessGroup) -> None:
        self.name, self.rank, self.size = group.name, group.rank, group.size
        self.set_timeout = self._set_default_timeout = group.set_timeout
        self.options = c10d.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        self.options._timeout = group._timeout

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """_set_pg_timeout passes over a backend that is neither Gloo nor NCCL."""
        return dist.ProcessGroupGloo

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False


def _resolve(group: Any) -> Any:
    if isinstance(group, str):
        return c10d._resolve_process_group(group)  # type: ignore[arg-type]
    return group if isinstance(group, dist.ProcessGroup) else dist.ProcessGroup.unbox(group)


def _all_gather_out(tensor: Tensor, _size: int, group: Any, *, out: Tensor) -> Tensor:
    work = _resolve(group)._allgather_base(out, tensor.contiguous())
    if versions.is_before("2.7"):  # Its _register_work crashes on Gloo's works, and leaks ours.
        work.wait()
    else:
        c10d._register_work(out, work)
    return out


@functools.cache
def _route_functional_ops() -> torch.library.Library:
    """torch.compile emits an op whose C++ passes over a group's Python methods, to its backend.

    This kernel does the same for any group, by way of its methods. It lasts as the library does.
    """
    library = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]
    for device in ("CPU", "CUDA"):
        library.impl("all_gather_into_tensor_out", _all_gather_out, device)  # type: ignore[no-untyped-call]
    return library
