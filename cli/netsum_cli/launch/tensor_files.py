"""Reads and writes .npy, .npz and .safetensors files. Nothing is ever unpickled."""

import contextlib
import json
import stat
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from netsum_cli.errors import UsageError
from netsum_cli.machine import memory_bytes

SUFFIXES = (".npy", ".npz", ".safetensors")
UNNAMED = "arr_0"
"""The name of a .npy file's one tensor: what numpy.savez would call it."""

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_ADDABLE = "only bool, integers and 16- to 64-bit floats add"
_PICKLED = "holds pickled Python objects, which are never loaded"
_NOT_TENSORS = {
    tuple(b"\x80%c" % protocol for protocol in range(2, 6)): _PICKLED,
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "is compressed: unpack it first",
    (b"version h",): "a Git LFS pointer, not the data: run `git lfs pull`",
}
"""By their first bytes."""

Tensor = NDArray[Any]


class Layout(NamedTuple):
    """What must match between ranks. Byte order and memory order need not."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype.name} of shape {self.shape}"


@contextlib.contextmanager
def _blaming(subject: object) -> Iterator[None]:
    """The readers raise many unrelated types for a damaged file, so all are caught."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{subject}: {error}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            reason = error.strerror
        elif "allow_pickle" in str(error) or "Python objects" in str(error):
            reason = _PICKLED
        elif isinstance(error, MemoryError):
            reason = f"too large for this machine's memory ({error})"
        elif "float8" in str(error):
            reason = f"holds 8-bit floats; {_ADDABLE}"
        else:
            reason = f"truncated, damaged or unsupported ({error})"
        raise UsageError(f"{subject}: {reason}") from None


@dataclass(frozen=True)
class TensorFile:
    """An open file, whose tensors are read one at a time."""

    path: Path
    names: Sequence[str]
    _read: Callable[[str], Tensor]
    metadata: dict[str, str] | None = None

    def _tensor(self, name: str) -> tuple[Tensor, Layout]:
        with _blaming(self.path if name == UNNAMED else f"{self.path}: tensor {name!r}"):
            tensor = self._read(name)
            dtype = tensor.dtype if tensor.dtype.isnative else tensor.dtype.newbyteorder("=")
            if dtype == np.dtype("V2"):
                raise UsageError("NumPy saved it with no type. Save bfloat16 as .safetensors")
            if dtype.kind not in "biu" and dtype.name not in _FLOATS:
                raise UsageError(f"holds {dtype}; {_ADDABLE}")
        return tensor, Layout(dtype, tensor.shape)

    def layouts(self) -> dict[str, Layout]:
        """Each tensor's layout. Raises UsageError unless all can be read and summed."""
        return {name: self._tensor(name)[1] for name in self.names}

    def load(self, name: str) -> Tensor:
        """A writable copy in C order and this machine's byte order."""
        tensor, layout = self._tensor(name)
        return np.array(tensor, dtype=layout.dtype, order="C")


@contextlib.contextmanager
def open_tensors(path: Path) -> Iterator[TensorFile]:
    """Opens a file by what it holds, whatever its name. Raises UsageError, naming it."""
    with contextlib.ExitStack() as stack:
        with _blaming(path):
            opened = _open(path, stack)
        yield opened


def _open(path: Path, stack: contextlib.ExitStack) -> TensorFile:
    if not stat.S_ISREG(path.stat().st_mode):
        raise UsageError("not a regular file")
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"\x93NUMPY"):
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        with path.open("rb") as file:
            file.seek(mapped.offset + mapped.nbytes)
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                raise UsageError("holds several arrays, one after another. Save them as .npz")
        return TensorFile(path, [UNNAMED], lambda _: mapped)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _open_archive(path, stack.enter_context(zipfile.ZipFile(path)))
    if start[8:] == b"{":
        safe = stack.enter_context(safetensors.safe_open(path, framework="numpy"))
        if any(safe.get_slice(name).get_dtype() == "BF16" for name in safe.keys()):  # noqa: SIM118
            # It gives NumPy the type, and is slow to load.
            import ml_dtypes  # noqa: F401
        return TensorFile(path, safe.keys(), safe.get_tensor, safe.metadata())
    for starts, problem in _NOT_TENSORS.items():
        if start.startswith(starts):
            raise UsageError(problem)
    raise UsageError("not a .npy, .npz or .safetensors file" if start else "the file is empty")


