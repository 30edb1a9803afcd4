"""netsum's reductions made of Gloo's, which lack some of the types and rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp

from netsum.codec.dtypes import Array

Exchange = Callable[[Tensor, Any], None]
"""Reduces a tensor in place among the ranks, with one of PyTorch's ops."""

_OPS = {"sum": ReduceOp.SUM, "avg": ReduceOp.SUM, "max": ReduceOp.MAX, "min": ReduceOp.MIN}
_WIDER = {"int16": np.int32, "uint16": np.int32, "uint32": np.int64}


def reduced(row: Array, op: str, ranks: int, exchange: Exchange) -> Array:
    """Returns the result for a contiguous row, which it may overwrite."""
    if not row.size:
        return row
    if row.dtype.kind == "b":
        exchange(torch.from_numpy(row.view(np.uint8)), _OPS["min" if op == "min" else "max"])
        return row
    if row.dtype.kind == "c":
        return reduced(row.view(row.real.dtype), op, ranks, exchange).view(row.dtype)
    if row.dtype.kind in "iu":
        return _integers(row, op, ranks, exchange)
    return _extremes(row, op, exchange) if op in ("max", "min") else _sums(row, op, ranks, exchange)


def _integers(row: Array, op: str, ranks: int, exchange: Exchange) -> Array:
    if row.dtype == np.uint64:
        # With its top bit flipped, a signed number has the unsigned one's order.
        flip = np.uint64(1 << 63 if op in ("max", "min") else 0)
        row ^= flip
        exchange(torch.from_numpy(row.view(np.int64)), _OPS[op])
        row ^= flip
        return row // np.uint64(ranks) if op == "avg" else row
    wide = row.astype(
        np.int64 if op == "avg" else _WIDER.get(row.dtype.name, row.dtype), copy=False
    )
    exchange(tensor := torch.from_numpy(wide), _OPS[op])
    if op == "avg":
        tensor.div_(ranks, rounding_mode="trunc")
    return wide.astype(row.dtype, copy=False)


def _sums(row: Array, op: str, ranks: int, exchange: Exchange) -> Array:
    tensor = torch.from_numpy(row.view(f"i{row.itemsize}")).view(getattr(torch, row.dtype.name))
    # A mean that float16 can hold must not overflow on the way.
    wide = tensor.float() if op == "avg" and row.dtype == np.float16 else tensor
    exchange(wide, ReduceOp.SUM)
    if op == "avg":
        tensor.copy_(wide.div_(ranks))
    return row


def _extremes(row: Array, op: str, exchange: Exchange) -> Array:
    """Floats travel as integers of the same order, in which NaN wins."""
    floats = row.astype(np.float32) if row.itemsize < 4 else row
    floats[np.isnan(floats)] = np.copysign(np.nan, 1 if op == "max" else -1)
    keys = floats.view(f"i{floats.itemsize}")
    magnitude = np.iinfo(keys.dtype).max
    keys[keys < 0] ^= magnitude
    exchange(torch.from_numpy(keys), _OPS[op])
    keys[keys < 0] ^= magnitude
    return floats.astype(row.dtype, copy=False)
