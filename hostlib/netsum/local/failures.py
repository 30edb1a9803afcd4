"""The errors for what the C library reports."""

import re
import struct
from collections.abc import Sequence
from dataclasses import replace

from netsum import errors
from netsum.errors import DeadlineError, Error, MismatchError, PeerLostError
from netsum.local.library import KINDS, OPS, TYPES, Array, Status
from netsum.settings import Identity
from netsum_protocol.units import name_ranks, ranks_of

NOTICE_SECONDS = 10.0
"""A wait is logged after this long, and again whenever it has doubled."""
_DESCRIPTOR = struct.Struct("<QIBBB?")
_DISPUTE = struct.Struct("<4Q")


class Names:
    """What messages call a group's ranks. A host's ranks go by their numbers in the whole job."""

    def __init__(self, who: Identity, numbers: Sequence[int] | None) -> None:
        self.rank, self._numbers = who.rank, numbers or range(who.world_size)
        self.number = self._numbers[who.rank]
        self.me = str(replace(who, rank=self.number))

    def numbers(self, ranks: Sequence[int]) -> tuple[int, ...]:
        return tuple(self._numbers[rank] for rank in ranks)

    def text(self, ranks: Sequence[int]) -> str:
        return name_ranks(self.numbers(ranks))


class ListsDifferError(MismatchError):
    """The ranks' calls differ only in the types and lengths within their lists."""


def ranks_in(bitmap: bytes) -> tuple[int, ...]:
    return ranks_of(int.from_bytes(bitmap, "little"))


def _amount(size: int, dtype: int) -> str:
    if not 0 < dtype < len(TYPES):
        return f"{size} bytes of dtype {dtype:#x}"
    name = list(TYPES)[dtype]
    return f"{size * 8 // int(re.sub('[a-z]', '', name) or 8)} elements of {name}"


def _describe(length: int, dtype: int, kind: int, op: int, root: int, quarter: int) -> str:
    name, details = list(KINDS)[kind], [_amount(length, dtype)] if dtype else []
    if name == "all_reduce_list":
        name, details = "all_reduce", [f"a list of {dtype} tensors"]
    if op:
        details.append(f"op={list(OPS)[op]}")
    if quarter:
        details.append("precision=quarter")
    if name in ("broadcast", "reduce", "gather", "scatter"):
        details.append(f"root={root}")
    return f"{name}({', '.join(details)})"


def mismatch(names: Names, descriptors: bytes) -> MismatchError:
    """Says how the ranks' calls differ."""
    callers: dict[tuple[int, ...], list[int]] = {}
    for rank, call in enumerate(_DESCRIPTOR.iter_unpack(descriptors)):
        callers.setdefault(call, []).append(rank)
    calls = (f"{names.text(ranks)} called {_describe(*call)}" for call, ranks in callers.items())
    rests = {call[1:] for call in callers}
    lists = len(rests) == 1 and rests.pop()[1] == KINDS["all_reduce_list"]
    kind = ListsDifferError if lists else MismatchError
    return kind(f"{names.me}: the ranks' calls differ: {'; '.join(calls)}")


def difference(names: Names, members: Array, first: int) -> str:
    """Names any tensor that differs. members has each rank's types and sizes from first on."""
    for index in (members != members[0]).any(axis=(0, 2)).nonzero()[0][:1]:
        holders: dict[str, list[int]] = {}
        for rank, (dtype, size) in enumerate(members[:, index].tolist()):
            holders.setdefault(_amount(size, dtype), []).append(rank)
        kinds = "; ".join(f"{amount} on {names.text(ranks)}" for amount, ranks in holders.items())
        return f"{names.me}: the ranks' lists differ: tensor {first + index} is {kinds}"
    return ""


def uneven(names: Names, dispute: bytes) -> MismatchError:
    """Names two ranks that disagree on a part of an all_to_all."""
    sender, receiver, sent, expected = _DISPUTE.unpack(dispute)
    return MismatchError(
        f"{names.me}: the ranks' calls differ: in all_to_all, {names.text([sender])} sends "
        f"{sent} bytes to {names.text([receiver])}, which expects {expected}"
    )


def note(error: Error) -> bytes:
    """An error's class, ranks and cause, for the other ranks to raise."""
    kind = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
    ranks = sum(1 << rank for rank in set(getattr(error, "ranks", ())))
    cause = re.sub(r"^job .*?, rank \d+: ", "", str(error), count=1)
    return f"{kind.__name__} {ranks:x} {cause}".replace("\0", "").encode(errors="replace")


def _relayed(names: Names, noted: bytes) -> Error:
    kind, bitmap, cause = noted.decode(errors="ignore").split(" ", 2)
    ranks = [ranks_of(int(bitmap, 16))] if bitmap != "0" else []
    error: Error = getattr(errors, kind)(f"{names.me}: {cause}", *ranks)
    return error


def ending(
    names: Names, timeout: float, status: int, witness: int, blamed: bytes, noted: bytes
) -> Error:
    """The error for what has ended a group."""
    if status == Status.RELAYED:
        return _relayed(names, noted)
    ranks, mine = ranks_in(blamed), witness == names.rank
    who, them, numbers = names.me, names.text(ranks), names.numbers(ranks)
    if status == Status.LATE:
        late = f"the call timed out after {timeout:g} s"
        late = late if mine else f"{names.text([witness])}'s call timed out"
        cause = f"waiting for {them}" if ranks else "with no rank behind: the timeout is too short"
        return DeadlineError(f"{who}: {late}, {cause}", numbers)
    if noted and status in (Status.INTERRUPTED, Status.GONE):
        return PeerLostError(f"{who}: {noted.decode(errors='ignore')}", numbers)
    if status == Status.INTERRUPTED:
        return PeerLostError(f"{who}: {them} failed or was interrupted", numbers)
    if status == Status.GONE:
        return PeerLostError(f"{who}: {them} left before this call", numbers)
    ended = "its process has ended" if len(ranks) == 1 else "their processes have ended"
    found = "" if mine else f", as {names.text([witness])} found"
    return PeerLostError(f"{who}: {them} stopped answering: {ended}{found}", numbers)