def _open_archive(path: Path, archive: zipfile.ZipFile) -> TensorFile:
    members = Counter(archive.namelist())
    if not all(member.endswith(".npy") for member in members):
        raise UsageError("a zip file, but not .npz. Save PyTorch checkpoints as .safetensors")
    if repeated := [member for member, count in members.items() if count > 1]:
        raise UsageError(f"has two tensors named {repeated[0].removesuffix('.npy')!r}")
    if (size := sum(member.file_size for member in archive.infolist())) > memory_bytes():
        raise UsageError(f"unpacks to {size / 1e9:,.1f} GB, more than this machine's memory")

    def read(name: str) -> Tensor:
        with archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    return TensorFile(path, [member.removesuffix(".npy") for member in members], read)


def common_layouts(paths: Sequence[Path]) -> dict[str, Layout]:
    """The tensors that every file holds. Raises UsageError for the first file that differs."""
    with open_tensors(paths[0]) as first:
        expected = first.layouts()
    if not expected:
        raise UsageError(f"{paths[0]}: holds no tensors")
    for path in paths[1:]:
        with open_tensors(path) as file:
            found = file.layouts()
        for name in {**expected, **found}:
            if name not in found:
                raise UsageError(f"{path}: lacks the tensor {name!r}, which {paths[0]} has")
            if name not in expected:
                raise UsageError(f"{path}: has a tensor {name!r}, which {paths[0]} lacks")
            if found[name] != expected[name]:
                subject = "holds" if name == UNNAMED else f"tensor {name!r} is"
                raise UsageError(
                    f"{path}: {subject} {found[name]}, but {paths[0]} has {expected[name]}"
                )
    return expected


def check_output(path: Path, layouts: Mapping[str, Layout]) -> None:
    """Raises UsageError unless the format that the path names can hold the tensors."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"{path}: the output's name must end in one of {', '.join(SUFFIXES)}")
    if suffix == ".npy" and len(layouts) > 1:
        raise UsageError(f"{path}: .npy holds one tensor, and the inputs have {len(layouts)}")
    if suffix != ".safetensors" and any(item.dtype.name == "bfloat16" for item in layouts.values()):
        raise UsageError(f"{path}: only .safetensors can hold bfloat16")
    if suffix == ".safetensors" and "__metadata__" in layouts:
        raise UsageError(f"{path}: .safetensors cannot hold a tensor named __metadata__")


def save(
    file: BinaryIO, suffix: str, tensors: dict[str, Tensor], metadata: dict[str, str] | None
) -> None:
    """Writes the format that the suffix names. Only .safetensors has a place for metadata."""
    if suffix.lower() == ".safetensors":
        _save_safetensors(file, tensors, metadata)
    elif suffix.lower() == ".npz":
        # numpy.savez takes names as keywords, and so mistakes a tensor called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, tensor in tensors.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, tensor, allow_pickle=False)
    else:
        # Given a real file, NumPy writes it in C, and loses the cause of a failure.
        sink: Any = SimpleNamespace(write=file.write)
        np.save(sink, next(iter(tensors.values())), allow_pickle=False)


def _save_safetensors(
    file: BinaryIO, tensors: dict[str, Tensor], metadata: dict[str, str] | None
) -> None:
    """The library writes only to a path of its own choosing, or to a copy of it all in memory."""
    header: dict[str, object] = {} if metadata is None else {"__metadata__": metadata}
    # With the widest first, every tensor is aligned.
    names, end = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)), 0
    for name in names:
        tensor = tensors[name]
        kind = "BF" if tensor.dtype.name == "bfloat16" else tensor.dtype.kind.upper()
        header[name] = {
            "dtype": "BOOL" if kind == "B" else f"{kind}{8 * tensor.itemsize}",
            "shape": tensor.shape,
            "data_offsets": (end, end := end + tensor.nbytes),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for tensor in (tensors[name] for name in names):
        words = tensor.reshape(-1).view(f"u{tensor.itemsize}")
        file.write(words.astype(f"<u{tensor.itemsize}", copy=False).data)
