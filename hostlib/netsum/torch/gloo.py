"""The Gloo group that takes the calls which gain nothing from a switch."""

import contextlib
import socket
import threading
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from netsum.settings import variable
from netsum.torch.rendezvous import Job
from netsum.torch.staging import Staging
from netsum.torch.work import Work


def _own_address(job: Job) -> str | None:
    """Gloo would go by the host's name, which is wrong inside a network namespace."""
    if job.one_machine:
        return "127.0.0.1"
    for peer in filter(None, (variable("MASTER_ADDR"), job.controller.rpartition(":")[0])):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 1))  # Only looks up the route.
            if not ip_address(address := probe.getsockname()[0]).is_loopback:
                return str(address)
    return None


def _backend(job: Job, store: Store, rank: int, size: int, timeout: timedelta) -> Any:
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


def _staged(staging: Staging, value: Any, write: bool) -> Any:
    if isinstance(value, list):
        return [_staged(staging, each, write) for each in value]
    return staging.tensor(value, write=write) if isinstance(value, torch.Tensor) else value


class Gloo:
    def __init__(self, job: Job, options: Any) -> None:
        rank, size = options.group_rank, options.group_size
        self._backend = _backend(job, options.store, rank, size, options.timeout)
        self._group = dist.ProcessGroup(rank, size)  # type: ignore[call-arg]
        self.register_on(self._group)

    def register_on(self, group: dist.ProcessGroup) -> None:
        kind = dist.ProcessGroup.BackendType.GLOO
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), kind, self._backend)
        if hasattr(group, "_set_default_backend"):
            group._set_default_backend(kind)

    def call(self, method: str, *arguments: Any, **named: Any) -> dist.Work:
        """Results go to the first argument, except in a send."""
        start = getattr(self._group, method)
        if not any(t.is_cuda and t.layout == torch.strided for t in leaves(arguments)):
            direct: dist.Work = start(*arguments, **named)
            return direct
        staging = Staging()
        hosts = [_staged(staging, a, i == 0 and method != "send") for i, a in enumerate(arguments)]
        return self.unstage(start(*hosts, **named), staging, leaves(arguments[0]))

    def unstage(self, inner: dist.Work, staging: Staging, outputs: list[torch.Tensor]) -> Work:
        """Ends once Gloo's work has, and the results are delivered."""
        work = Work("a call handed to Gloo", outputs)
        work._source_rank = inner._source_rank  # type: ignore[method-assign]

        def finish() -> None:
            try:
                inner.wait()
                staging.finish()
            except Exception as error:
                work.finish(error)
            else:
                work.finish()

        threading.Thread(target=finish, name="netsum-gloo", daemon=True).start()
        return work
