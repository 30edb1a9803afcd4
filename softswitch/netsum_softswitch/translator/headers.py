"""Where a packet's fields live. Each is a C local, f<n>; long runs of words are arrays, a<n>."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator.document import Json, named, width_of

MIN_ARRAY = 8


def unsigned_type(width: int) -> str:
    """The C type that holds and computes on this many bits. None is promoted to int."""
    return "u32" if width <= 32 else "u64" if width <= 64 else "u128"


@dataclass(eq=False)
class Array:
    """A run of equal fields, kept as one C array."""

    code: str
    length: int
    bit: int


@dataclass(eq=False)
class Field:
    """A field, which holds its bits unsigned, and zero above its width."""

    code: str
    width: int
    signed: bool = False
    bit: int = 0
    array: Array | None = None
    index: int = 0
    mentions: int = 0
    """In the whole program, for p4c's temporaries. 0 for a field that may be reached unnamed."""


@dataclass(eq=False)
class Header:
    """A header or a metadata struct, and its fields."""

    valid: Field
    metadata: bool
    fields: dict[str, Field] = field(default_factory=dict)
    parts: list[Field | Array] = field(default_factory=list)
    """The same bits as fields, with each array once."""
    size: int = 0
    rivals: list["Header"] = field(default_factory=list)
    """The other members of its union."""


@dataclass(eq=False)
class Stack:
    """A header stack, and the index of its next element."""

    elements: list[Header]
    next: Field


class Headers:
    """All of a program's headers and fields."""

    def __init__(self, document: Json, mentions: Counter[tuple[str, ...]]) -> None:
        self.scalars: list[Field] = []
        self.arrays: dict[Array, Header] = {}
        types = {kind["name"]: kind for kind in document["header_types"]}
        self.by_name = {
            spec["name"]: self._header(spec, named(types, spec["header_type"], "header type"))
            for spec in document["headers"]
        }
        if "standard_metadata" not in self.by_name:
            raise UnsupportedError("architectures other than v1model")
        if "scalars" in self.by_name and self.by_name["scalars"].metadata:
            for name, temporary in self.by_name["scalars"].fields.items():
                temporary.mentions = mentions["scalars", name]
        by_id = {spec["id"]: self.by_name[spec["name"]] for spec in document["headers"]}

        def members(spec: Json) -> list[Header]:
            return [named(by_id, member, "header") for member in spec["header_ids"]]

        self.stacks = {
            spec["name"]: Stack(members(spec), self.scalar(32))
            for spec in document.get("header_stacks", ())
        }
        self.unions = {spec["name"]: members(spec) for spec in document.get("header_unions", ())}
        for union in self.unions.values():
            for member in union:
                member.rivals = [other for other in union if other is not member]
        # BMv2 keeps the length apart from standard_metadata, and follows setValid and setInvalid.
        self.length = self.scalar(32)

    def scalar(self, width: int, signed: bool = False, bit: int = 0) -> Field:
        self.scalars.append(Field(f"f{len(self.scalars)}", width, signed, bit))
        return self.scalars[-1]

    def _header(self, spec: Json, kind: Json) -> Header:
        header = Header(self.scalar(1), bool(spec["metadata"]))
        shapes, bit = [], 0
        for name, width, *flags in kind["fields"]:
            if any(flags[1:]):
                raise UnsupportedError(f"saturating fields ({spec['name']}.{name})")
            shapes.append((name, width_of(width, f"{spec['name']}.{name}"), any(flags), bit))
            bit += width
        if bit % 8 and not header.metadata:
            raise ProgramError(f"header {spec['name']} is not a whole number of bytes")
        if len({shape[0] for shape in shapes}) < len(shapes):
            raise ProgramError(f"two fields of {spec['name']} have one name")
        header.size = bit // 8
        for words, group in groupby(shapes, lambda shape: shape[1] == 32 and shape[3] % 8 == 0):
            run = list(group)
            if words and len(run) >= MIN_ARRAY and not header.metadata:
                array = Array(f"a{len(self.arrays)}", len(run), run[0][3])
                self.arrays[array] = header
                header.parts.append(array)
                for at, (name, _, signed, bit) in enumerate(run):
                    header.fields[name] = Field(f"{array.code}[{at}]", 32, signed, bit, array, at)
            else:
                for name, width, signed, bit in run:
                    header.fields[name] = self.scalar(width, signed, bit)
                    header.parts.append(header.fields[name])
        return header

    def header(self, name: Json) -> Header:
        """A header that is used whole."""
        if name == "scalars":
            raise UnsupportedError("p4c's temporaries used as a header")
        return named(self.by_name, name, "header")

    def field(self, path: Json) -> Field:
        header = named(self.by_name, path[0], "header")
        return header.valid if path[1] == "$valid$" else named(header.fields, path[1], "field")

    def standard(self, name: str) -> Field:
        return self.field(("standard_metadata", name))
