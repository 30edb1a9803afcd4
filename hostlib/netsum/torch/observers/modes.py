"""Shows a call to dispatch modes, such as CommDebugMode, as the op that Gloo's would be.

PyTorch makes that op only for a group whose backend is in C++. So a stand-in for the group makes
it, and a mode below all the others answers it with the real call.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import _python_dispatch

_stack: Any = _python_dispatch
_core: Any = torch._C


class _StandIn(dist.ProcessGroup):
    """What a mode finds in the op's arguments. It has the group's name, rank and size."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        super().__init__(group.rank(), group.size())  # type: ignore[call-arg]
        self._name = group.group_name

    def getGroupName(self) -> Any:
        return self._name

    group_name = property(getGroupName)


class _Lowest(_python_dispatch.TorchDispatchMode):
    def __init__(self, call: Callable[[], dist.Work]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._call = call
        self.work: dist.Work | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The compiler is off already, and PyTorch would import it to say so."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.work or getattr(func, "namespace", "") != "c10d":
            return func(*args, **kwargs or {})
        self.work = self._call()
        return (args[0], self.work.boxed()) if len(func._schema.returns) > 1 else self.work.boxed()


def through_modes(
    group: dist.ProcessGroup, op: Callable[[Any], dist.Work], call: Callable[[], dist.Work]
) -> dist.Work:
    """Makes the call, while the active modes see what op does with a group of PyTorch's."""
    if _core._dispatch_tls_is_dispatch_key_excluded(_core.DispatchKey.Python):
        return call()  # The modes are suspended, so nothing would answer the op.
    if _core._get_dispatch_mode(_core._TorchDispatchModeKey.PROXY):
        raise TypeError(
            "make_fx would leave this call out of its graph: "
            "use torch.distributed._functional_collectives"
        )
    modes = [_stack._pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())][::-1]
    for mode in (lowest := _Lowest(call), *modes):
        _stack._push_mode(mode)
    try:
        answer = op(_StandIn(group))
        return lowest.work or answer
    finally:
        for _ in range(1 + len(modes)):
            _stack._pop_mode()
        for mode in modes:
            _stack._push_mode(mode)
