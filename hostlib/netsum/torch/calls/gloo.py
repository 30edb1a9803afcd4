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
from netsum.torch.bootstrap.rendezvous import JobConfig, call_seconds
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
    """A Gloo group with the same ranks as a netsum one."""

    def __init__(self, job: JobConfig, options: Any) -> None:
        rank, size = options.group_rank, options.group_size
        self._backend = _backend(job, options.store, rank, size, options.timeout)
        self.group = dist.ProcessGroup(rank, size)  # type: ignore[call-arg]
        self.register_on(self.group)

    @property
    def timeout(self) -> float:
        """The group's timeout in seconds. PyTorch changes it here, and does not tell the group."""
        return call_seconds(self._backend.options._timeout)

    def register_on(self, group: dist.ProcessGroup) -> None:
        kind = dist.ProcessGroup.BackendType.GLOO
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), kind, self._backend)
        if hasattr(group, "_set_default_backend"):
            group._set_default_backend(kind)

    def launch(self, method: str, arguments: list[Any], named: dict[str, Any]) -> dist.Work:
        """Starts a collective, and returns Gloo's work."""
        inference = any(each.is_inference() for each in leaves([arguments, *named.values()]))
        with torch.inference_mode(inference), torch.no_grad():
            work: dist.Work = getattr(self.group, method)(*arguments, **named)
        return work


def ends_within_slice(work: dist.Work) -> bool:
    """Waits briefly for a collective of Gloo's, and says whether it has ended, well or badly."""
    with contextlib.suppress(RuntimeError):
        work.wait(_SLICE)
    return work.is_completed()


def wait(work: dist.Work, check: Callable[[], None]) -> None:
    """Waits for a collective of Gloo's and raises its error, unless check raises first."""
    while not ends_within_slice(work):
        check()
    work.wait()
