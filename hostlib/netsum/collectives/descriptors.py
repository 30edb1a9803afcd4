"""A call's descriptor: the 16 bytes by which ranks check that they make the same call."""

import struct
from collections.abc import Sequence
from enum import IntEnum

from netsum import settings
from netsum.codec import dtypes
from netsum.errors import MismatchError
from netsum_protocol.units import name_ranks

OPS = ("", "sum", "avg", "max", "min")
PRECISIONS = ("", *settings.PRECISIONS)


class Collective(IntEnum):
    """The number of each collective in a descriptor, which has four bits for it."""

    BARRIER = 1
    BROADCAST = 2
    ALL_GATHER = 3
    ALL_REDUCE = 4
    REDUCE = 5
    REDUCE_SCATTER = 6
    ALL_REDUCE_LIST = 7


_DESCRIPTOR = struct.Struct("<IHHQ")
_OP, _PRECISION, _BOUND = 4, 8, 12
"""Where each begins in the first field, which starts with the collective."""
_COMPLETE = 0x80
"""In the first byte: this rank wants nothing left out. Ranks need not agree on it."""
_LENGTH_BYTES = 8
SEEDS = (1 << 32 - _BOUND) - 1
"""How many seeds a descriptor tells apart."""


def descriptor(
    collective: Collective,
    *,
    dtype: int = 0,
    length: int = 0,
    op: str = "",
    precision: str = "",
    root: int = 0,
    loss_bound: float = 0.0,
    complete: bool = False,
) -> bytes:
    """Returns a call's descriptor: the bytes on which every rank must agree."""
    what = collective | OPS.index(op) << _OP | PRECISIONS.index(precision) << _PRECISION
    if loss_bound:
        what |= round(loss_bound * settings.BOUND_STEPS) << _BOUND | (_COMPLETE if complete else 0)
    return _DESCRIPTOR.pack(what, dtype, root, length)


def at_quarter_precision(packed: bytes, seed: int | None) -> bytes:
    """Returns a sum's descriptor at that precision. Its seed replaces the loss bound."""
    what, *rest = _DESCRIPTOR.unpack(packed)
    what = what & (_COMPLETE - 1) | PRECISIONS.index("quarter") << _PRECISION
    return _DESCRIPTOR.pack(what if seed is None else what | seed + 1 << _BOUND, *rest)


def list_descriptor(
    *, count: int, digest: int, op: str, precision: str, loss_bound: float, complete: bool
) -> bytes:
    """Returns the descriptor of an all_reduce of a list.

    The count takes the place of the dtype and the root, and the digest that of the length.
    """
    high, low = divmod(count, 1 << 16)
    kind = Collective.ALL_REDUCE_LIST
    return descriptor(
        kind,
        dtype=low,
        length=digest,
        op=op,
        precision=precision,
        root=high,
        loss_bound=loss_bound,
        complete=complete,
    )


def _describe(packed: bytes) -> str:
    what, dtype, root, length = _DESCRIPTOR.unpack(packed)
    kind, op, precision, bound = what & 15, what >> _OP & 7, what >> _PRECISION & 15, what >> _BOUND
    details = [f"{length} elements of {dtypes.name(dtype)}"] if dtype else []
    if kind == Collective.ALL_REDUCE_LIST:
        kind, details = Collective.ALL_REDUCE, [f"a list of {root << 16 | dtype} tensors"]
    if op:
        details.append(f"op={OPS[op]}")
    if precision > 1:
        details.append(f"precision={PRECISIONS[precision]}")
    if bound and PRECISIONS[precision] == "quarter":
        details.append(f"seed={bound - 1}")
    elif bound:
        details.append(f"loss_bound={bound / settings.BOUND_STEPS:g}")
    if kind in (Collective.BROADCAST, Collective.REDUCE):
        details.append(f"root={root}")
    return f"{Collective(kind).name.lower()}({', '.join(details)})"


def _shared(packed: bytes) -> bytes:
    """What the ranks must agree on."""
    return bytes([packed[0] & ~_COMPLETE]) + packed[1:]


def check_agreement(descriptors: Sequence[bytes]) -> None:
    """Raises MismatchError, saying how, if the ranks' calls differ."""
    callers: dict[bytes, list[int]] = {}
    for rank, packed in enumerate(descriptors):
        callers.setdefault(_shared(packed), []).append(rank)
    if len(callers) == 1:
        return
    calls = (f"{name_ranks(ranks)} called {_describe(call)}" for call, ranks in callers.items())
    raise MismatchError(f"the ranks' calls differ: {'; '.join(calls)}")


def only_lengths_differ(descriptors: Sequence[bytes]) -> bool:
    """Whether mismatched calls differ in length alone, or for lists in their digest."""
    return len({_shared(packed)[:-_LENGTH_BYTES] for packed in descriptors}) == 1
