"""Finds runs of statements that repeat over consecutive words and registers, and makes loops.

P4 has no loops, so programs repeat statements with macros. A rolled loop runs the same statements
in the same order, so it is right whatever they depend on; vectorising it is the C compiler's call.
Constant factors, such as a weighted sum's, may differ between the turns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from netsum_softswitch.translator.arithmetic import bounds
from netsum_softswitch.translator.document import ones
from netsum_softswitch.translator.expressions import Node
from netsum_softswitch.translator.headers import Field
from netsum_softswitch.translator.memory import Register

Leaf = Field | Register

MAX_PERIOD = 16
MIN_TURNS = 4
FACTOR_BITS = 32
_ROLLABLE = ("set", "read", "write")


def roll(statements: Sequence[Node]) -> Iterator[Node]:
    """The statements, with each long run replaced by ("loop", turns, body, tables)."""
    runs = _Runs(statements)
    at = 0
    while at < len(statements):
        for period in range(1, MAX_PERIOD + 1):
            turns, strides = runs.measure(at, period)
            if turns >= MIN_TURNS:
                loop = _Loop(strides, runs.columns(at, period, turns))
                body = [loop.stepped(each) for each in statements[at : at + period]]
                yield ("loop", turns, body, loop.tables)
                at += turns * period
                break
        else:
            yield statements[at]
            at += 1


class _Runs:
    def __init__(self, statements: Sequence[Node]) -> None:
        self.statements = statements
        self.leaves: list[list[Leaf]] = [[] for _ in statements]
        self.factors: list[list[int]] = [[] for _ in statements]
        self.shapes = [
            _shape(statement, leaves, factors) if statement[0] in _ROLLABLE else object()
            for statement, leaves, factors in zip(
                statements, self.leaves, self.factors, strict=True
            )
        ]

    def measure(self, start: int, period: int) -> tuple[int, list[int]]:
        """How often the period's statements repeat, and how far each leaf advances in a turn."""
        shapes = self.shapes[start : start + period]
        first: list[Leaf | int] = []
        strides: list[int] = []
        turns = 1
        while self.shapes[(at := start + turns * period) : at + period] == shapes:
            first = first or self._turn(start, period)
            distances = list(map(_distance, first, self._turn(at, period)))
            strides = strides or distances
            if min(strides) < 0 or distances != [stride * turns for stride in strides]:
                break
            turns += 1
        return turns, strides

    def columns(self, start: int, period: int, turns: int) -> list[list[int]]:
        """For each factor in the period's statements, its value in each turn."""
        values = [value for each in self.factors[start : start + period * turns] for value in each]
        count = len(values) // turns
        return [values[first::count] for first in range(count)]

    def _turn(self, start: int, period: int) -> list[Leaf | int]:
        """One turn's leaves. A temporary that only this turn uses stands as its first position."""
        leaves = [leaf for each in self.leaves[start : start + period] for leaf in each]
        private: dict[Leaf, int] = {}
        position = 0
        for at in range(start, start + period):
            target = self.statements[at][1]
            if (
                _always_assigns(self.statements[at])
                and target.mentions == leaves.count(target)
                and leaves.index(target) == position
                and self.leaves[at].count(target) == 1
            ):
                private[target] = position
            position += len(self.leaves[at])
        return [private.get(leaf, leaf) for leaf in leaves]


def in_range(index: Node, size: int) -> bool:
    least, most = bounds(index)
    return least >= 0 and most < size


def _always_assigns(statement: Node) -> bool:
    if statement[0] == "read":
        return in_range(statement[3], statement[2].block.rows)
    return bool(statement[0] == "set")


def _has_factor(node: Node) -> bool:
    return bool(node[0] == "*" and node[2][0] == "const" and 0 <= node[2][1] <= ones(FACTOR_BITS))


def _shape(node: Any, leaves: list[Leaf], factors: list[int]) -> Any:
    """The node without its factors, or the identity of its fields and registers, which it lists."""
    if isinstance(node, tuple):
        if _has_factor(node):
            factors.append(node[2][1])
            return "*", _shape(node[1], leaves, factors)
        return tuple([_shape(part, leaves, factors) for part in node])
    if isinstance(node, Field | Register):
        leaves.append(node)
        return node.width, isinstance(node, Field) and node.signed
    return node


def _distance(a: Leaf | int, b: Leaf | int) -> int:
    """Negative if no loop leads from one to the other."""
    if a == b:
        return 0
    if isinstance(a, Field) and isinstance(b, Field) and a.array and a.array is b.array:
        return b.index - a.index
    if isinstance(a, Register) and isinstance(b, Register) and a.block is b.block:
        return b.column - a.column
    return -1


class _Loop:
    """Rewrites a run's first turn as turn i. It meets leaves and factors in _shape's order."""

    def __init__(self, strides: list[int], columns: list[list[int]]) -> None:
        self._strides, self._columns = iter(strides), iter(columns)
        self.tables: list[list[int]] = []
        """The factors that differ between turns. The body reads table n as k<n>[i]."""

    def stepped(self, node: Any) -> Any:
        if isinstance(node, tuple):
            if _has_factor(node):
                factor = self._factor()
                return "*", self.stepped(node[1]), factor
            return tuple([self.stepped(part) for part in node])
        if not isinstance(node, Field | Register) or not (stride := next(self._strides)):
            return node
        step = " + i" if stride == 1 else f" + {stride} * i"
        if isinstance(node, Register):
            if stride == 1:
                node.block.align(node.column)
            return replace(node, step=step)
        assert node.array
        return replace(node, code=f"{node.array.code}[{node.index}{step}]")

    def _factor(self) -> Node:
        column = next(self._columns)
        if len(set(column)) == 1:
            return "const", column[0]
        self.tables.append(column)
        return "bits", f"k{len(self.tables) - 1}[i]", FACTOR_BITS
