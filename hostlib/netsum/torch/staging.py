"""One call's tensors as host memory: in place where they can be, and otherwise as copies."""

import ml_dtypes
import numpy as np
import torch

from netsum.runs import Array

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _numpy(tensor: torch.Tensor) -> Array:
    """A view. A type that NumPy lacks is ml_dtypes' of that name, or else opaque bytes."""
    name, size = str(tensor.dtype).removeprefix("torch."), tensor.element_size()
    if name != "complex32" and hasattr(np, name if name != "bool" else "bool_"):
        return tensor.numpy()
    return tensor.view(_INTEGERS[size]).numpy().view(getattr(ml_dtypes, name, f"V{size}"))


class Staging:
    """A CUDA tensor is copied to pinned memory on the caller's stream, and back on another."""

    def __init__(self) -> None:
        self._returns: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def tensor(
        self, tensor: torch.Tensor, *, read: bool = True, write: bool = False, flat: bool = False
    ) -> torch.Tensor:
        """read and write are what the call does to it. flat asks for one contiguous row."""
        if tensor.device.type not in ("cpu", "cuda"):
            raise TypeError(f"netsum takes CPU and CUDA tensors, not one on {tensor.device}")
        if tensor.layout != torch.strided or tensor.is_quantized:
            kind = tensor.dtype if tensor.is_quantized else tensor.layout
            raise TypeError(f"this collective takes dense tensors, not {kind}")
        host = tensor = tensor.detach()
        lazy = tensor.is_conj() or tensor.is_neg()
        if tensor.is_cuda or lazy or (flat and not tensor.is_contiguous()):
            host = torch.empty(
                tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
            )
            if read:
                host.copy_(tensor)
            if write:
                self._returns.append((tensor, host))
                self._follow_caller(tensor.device)
        return host.view(-1) if flat else host

    def array(
        self, tensor: torch.Tensor, *, read: bool = True, write: bool = False, flat: bool = False
    ) -> Array:
        return _numpy(self.tensor(tensor, read=read, write=write, flat=flat))

    def deliver(self, host: torch.Tensor, into: torch.Tensor) -> None:
        """Has finish copy a result that the call leaves elsewhere."""
        self._returns.append((into.detach(), host.view(into.shape)))
        self._follow_caller(into.device)

    def finish(self) -> None:
        """Returns once the results are in the caller's tensors, for every stream to see."""
        with torch.inference_mode():
            for tensor, host in self._returns:
                if tensor.is_cuda:
                    with torch.cuda.stream(self._streams[tensor.device]):
                        tensor.copy_(host)
                else:
                    tensor.copy_(host)
        self._returns.clear()

    def _follow_caller(self, device: torch.device) -> None:
        """Kernels that the caller has queued may still use the memory that a result goes to."""
        if device.type == "cuda" and device not in self._streams:
            stream = self._streams[device] = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            stream.wait_stream(torch.cuda.current_stream(device))
