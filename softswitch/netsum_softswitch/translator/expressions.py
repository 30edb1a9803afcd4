"""Turns JSON operands into trees of tuples.

A tree is ("const", value), ("field", Field), ("bits", C code, width), or an operator and its
operands. Truth values are 0 and 1.
"""

from collections.abc import Sequence
from typing import Any

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator.document import Json, named, natural, number, width_of
from netsum_softswitch.translator.headers import Field, Headers

Node = tuple[Any, ...]

ZERO: Node = ("const", 0)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BINARY = ("+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "and", "or", *COMPARISONS)
_CASTS = ("two_comp_mod", "sat_cast", "usat_cast")


def unwrap(operand: Json) -> Json:
    while operand.get("type") == "expression":
        operand = operand["value"]
    return operand


def read_bits(base: str, bit: int, width: int) -> str:
    """C that reads a big-endian bit string."""
    if width <= 64:
        return f"ss_get({base}, {bit}, {width})"
    high = read_bits(base, bit, width - 64)
    return f"((u128){high} << 64 | {read_bits(base, bit + width - 64, 64)})"


def write_bits(base: str, bit: int | str, width: int, value: str) -> str:
    """C that appends a big-endian bit string."""
    if width <= 64:
        return f"ss_put({base}, {bit}, {width}, {value});"
    high = write_bits(base, bit, width - 64, f"{value} >> 64")
    return f"{high} {write_bits(base, f'{bit} + {width - 64}', 64, f'(u64){value}')}"


class Scope:
    """What operands may name: fields, an action's parameters, and in a parser the bytes ahead."""

    def __init__(self, headers: Headers, parameters: Sequence[Node] = (), parser: bool = False):
        self.headers = headers
        self.parameters = dict(enumerate(parameters))
        self.parser = parser
        self.bytes_ahead = 0

    def tree(self, operand: Json) -> Node:
        operand = unwrap(operand)
        if "op" in operand:
            return self._operation(operand)
        kind, value = operand["type"], operand["value"]
        if kind == "field":
            return ("field", self.headers.field(value))
        if kind == "hexstr":
            return ("const", number(value))
        if kind == "bool":
            return ("const", int(bool(value)))
        if kind in ("runtime_data", "local"):
            return named(self.parameters, value, "action parameter")
        if kind == "lookahead" and self.parser:
            bit, width = natural(value[0], "a lookahead", 1 << 20), width_of(value[1], "lookahead")
            self.bytes_ahead = max(self.bytes_ahead, (bit + width + 7) // 8)
            return ("bits", read_bits("frame + at", bit, width), width)
        if kind == "stack_field":
            return _choose(*self.element_fields(operand))
        raise UnsupportedError(f"operands of type {kind}")

    def element_fields(self, operand: Json) -> tuple[Node, list[Field]]:
        """For a field of a stack element chosen at run time: the index, and each candidate."""
        if operand.get("type") == "stack_field":
            name, member = operand["value"]
            stack = named(self.headers.stacks, name, "header stack")
            return ("-", ("field", stack.next), ("const", 1)), [
                each.valid if member == "$valid$" else named(each.fields, member, "field")
                for each in stack.elements
            ]
        element = unwrap(operand["left"])
        if operand["op"] != "access_field" or element.get("op") != "dereference_header_stack":
            raise UnsupportedError(f"the operator {element.get('op', operand['op'])} on a header")
        stack = named(self.headers.stacks, element["left"]["value"], "header stack")
        at = natural(operand["right"], "a field's position", 1 << 20)
        fields = [[*each.fields.values(), each.valid][at] for each in stack.elements]
        return self.tree(element["right"]), fields

    def _operation(self, operand: Json) -> Node:
        op, left, right = operand["op"], operand.get("left"), operand.get("right")
        if op == "-" and left is None:
            return ("-", ZERO, self.tree(right))
        if op in _BINARY:
            return (op, self.tree(left), self.tree(right))
        if op in _CASTS:
            width = self.tree(right)
            if width[0] != "const" or width[1] < 1:
                raise ProgramError(f"{op} needs a constant width")
            return (op, self.tree(left), width_of(width[1], op))
        if op == "~":
            return ("-", ("const", -1), self.tree(right))
        if op == "not":
            return ("==", self.tree(right), ZERO)
        if op in ("d2b", "b2d"):
            return ("!=", self.tree(right), ZERO)
        if op == "?":
            return ("?", self.tree(operand["cond"]), self.tree(left), self.tree(right))
        if op == "valid" and right["type"] == "header":
            return ("field", self.headers.header(right["value"]).valid)
        if op == "valid_union":
            any_valid = ZERO
            for member in named(self.headers.unions, right["value"], "header union"):
                any_valid = ("|", any_valid, ("field", member.valid))
            return any_valid
        if op in ("last_stack_index", "size_stack"):
            size = ("field", named(self.headers.stacks, right["value"], "header stack").next)
            return size if op == "size_stack" else ("-", size, ("const", 1))
        if op == "access_field":
            return _choose(*self.element_fields(operand))
        raise UnsupportedError(f"the operator {op}")


def _choose(index: Node, fields: list[Field]) -> Node:
    chosen = ZERO
    for at, field in enumerate(fields):
        chosen = ("?", ("==", index, ("const", at)), ("field", field), chosen)
    return chosen
