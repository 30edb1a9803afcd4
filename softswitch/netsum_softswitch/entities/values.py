"""What all entities share: byte strings, ids and kinds of update."""

from collections.abc import Mapping
from typing import Any, TypeVar

from netsum_p4runtime import p4runtime
from netsum_softswitch.errors import ProgramError, RequestError

Message = Any
T = TypeVar("T")

INSERT, MODIFY, DELETE = p4runtime.Update.INSERT, p4runtime.Update.MODIFY, p4runtime.Update.DELETE


def invalid(reason: str) -> RequestError:
    return RequestError("INVALID_ARGUMENT", reason)


def decode(data: bytes, width: int, name: str) -> int:
    value = int.from_bytes(data, "big")
    if not data:
        raise RequestError("OUT_OF_RANGE", f"{name} is an empty byte string")
    if value >> width:
        raise RequestError("OUT_OF_RANGE", f"{name} is {value:#x}, which is over {width} bits")
    return value


def encode(value: int) -> bytes:
    """The canonical form: the shortest that is not empty."""
    return value.to_bytes((value.bit_length() + 7) // 8 or 1, "big")


def by_id(things: Mapping[int, T], wanted: int, kind: str) -> T:
    if wanted not in things:
        raise RequestError(
            "NOT_FOUND" if wanted else "INVALID_ARGUMENT", f"no {kind} has id {wanted}"
        )
    return things[wanted]


def selected(things: Mapping[int, T], wanted: int, kind: str) -> dict[int, T]:
    """For a read, where id 0 means all."""
    return {wanted: by_id(things, wanted, kind)} if wanted else dict(things)


def in_program(things: Mapping[str, T], name: str, kind: str) -> T:
    if name not in things:
        raise ProgramError(
            f"the P4Info is for another program: this one has no {kind} {name!r}. "
            f"Or else p4c removed the {kind} as unreachable: then delete it from the P4"
        )
    return things[name]
