"""Finds runs of statements that repeat over consecutive words and registers, and makes loops.

P4 has no loops, so programs repeat statements with macros. A rolled loop runs the same statements
in the same order, so it is right whatever they depend on; vectorising it is the C compiler's call.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from netsum_softswitch.translator.arithmetic import bounds
from netsum_softswitch.translator.expressions import Node
from netsum_softswitch.translator.headers import Field
from netsum_softswitch.translator.memory import Register

Leaf = Field | Register

MAX_PERIOD = 16
MIN_TURNS = 4
_ROLLABLE = ("set", "read", "write")


def roll(statements: Sequence[Node]) -> Iterator[Node]:
    """The statements, with each long run replaced by ("loop", turns, body)."""
    runs = _Runs(statements)
    at = 0
    while at < len(statements):
        for period in range(1, MAX_PERIOD + 1):
            turns, stepping = runs.measure(at, period)
            if turns >= MIN_TURNS:
                body = [_stepped(each, stepping) for each in statements[at : at + period]]
                yield ("loop", turns, body)
                at += turns * period
                break
        else:
            yield statements[at]
            at += 1


class _Runs:
    def __init__(self, statements: Sequence[Node]) -> None:
        self.statements = statements
        self.leaves: list[list[Leaf]] = [[] for _ in statements]
        self.shapes = [
            _shape(statement, leaves) if statement[0] in _ROLLABLE else object()
            for statement, leaves in zip(statements, self.leaves, strict=True)
        ]

    def measure(self, start: int, period: int) -> tuple[int, set[Leaf]]:
        """How often the period's statements repeat, and which of their leaves advance."""
        shapes = self.shapes[start : start + period]
        first: list[Leaf | int] = []
        moves: list[int | None] = []
        turns = 1
        while self.shapes[(at := start + turns * period) : at + period] == shapes:
            first = first or self._turn(start, period)
            pairs = zip(first, self._turn(at, period), strict=True)
            distances = [_distance(a, b) for a, b in pairs]
            moves = moves or distances
            if not all(
                m in (0, 1) and d == m * turns for m, d in zip(moves, distances, strict=True)
            ):
                break
            turns += 1
        moving = (leaf for leaf, move in zip(first, moves, strict=True) if move)
        return turns, {leaf for leaf in moving if not isinstance(leaf, int)}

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


def _shape(node: Any, leaves: list[Leaf]) -> Any:
    """The node without the identity of its fields and registers, which are added to leaves."""
    if isinstance(node, tuple):
        return tuple([_shape(part, leaves) for part in node])
    if isinstance(node, Field | Register):
        leaves.append(node)
        return node.width, isinstance(node, Field) and node.signed
    return node


def _distance(a: Leaf | int, b: Leaf | int) -> int | None:
    if a == b:
        return 0
    if isinstance(a, Field) and isinstance(b, Field) and a.array and a.array is b.array:
        return b.index - a.index
    if isinstance(a, Register) and isinstance(b, Register) and a.block is b.block:
        return b.column - a.column
    return None


def _stepped(node: Any, stepping: set[Leaf]) -> Any:
    if isinstance(node, tuple):
        return tuple(_stepped(part, stepping) for part in node)
    if isinstance(node, Field) and node.array and node in stepping:
        return replace(node, code=f"{node.array.code}[{node.index} + i]")
    if isinstance(node, Register) and node in stepping:
        node.block.align(node.column)
        return replace(node, step=" + i")
    return node
