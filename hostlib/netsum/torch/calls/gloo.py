"""The Gloo group that takes the calls which gain nothing from a switch."""

import contextlib
import socket
from collections.abc import Callable
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from netsum.control.contact import controller_address
from netsum.settings import variable
from netsum.torch.bootstrap.rendezvous import JobConfig
from netsum.torch.calls.staging import Staging, is_dense
from netsum_os.addresses import split_address

_SLICE = timedelta(milliseconds=100)
"""The longest that a collective goes on being waited for after its group has ended."""


def _own_address(job: JobConfig) -> str | None:
    """Gloo would go by the host's name, which is wrong inside a network namespace."""
    if job.one_machine:
        return "127.0.0.1"
    for peer in filter(
        None, (variable("MASTER_ADDR"), split_address(controller_address(job.controller))[0])
    ):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 1))  # Only looks up the route.
            if not ip_address(address := probe.getsockname()[0]).is_loopback:
                return str(address)
    return None


def _backend(job: JobConfig, store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    store = PrefixStore(f"gloo/{job.token}", store)
    address = None if variable("GLOO_SOCKET_IFNAME") else _own_address(job)
    if address is None:
        return gloo(store, rank, size, timeout)
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device(hostname=address)], timeout
    return gloo(store, rank, size, options)


def leaves(value: object) -> list[torch.Tensor]:
    """The tensors in an argument."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in leaves(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def staged(staging: Staging, value: Any, **how: bool) -> Any:
    """An argument with contiguous host tensors, since Gloo takes no notice of strides."""
    if isinstance(value, list | tuple):
        return [staged(staging, each, **how) for each in value]
    if isinstance(value, torch.Tensor) and is_dense(value):
        return staging.tensor(value, contiguous=True, **how)
    return value


class Gloo:
    def __init__(self, job: JobConfig, options: Any) -> None:
        rank, size = options.group_rank, options.group_size
        self._backend = _backend(job, options.store, rank, size, options.timeout)
        self.group = dist.ProcessGroup(rank, size)  # type: ignore[call-arg]
        self.register_on(self.group)

    @property
    def timeout(self) -> float:
        """In seconds. PyTorch changes a group's timeout here, and does not tell the group."""
        return float(self._backend.options._timeout.total_seconds())

    def register_on(self, group: dist.ProcessGroup) -> None:
        kind = dist.ProcessGroup.BackendType.GLOO
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), kind, self._backend)
        if hasattr(group, "_set_default_backend"):
            group._set_default_backend(kind)

    def run(
        self, method: str, arguments: list[Any], named: dict[str, Any], check: Callable[[], None]
    ) -> None:
        """Makes a collective and waits for it, unless check raises first."""
        check()
        inference = any(each.is_inference() for each in leaves([arguments, *named.values()]))
        with torch.inference_mode(inference), torch.no_grad():
            work = getattr(self.group, method)(*arguments, **named)
        while not work.is_completed():
            check()
            with contextlib.suppress(RuntimeError):
                work.wait(_SLICE)
        work.wait()
