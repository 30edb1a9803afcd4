"""C for the primitives of an action.

Statements are trees too: ("set", Field, value), ("read", Field, Register, index),
("write", Register, index, value), ("loop", turns, body, tables), and ("code", C) for the rest.
"""

from collections.abc import Sequence
from itertools import count

from netsum_softswitch.errors import UnsupportedError
from netsum_softswitch.translator import header_ops
from netsum_softswitch.translator.arithmetic import assign, low_bits, truth
from netsum_softswitch.translator.document import Json, named, natural, number
from netsum_softswitch.translator.expressions import Node, Scope, unwrap
from netsum_softswitch.translator.hashes import HASH, Hashes
from netsum_softswitch.translator.headers import Field, Header, Headers
from netsum_softswitch.translator.memory import Block, StateLayout
from netsum_softswitch.translator.rolling import in_range, roll

DROP_PORT = 511


def count_packet(counter: Block, index: str) -> str:
    return f"{counter.code}[{index}][0]++, {counter.code}[{index}][1] += packet->length;"


class Actions:
    """A writer of C for actions."""

    def __init__(self, headers: Headers, memory: StateLayout, hashes: Hashes) -> None:
        self._headers = headers
        self._memory = memory
        self._hashes = hashes
        self._serials = count()

    def body(self, primitives: Json, scope: Scope) -> str:
        """The C for one use of a list of primitives."""
        label = f"action{next(self._serials)}_"
        statements: list[Node] = []
        targets: set[int] = set()
        for at, primitive in enumerate(primitives):
            if at in targets:
                statements.append(("code", f"{label}{at}:;"))
            op, operands = primitive["op"], primitive["parameters"]
            if op in ("_jump", "_jump_if_zero"):
                target = min(number(operands[-1]["value"]), len(primitives))
                if target <= at:
                    raise UnsupportedError("loops in actions")
                targets.add(target)
                stay = "0" if op == "_jump" else truth(scope.tree(operands[0]))
                statements.append(("code", f"if (!{stay}) goto {label}{target};"))
            else:
                statements.append(self._statement(op, operands, scope))
        if len(primitives) in targets:
            statements.append(("code", f"{label}{len(primitives)}:;"))
        return "\n".join(map(_code, roll(statements)))

    def _statement(self, op: str, operands: Json, scope: Scope) -> Node:
        registers = self._memory.registers
        if op in ("assign", "modify_field", "set"):
            target, value = unwrap(operands[0]), scope.tree(operands[1])
            if target.get("type") == "field":
                return ("set", self._field(target), value)
            index, fields = scope.element_fields(target)
            cases = " ".join(f"case {at}: {assign(f, value)} break;" for at, f in enumerate(fields))
            return ("code", f"switch ({low_bits(index, 32)}) {{ {cases} }}")
        if op == "register_read":
            register = named(registers, operands[1]["value"], "register")
            return ("read", self._field(operands[0]), register, scope.tree(operands[2]))
        if op == "register_write":
            register = named(registers, operands[0]["value"], "register")
            return ("write", register, scope.tree(operands[1]), scope.tree(operands[2]))
        return ("code", self._other(op, operands, scope))

    def _other(self, op: str, operands: Json, scope: Scope) -> str:
        headers = self._headers
        if op == "count":
            counter = named(self._memory.counters, operands[0]["value"], "counter")
            index = scope.tree(operands[1])
            return _guarded(index, counter, count_packet(counter, low_bits(index, 32)))
        if op in ("mark_to_drop", "drop"):
            port, group = headers.standard("egress_spec"), headers.standard("mcast_grp")
            return f"{port.code} = {DROP_PORT}; {group.code} = 0;"
        if op == "exit":
            return "exiting = true;"
        if op == "modify_field_with_hash_based_offset":
            value = ("+", scope.tree(operands[1]), ("%", HASH, scope.tree(operands[3])))
            use = assign(self._field(operands[0]), value)
            return self._hashes.compute(operands[2]["value"], use)
        if op == "add_header":
            return header_ops.add(self._header(operands[0]), headers.length)
        if op == "remove_header":
            return header_ops.remove(self._header(operands[0]), headers.length)
        if op == "assign_header":
            return header_ops.copy(*map(self._header, operands))
        if op == "assign_union":
            return _copy_all(*(named(headers.unions, o["value"], "union") for o in operands))
        if op == "assign_header_stack":
            a, b = (named(headers.stacks, o["value"], "header stack") for o in operands)
            return f"{a.next.code} = {b.next.code}; {_copy_all(a.elements, b.elements)}"
        if op in ("push", "pop"):
            stack = named(headers.stacks, operands[0]["value"], "header stack")
            places = natural(number(operands[1]["value"]), f"a count for {op}", 1 << 32)
            return header_ops.shift(stack, places, push=op == "push")
        raise UnsupportedError(f"the primitive {op}")

    def _field(self, operand: Json) -> Field:
        if operand["type"] != "field":
            raise UnsupportedError("an extern's result in a stack element chosen at run time")
        return self._headers.field(operand["value"])

    def _header(self, operand: Json) -> Header:
        if operand["type"] != "header":
            raise UnsupportedError("whole-header operations on a stack element chosen at run time")
        return self._headers.header(operand["value"])


def _copy_all(targets: Sequence[Header], sources: Sequence[Header]) -> str:
    return "\n".join(header_ops.copy(*pair) for pair in zip(targets, sources, strict=True))


def _guarded(index: Node, block: Block, statement: str) -> str:
    """An access out of range does nothing, as in a BMv2 that checks."""
    if in_range(index, block.rows):
        return statement
    return f"if ({low_bits(index, 32)} < {block.rows}) {statement}"


def _code(statement: Node) -> str:
    kind, *parts = statement
    if kind == "set":
        return assign(*parts)
    if kind == "read":
        field, register, index = parts
        cell = ("bits", register.cell(low_bits(index, 32)), register.width)
        return _guarded(index, register.block, assign(field, cell))
    if kind == "write":
        register, index, value = parts
        store = f"{register.cell(low_bits(index, 32))} = {low_bits(value, register.width)};"
        return _guarded(index, register.block, store)
    if kind == "loop":
        turns, body, tables = parts
        lines = [f"for (size_t i = 0; i < {turns}; i++) {{"]
        for n, table in enumerate(tables):
            lines.append(f"static const u32 k{n}[] = {{{', '.join(map(hex, table))}}};")
        return "\n".join([*lines, *map(_code, body), "}"])
    return str(parts[0])
