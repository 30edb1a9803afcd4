"""The Gloo group that takes the calls which gain nothing from a switch."""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence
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

_POINT_TO_POINT = ("send", "recv", "recv_anysource")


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
        self._pending: list[dist.Work] = []
        self._lock = threading.Lock()

    def register_on(self, group: dist.ProcessGroup) -> None:
        kind = dist.ProcessGroup.BackendType.GLOO
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), kind, self._backend)
        if hasattr(group, "_set_default_backend"):
            group._set_default_backend(kind)

    def call(self, method: str, *arguments: Any, **named: Any) -> dist.Work:
        """Results go to the first argument, except in a send."""
        start = getattr(self._group, method)
        work: dist.Work
        if any(t.is_cuda and t.layout == torch.strided for t in leaves(arguments)):
            staging, receives = Staging(), method != "send"
            hosts = [_staged(staging, a, i == 0 and receives) for i, a in enumerate(arguments)]
            work = self.unstage(start(*hosts, **named), staging, leaves(arguments[0]))
        else:
            work = start(*arguments, **named)
        return work if method in _POINT_TO_POINT else self.track(work)

    def unstage(self, inner: dist.Work, staging: Staging, outputs: list[torch.Tensor]) -> Work:
        """Ends once Gloo's work has, and the results are delivered."""
        work = _after(Work("a call handed to Gloo", outputs), [inner.wait, staging.finish])
        work._source_rank = inner._source_rank  # type: ignore[method-assign]
        return work

    def track(self, work: dist.Work) -> dist.Work:
        """Has later barriers wait for this collective, as Gloo's own do."""
        self.forget_completed()
        with self._lock:
            self._pending.append(work)
        return work

    def forget_completed(self) -> None:
        """Lets go of their tensors."""
        with self._lock:
            self._pending = [work for work in self._pending if not work.is_completed()]

    def after_pending(self, barrier: Work) -> Work:
        if not (waits := [work.wait for work in self._pending]):
            return barrier
        return _after(Work("a barrier", [], interrupt=barrier.interrupt), [barrier.wait, *waits])


def _after(work: Work, steps: Sequence[Callable[[], object]]) -> Work:
    """Takes the steps in the background, and then ends the work."""

    def finish() -> None:
        try:
            for step in steps:
                step()
        except Exception as error:
            work.finish(error)
        else:
            work.finish()

    threading.Thread(target=finish, name="netsum-gloo", daemon=True).start()
    return work
