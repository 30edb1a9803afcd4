"""One call's tensors as host memory: in place where they can be, and otherwise as copies."""

import ctypes
import functools
import itertools
import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from netsum.codec.dtypes import Array, DType


class _Memory(ctypes.c_char * (sys.maxsize // 2)):  # type: ignore[misc]
    """The memory from a tensor's address on, for NumPy. An array made of it holds the tensor.

    Tensor.numpy would forbid resizing the storage for good.
    """

    tensor: Tensor


@functools.cache
def _numpy_dtype(dtype: torch.dtype) -> DType:
    """A type that NumPy lacks is ml_dtypes' of that name, or else opaque bytes."""
    name = str(dtype).removeprefix("torch.")
    if name != "complex32" and hasattr(np, name if name != "bool" else "bool_"):
        return np.dtype(name)
    import ml_dtypes  # It is slow to load, and most jobs do without it.

    return np.dtype(getattr(ml_dtypes, name, f"V{dtype.itemsize}"))


def as_array(tensor: Tensor) -> Array:
    """Returns a NumPy view of a host tensor."""
    dtype = _numpy_dtype(tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    memory = _Memory.from_address(tensor.data_ptr())
    memory.tensor = tensor
    if tensor.is_contiguous():
        return np.ndarray(tensor.shape, dtype, memory)
    strides = [dtype.itemsize * stride for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory, 0, strides)


def is_dense(tensor: Tensor) -> bool:
    """Whether the tensor is a plain strided one, and neither sparse nor quantized."""
    return tensor.layout == torch.strided and not tensor.is_quantized


def _alias(tensor: Tensor) -> Tensor:
    """The same memory with no history or version in common, so autograd sees no change."""
    if not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"netsum takes CPU and CUDA tensors, not one on {tensor.device}")
    if not is_dense(tensor):
        kind = tensor.dtype if tensor.is_quantized else tensor.layout
        raise TypeError(f"this collective takes dense tensors, not {kind}")
    if type(tensor) is not Tensor:
        if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
            tensor = tensor.trigger_wait()
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"this collective takes plain tensors, not a {type(tensor).__name__}")
    if count := tensor.numel():
        if not tensor.is_contiguous():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            count = 1 + sum((size - 1) * stride for size, stride in steps)
        last = tensor.storage_offset() + count - 1
        if last * tensor.element_size() >= tensor.untyped_storage().nbytes():
            raise ValueError("the tensor's storage was freed or shrunk, and lacks its elements")
    return tensor.data


def _overlap(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    """Only addresses are compared, so the tensors may be on any device."""
    if not (these and those):
        return False
    pairs = itertools.product(map(as_array, these), map(as_array, those))
    return any(np.shares_memory(a, b) for a, b in pairs)


class Staging:
    """The host memory of one call, and the copies between it and the caller's tensors.

    Inputs are copied by load, when the call's turn has come, and results by deliver. A CUDA tensor
    goes to pinned memory and back, on a stream that follows the caller's.
    """

    def __init__(self) -> None:
        self._reads: list[Tensor] = []
        self._writes: list[Tensor] = []
        self._loads: list[tuple[Tensor, Tensor]] = []
        self._deliveries: list[tuple[Tensor, Tensor]] = []
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    @property
    def must_load(self) -> bool:
        return bool(self._loads)

    @property
    def must_deliver(self) -> bool:
        return bool(self._deliveries)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._reads + self._writes)

    def tensor(
        self,
        tensor: Tensor,
        *,
        read: bool = True,
        write: bool = False,
        contiguous: bool = False,
        copy: bool = False,
    ) -> Tensor:
        """Returns the host tensor that the call uses in this one's place.

        read and write are what the call does to it. copy keeps the call off its memory.
        """
        tensor = self._use(tensor, write)
        copy |= tensor.is_cuda or tensor.is_conj() or tensor.is_neg()
        if not copy and (tensor.is_contiguous() or not contiguous):
            return tensor
        host = torch.empty(
            tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
        )
        if read:
            self._loads.append((host, tensor))
        if write:
            self._deliveries.append((tensor, host))
        return host

    def array(
        self, tensor: Tensor, *, read: bool = True, write: bool = False, flat: bool = False
    ) -> Array:
        """Returns the array that the call uses in this tensor's place. flat asks for one row."""
        array = as_array(self.tensor(tensor, read=read, write=write, contiguous=flat))
        return array.reshape(-1) if flat else array

    def raw(self, tensor: Tensor, *, read: bool = True, write: bool = False) -> Tensor:
        """Returns the row of bytes that the call uses in this tensor's place."""
        row = self.array(tensor, read=read, write=write, flat=True)
        return torch.from_numpy(row.view(np.uint8))

    def packed(self, tensors: Sequence[Tensor], *, write: bool = False) -> Tensor:
        """One row in place of tensors of one type, which the call either reads or writes."""
        sizes, first = [each.numel() for each in tensors], tensors[0]
        row = torch.empty(sum(sizes), dtype=first.dtype, device="cpu", pin_memory=first.is_cuda)
        for part, tensor in zip(row.split_with_sizes(sizes), tensors, strict=True):
            tensor, host = self._use(tensor, write), part.view(tensor.shape)
            if write:
                self._deliveries.append((tensor, host))
            else:
                self._loads.append((host, tensor))
        return row

    def joined(self, inputs: Sequence[Tensor], output: Tensor, start: int) -> Tensor:
        """A row with copies of the inputs, whose elements from start on end up in output."""
        row = self.packed(inputs)
        result = row[start : start + output.numel()].view(output.shape)
        self._deliveries.append((self._use(output, write=True), result))
        return row

    def conflicts_with(self, other: "Staging") -> bool:
        """Whether either call writes memory that the other uses."""
        return _overlap(self._writes, other._reads + other._writes) or _overlap(
            self._reads, other._writes
        )

    def load(self) -> None:
        self._copy(self._loads)

    def deliver(self) -> None:
        """Returns once the results are in the caller's tensors, for every stream to see."""
        self._copy(self._deliveries)

    def _use(self, tensor: Tensor, write: bool) -> Tensor:
        tensor = _alias(tensor)
        (self._writes if write else self._reads).append(tensor)
        # Kernels that the caller has queued may still use the memory.
        if tensor.is_cuda and (device := tensor.device) not in self._streams:
            stream = self._streams[device] = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            stream.wait_stream(torch.cuda.current_stream(device))
        return tensor

    def _copy(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        for into, source in pairs:
            with torch.inference_mode():
                if into.is_cuda or source.is_cuda:
                    with torch.cuda.stream(
                        self._streams[(into if into.is_cuda else source).device]
                    ):
                        into.copy_(source)
                else:
                    into.copy_(source)
        pairs.clear()
