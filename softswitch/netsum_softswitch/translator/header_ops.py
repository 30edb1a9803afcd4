"""C for operations on whole headers and stacks."""

from netsum_softswitch.errors import ProgramError
from netsum_softswitch.translator.expressions import read_bits, write_bits
from netsum_softswitch.translator.headers import Array, Field, Header, Stack


def _each(part: Field | Array, statement: str) -> str:
    """Repeats a statement over an array's words. '@' stands for the subscript."""
    if isinstance(part, Array):
        return f"for (size_t i = 0; i < {part.length}; i++) {{ {statement.replace('@', '[i]')} }}"
    return statement.replace("@", "")


def _pairs(a: Header, b: Header) -> list[tuple[Field | Array, Field | Array]]:
    if [f.width for f in a.fields.values()] != [f.width for f in b.fields.values()]:
        raise ProgramError("a header is assigned from one of another type")
    return list(zip(a.parts, b.parts, strict=True))


def zero(part: Field | Array) -> str:
    return _each(part, f"{part.code}@ = 0;")


def mark_valid(header: Header) -> str:
    return " ".join([f"{header.valid.code} = 1;", *(f"{r.valid.code} = 0;" for r in header.rivals)])


def add(header: Header, length: Field) -> str:
    body = " ".join([*map(zero, header.parts), mark_valid(header)])
    return f"if (!{header.valid.code}) {{ {body} {length.code} += {header.size}; }}"


def remove(header: Header, length: Field) -> str:
    return (
        f"if ({header.valid.code}) {{ {header.valid.code} = 0; {length.code} -= {header.size}; }}"
    )


def copy(target: Header, source: Header) -> str:
    fields = " ".join(_each(a, f"{a.code}@ = {b.code}@;") for a, b in _pairs(target, source))
    return (
        f"if ({source.valid.code}) {{ {mark_valid(target)} {fields} }} "
        f"else {target.valid.code} = 0;"
    )


def _swap(one: Header, other: Header) -> str:
    return " ".join(
        _each(a, f"{{ u128 kept = {a.code}@; {a.code}@ = {b.code}@; {b.code}@ = kept; }}")
        for a, b in [(one.valid, other.valid), *_pairs(one, other)]
    )


def shift(stack: Stack, count: int, push: bool) -> str:
    """push_front or pop_front. Like BMv2 it swaps, which shows in the invalid elements' fields."""
    size, position = len(stack.elements), stack.next.code
    count = min(count, size)
    order = stack.elements[::-1] if push else stack.elements
    lines = [_swap(a, b) for a, b in zip(order, order[count:], strict=False)]
    lines += [f"{header.valid.code} = 0;" for header in order[size - count :]]
    if push:
        lines.append(f"{position} = {position} + {count} < {size} ? {position} + {count} : {size};")
    else:
        lines.append(f"{position} = {position} > {count} ? {position} - {count} : 0;")
    return "\n".join(lines)


def _wire_parts(header: Header) -> list[Field | Array]:
    """Metadata may end within a byte, which its size leaves out."""
    if header.metadata:
        raise ProgramError("metadata cannot be extracted or emitted")
    return header.parts


def extract(header: Header) -> str:
    """Reads the header at frame + at, which the caller has checked is long enough."""
    lines = [
        f"ss_swap_words({part.code}, frame + at + {part.bit // 8}, {part.length});"
        if isinstance(part, Array)
        else f"{part.code} = {read_bits('frame + at', part.bit, part.width)};"
        for part in _wire_parts(header)
    ]
    return "\n".join([*lines, mark_valid(header), f"at += {header.size};"])


def emit(header: Header) -> str:
    """Writes the header, if it is valid, at out + at."""
    lines = [
        f"ss_swap_words(out + at + {part.bit // 8}, {part.code}, {part.length});"
        if isinstance(part, Array)
        else write_bits("out + at", part.bit, part.width, part.code)
        for part in _wire_parts(header)
    ]
    return "\n".join([f"if ({header.valid.code}) {{", *lines, f"at += {header.size};", "}"])
