"""The forms in which ProcessGroup's methods take their tensors and options."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

_OPS = {
    getattr(dist.ReduceOp, name.upper()): name
    for name in ("sum", "avg", "max", "min", "product", "band", "bor", "bxor")
}


def op_name(opts: Any) -> str | None:
    """netsum's name for the reduction, if it has one. opts may be a bare op."""
    if opts is None:
        return "sum"
    op = getattr(opts, "reduceOp", opts)
    return _OPS.get(getattr(op, "op", op))


def rooted(kind: type, opts: Any, root: int, op: Any = None) -> Any:
    """Options of this kind, for a method that also takes a root and an op in their place."""
    if opts is not None and not isinstance(opts, int):
        return opts
    options = kind()
    options.rootRank = root if opts is None else opts
    if op is not None:
        options.reduceOp = op
    return options


def listed(tensors: Any) -> Any:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def only(items: Any) -> Any:
    if len(items := listed(items)) != 1:
        raise ValueError(f"a process gives one tensor to this call, not {len(items)}")
    return items[0]


def check_parts(whole: Tensor, part: Tensor, ranks: int, its_name: str, part_name: str) -> None:
    if whole.numel() != part.numel() * ranks:
        raise ValueError(
            f"{its_name} has {whole.numel()} elements, not {ranks} times the {part.numel()} of "
            f"{part_name}"
        )


def check_exchange(outputs: Sequence[Tensor], inputs: Sequence[Tensor], ranks: int) -> None:
    if not len(outputs) == len(inputs) == ranks:
        raise ValueError(
            f"all_to_all takes an output and an input for each of {ranks} ranks, not "
            f"{len(outputs)} and {len(inputs)}"
        )
    if len({part.dtype for part in (*outputs, *inputs)}) > 1:
        raise TypeError("all_to_all takes tensors of one type")


def row_ends(tensor: Tensor, splits: Sequence[int], ranks: int, name: str) -> list[int]:
    """The element at which each rank's rows end, but for the last rank's. No splits are even."""
    rows = len(tensor)
    if not splits and rows % ranks:
        raise ValueError(f"{name} has {rows} rows, which do not divide among {ranks} ranks")
    splits = splits or [rows // ranks] * ranks
    if len(splits) != ranks or min(splits) < 0 or sum(splits) != rows:
        raise ValueError(f"{splits} does not split the {rows} rows of {name} among {ranks} ranks")
    width = tensor.shape[1:].numel()
    return [width * end for end in itertools.accumulate(splits[:-1])]
