"""The Gloo groups that take the calls which gain nothing from a switch, and sparse tensors."""

import contextlib
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, TCPStore

from netsum.settings import variable
from netsum.torch.calls.staging import Staging, is_dense
from netsum.torch.carriers.gloo_message import GlooMessage, disconnect

_SLICE = timedelta(milliseconds=100)
"""The longest that a collective goes on being waited for after its group has ended."""
_Gloo: Any = dist.ProcessGroupGloo


class Network:
    """Gloo's devices, each a thread and a listening socket, which all of a job's groups share."""

    def __init__(self, address: str | None) -> None:
        """Without an address Gloo goes by the host's name, which is often wrong."""
        self._address = address

    @cached_property
    def devices(self) -> list[Any]:
        if names := variable("GLOO_SOCKET_IFNAME"):
            return [_Gloo.create_device(interface=name) for name in names.split(",")]
        if self._address:
            return [_Gloo.create_device(hostname=self._address)]
        return [_Gloo.create_default_device()]


def leaves(value: object) -> list[Tensor]:
    """The tensors in an argument."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in leaves(each)]
    return [value] if isinstance(value, Tensor) else []


def staged(staging: Staging, value: Any, **how: bool) -> Any:
    """An argument with contiguous host tensors, since Gloo takes no notice of strides."""
    if isinstance(value, list | tuple):
        return [staged(staging, each, **how) for each in value]
    if isinstance(value, Tensor) and is_dense(value):
        return staging.tensor(value, contiguous=True, **how)
    return value


class Gloo:
    """Gloo, for the ranks of one netsum group.

    Every rank must take part in connecting. So a group connects as it is made, unless it has shared
    memory for its sends. It then connects at the first collective that needs Gloo.
    """

    def __init__(self, network: Network, token: str, options: Any) -> None:
        self._network, self._token, self._store = network, token, options.store
        self._rank, self._size = options.group_rank, options.group_size
        self._timeout: timedelta = options.timeout
        self._backend: Any = None
        self.kept: list[object] = []
        """Messages that nobody may wait for. Gloo drops one whose work is gone."""

    def connect(self, store: Any = None) -> None:
        """Returns once every rank has connected. It does nothing a second time."""
        if not self._backend:
            options = _Gloo._Options()
            options._devices, options._threads = self._network.devices, 1
            options._timeout = self._timeout
            store = PrefixStore(f"gloo/{self._token}", store or self._store)
            self._backend = _Gloo(store, self._rank, self._size, options)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        if self._backend:
            self._backend._set_default_timeout(timeout)

    def disconnect(self) -> None:
        """Fails all that is in progress, here and on the ranks that wait for this one."""
        disconnect(self._backend)

    def release(self) -> None:
        """Gives back its thread and sockets, once the program's own messages are gone too."""
        self.kept.clear()
        vars(self).pop("_collectives", None)
        self._backend = None

    def send(self, tensor: Tensor, peer: int, tag: int) -> GlooMessage:
        return GlooMessage(self._backend.send([tensor], peer, tag), self._backend)

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> GlooMessage:
        if peer is None:
            return GlooMessage(self._backend.recv_anysource([tensor], tag), self._backend)
        return GlooMessage(self._backend.recv([tensor], peer, tag), self._backend)

    def launch(self, method: str, *arguments: Any) -> dist.Work:
        """Starts a collective, and returns Gloo's work."""
        inference = any(each.is_inference() for each in leaves(arguments))
        with torch.inference_mode(inference), torch.no_grad():
            work: dist.Work = getattr(self._collectives, method)(*arguments)
        return work

    @cached_property
    def _collectives(self) -> dist.ProcessGroup:
        if not self._backend:
            # A client serves one thread at a time, and the main thread may be waiting on this one.
            shared = isinstance(self._store._underlying_non_prefix_store, TCPStore)
            self.connect(self._store.clone() if shared and hasattr(self._store, "clone") else None)
        group = dist.ProcessGroup(self._rank, self._size)  # type: ignore[call-arg]
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), group.BackendType.GLOO, self._backend)
        return group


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
