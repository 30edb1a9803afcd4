"""Writes expression trees as C that agrees with BMv2's unbounded integers.

Most operators commute with reduction modulo 2^n, so they run in the narrowest unsigned type that
holds the bits their consumer keeps. The others (comparisons, right shifts, division, saturation)
need exact operands: their bounds are computed, and pick a type that holds them.
"""

from netsum_softswitch.errors import UnsupportedError
from netsum_softswitch.translator.document import MAX_WIDTH, ones
from netsum_softswitch.translator.expressions import COMPARISONS, Node
from netsum_softswitch.translator.headers import Field, unsigned_type

Bounds = tuple[int, int]

_LOGIC = {"and": "&&", "or": "||"}


def _limits(width: int, signed: bool) -> Bounds:
    return (-(1 << width - 1), ones(width - 1)) if signed and width else (0, ones(width))


def bounds(node: Node) -> Bounds:
    """The least and the greatest value that the tree may have."""
    op = node[0]
    if op == "const":
        return node[1], node[1]
    if op == "field":
        return _limits(node[1].width, node[1].signed)
    if op in ("bits", "usat_cast", "sat_cast", "two_comp_mod"):
        return _limits(node[2], op in ("sat_cast", "two_comp_mod"))
    if op in COMPARISONS or op in _LOGIC:
        return 0, 1
    (a, b), (c, d) = bounds(node[-2]), bounds(node[-1])
    if op == "?":
        return min(a, c), max(b, d)
    if op == "+":
        return a + c, b + d
    if op == "-":
        return a - d, b - c
    if op == "<<":
        # Any longer shift is as far out of every type's reach.
        c, d = 1, 1 << min(max(d, 0), 2 * MAX_WIDTH)
    if op in ("*", "<<"):
        corners = (a * c, a * d, b * c, b * d)
        return min(corners), max(corners)
    if op == ">>":
        return min(a, 0), max(b, 0) >> min(max(c, 0), 2 * MAX_WIDTH)
    if op in ("/", "%"):
        return (0, b) if min(a, c) >= 0 else (-max(-a, b), max(-a, b))
    if op == "&" and max(a, c) >= 0:
        return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
    width = max(value.bit_length() for value in (a, b, c, d))
    return (0 if min(a, c) >= 0 else -(1 << width)), ones(width)


def literal(value: int, width: int) -> str:
    """The value, modulo the size of the type for this width."""
    if width <= 32:
        return f"{value & ones(32):#x}u"
    if width <= 64:
        return f"(u64){value & ones(64):#x}u"
    return f"((u128){literal(value >> 64, 64)} << 64 | {literal(value, 64)})"


def _exactly(*nodes: Node, spare_bits: int = 0) -> tuple[int, list[str]]:
    """The trees' true values in one C type, and that type's size in bits."""
    least, most = min(bounds(n)[0] for n in nodes), max(bounds(n)[1] for n in nodes)
    signed = least < 0
    width = max(most, -least - 1).bit_length() + signed + signed * spare_bits
    if width > MAX_WIDTH:
        raise UnsupportedError(f"intermediate values wider than {MAX_WIDTH} bits")
    size = int(unsigned_type(width)[1:])
    return size, [f"(i{size}){_modular(n, size)}" if signed else _modular(n, size) for n in nodes]


def _modular(node: Node, size: int) -> str:
    """C of type u<size> for the tree's value modulo 2^size."""
    op, cast = node[0], f"(u{size})"
    if op == "const":
        return literal(node[1], size)
    if op == "field":
        field = node[1]
        code = f"{cast}{field.code}"
        return _extend_sign(code, field.width, size) if field.signed else code
    if op == "bits":
        return f"{cast}{node[1]}"
    if op in ("+", "-", "*", "&", "|", "^"):
        return f"({_modular(node[1], size)} {op} {_modular(node[2], size)})"
    if op == "?":
        return f"({truth(node[1])} ? {_modular(node[2], size)} : {_modular(node[3], size)})"
    if op in COMPARISONS or op in _LOGIC:
        return f"{cast}{truth(node)}"
    if op == "two_comp_mod":
        return _extend_sign(low_bits(node[1], min(node[2], size), cast), node[2], size)
    if op == "<<":
        return f"ss_left{size}({_modular(node[1], size)}, {_amount(node[2])})"
    if op == ">>":
        exact_size, (value,) = _exactly(node[1])
        kind = "signed_right" if bounds(node[1])[0] < 0 else "right"
        return f"{cast}ss_{kind}{exact_size}({value}, {_amount(node[2])})"
    if op in ("/", "%"):
        # BMv2 aborts on a zero divisor. A packet must not stop this switch, so it gives 0.
        _, (left, right) = _exactly(node[1], node[2], spare_bits=1)
        return f"{cast}({right} ? {left} {op} {right} : 0)"
    least, most = bounds(node)
    if op == "usat_cast" and node[1][0] == "-" and bounds(node[1])[1] <= most:
        # P4's |-|. The exact difference would need a wider type, which no vector unit has.
        _, (left, right) = _exactly(*node[1][1:])
        return f"({left} > {right} ? {_modular(node[1], size)} : 0)"
    _, (value, low, high) = _exactly(node[1], ("const", least), ("const", most))
    return f"{cast}({value} < {low} ? {low} : {value} > {high} ? {high} : {value})"


def _extend_sign(code: str, width: int, size: int) -> str:
    if not 0 < width < size:
        return code
    sign = literal(1 << width - 1, size)
    return f"(({code} ^ {sign}) - {sign})"


def _amount(node: Node) -> str:
    return _exactly(node)[1][0]


def low_bits(node: Node, width: int, cast: str = "") -> str:
    """C for the tree's value modulo 2^width."""
    size = int(unsigned_type(width)[1:])
    least, most = bounds(node)
    code = _modular(node, size)
    if width < size and (least < 0 or most > ones(width)):
        code = f"({code} & {literal(ones(width), size)})"
    return cast + code


def truth(node: Node) -> str:
    """C that is 1 if the tree's value is not zero, and otherwise 0."""
    op = node[0]
    if op in _LOGIC:
        return f"({truth(node[1])} {_LOGIC[op]} {truth(node[2])})"
    if op not in COMPARISONS:
        return f"({_exactly(node)[1][0]} != 0)"
    _, (left, right) = _exactly(node[1], node[2])
    return f"({left} {op} {right})"


def assign(field: Field, node: Node) -> str:
    return f"{field.code} = {low_bits(node, field.width)};"
