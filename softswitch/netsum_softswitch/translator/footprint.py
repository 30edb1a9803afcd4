"""C that lists the register rows which a packet may touch, and touches none itself.

It is a slice of the ingress control. A field is unknown if its value may depend on a register, and
what computes only unknown fields is left out. A branch on an unknown field is taken every way, as
far as the node where the ways meet. So the list may be too long, and is never too short.
"""

from collections import Counter
from copy import copy
from typing import Any

from netsum_softswitch.translator.arithmetic import assign, low_bits
from netsum_softswitch.translator.control import Control
from netsum_softswitch.translator.document import Json, number
from netsum_softswitch.translator.expressions import Scope, unwrap
from netsum_softswitch.translator.headers import Field, Headers
from netsum_softswitch.translator.memory import StateLayout

_UNKNOWN = ("unknown",)
_ASSIGNMENTS = ("assign", "modify_field", "set")
_ACCESSES = {"register_read": slice(1, 3), "register_write": slice(0, 2)}
"""Where the register and the index are among the operands."""


class IndivisibleError(Exception):
    """A register's index cannot be known before the packet runs."""


class Footprint:
    """A writer of that C.

    Registers of one length share their rows' numbers. The widest rows are numbered first.
    """

    def __init__(self, control: Control, headers: Headers, memory: StateLayout) -> None:
        self._control = control
        self._headers = headers
        self._registers = memory.registers
        widths: Counter[int] = Counter()
        for register in memory.registers.values():
            widths[register.block.rows] += register.block.cell_bytes
        lengths = [length for length, _ in widths.most_common()]
        self._first_rows = {length: sum(lengths[:at]) for at, length in enumerate(lengths)}
        self.rows, self.wide_rows = sum(lengths), sum(lengths[:1])
        self._ahead: dict[Json, set[str]] = {None: set()}
        """A node, and all that may follow it."""
        self._certain: dict[Json, set[str]] = {None: set()}
        """A node, and all that must follow it."""
        for name in reversed(control.order):
            following = control.successors[name]
            self._ahead[name] = {name}.union(*(self._ahead[n] for n in following))
            self._certain[name] = {name} | set.intersection(*(self._certain[n] for n in following))

    def code(self) -> str:
        """Raises IndivisibleError."""
        control, nodes = self._control, {}
        accessing = {
            name
            for name, table in control.tables.items()
            if any(p["op"] in _ACCESSES for a in table.actions.values() for p in a.primitives)
        }
        entering = {control.first: {self._headers.standard("checksum_error")}}
        for name in control.order:
            if name not in entering:
                continue
            unknown, following = entering[name], control.successors[name]
            table = control.tables.get(name)
            inputs = tuple(key.field for key in table.keys) if table else control.conditions[name]
            if not self._ahead[name] & accessing:
                nodes[name], following = control.goto(None), []
            elif _depends(inputs, unknown):
                meeting = next(
                    (n for n in control.order if n in self._certain[name] - {name}), None
                )
                touches = self._every_way(self._ahead[name] - self._ahead[meeting], unknown)
                nodes[name], following = f"{touches}\n{control.goto(meeting)}", [meeting]
            else:
                nodes[name] = self._table(name, unknown) if table else control.branch(name)
            for node in following:
                entering.setdefault(node, set()).update(unknown)
        return control.join(nodes)

    # Each of these adds to unknown what it leaves so.

    def _table(self, name: str, unknown: set[Field]) -> str:
        before = set(unknown)
        table = copy(self._control.tables[name])
        table.counter = None
        if table.constant_default:  # Otherwise it may run no action.
            unknown.clear()

        def body(primitives: Json, scope: Scope) -> str:
            after = set(before)
            code = self._slice(primitives, scope, after)
            unknown.update(after)
            return code

        return self._control.table(table, body)

    def _every_way(self, region: set[str], unknown: set[Field]) -> str:
        tables = [table for name, table in self._control.tables.items() if name in region]
        actions = [action for table in tables for action in table.actions.values()]
        unknown.update(f for action in actions for p in action.primitives for f in self._written(p))
        slices = (
            self._slice(
                action.primitives,
                Scope(self._headers, [_UNKNOWN] * len(action.parameters)),
                set(unknown),
            )
            for action in actions
        )
        return "\n".join(dict.fromkeys(slices))

    def _slice(self, primitives: Json, scope: Scope, unknown: set[Field]) -> str:
        lines: list[str] = []
        certain_from = 0  # A jump may skip the primitives before this one.
        for at, primitive in enumerate(primitives):
            op, operands = primitive["op"], primitive["parameters"]
            written = self._written(primitive)
            if op in ("_jump", "_jump_if_zero"):
                certain_from = max(certain_from, number(operands[-1]["value"]))
            elif op in _ACCESSES:
                touch = self._touch(operands[_ACCESSES[op]], scope, unknown)
                if touch not in lines[-1:]:
                    lines.append(touch)
            elif op in _ASSIGNMENTS and at >= certain_from and len(written) == 1:
                value = _UNKNOWN if written[0].array else scope.tree(operands[1])
                if not _depends(value, unknown):
                    lines.append(assign(written[0], value))
                    unknown.discard(written[0])
                    continue
            unknown.update(written)
        return "\n".join(lines)

    def _touch(self, operands: Json, scope: Scope, unknown: set[Field]) -> str:
        length = self._registers[operands[0]["value"]].block.rows
        index = scope.tree(operands[1])
        if _depends(index, unknown):
            raise IndivisibleError
        row = low_bits(index, 32)
        return f"if ({row} < {length}) ss_touch(found, {self._first_rows[length]}ull + {row});"

    def _written(self, primitive: Json) -> list[Field]:
        op, operands, headers = primitive["op"], primitive["parameters"], self._headers
        if op in ("register_write", "count", "exit", "_jump", "_jump_if_zero"):
            return []
        if op in ("mark_to_drop", "drop"):
            return [headers.standard("egress_spec"), headers.standard("mcast_grp")]
        if op in (*_ASSIGNMENTS, "register_read", "modify_field_with_hash_based_offset"):
            target = unwrap(operands[0])
            if target.get("type") == "field":
                return [headers.field(target["value"])]
        if op in ("add_header", "remove_header", "assign_header"):
            header = headers.header(operands[0]["value"])
            return [*header.fields.values(), *(each.valid for each in (header, *header.rivals))]
        return headers.scalars


def _depends(node: Any, unknown: set[Field]) -> bool:
    """An array's words are always unknown, so that they need not be parsed."""
    if isinstance(node, Field):
        return node in unknown or node.array is not None
    return node is _UNKNOWN or (isinstance(node, tuple) and any(_depends(n, unknown) for n in node))
