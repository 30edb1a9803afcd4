"""C for a control: a label for each table and conditional, with the actions written in place."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator.actions import Actions
from netsum_softswitch.translator.arithmetic import literal, truth
from netsum_softswitch.translator.document import Json, labels, named, ones
from netsum_softswitch.translator.expressions import Node, Scope
from netsum_softswitch.translator.headers import Headers
from netsum_softswitch.translator.matching import select
from netsum_softswitch.translator.tables import Parameter, Table

Body = Callable[[Json, Scope], str]
"""Gives the C for an action's primitives."""


class Control:
    """A writer of C for one control: a graph of named nodes, in which None is the end."""

    def __init__(self, spec: Json, tables: dict[str, Table], headers: Headers) -> None:
        if spec.get("action_calls"):
            raise UnsupportedError("action calls outside tables")
        self._headers = headers
        self._labels = labels([*spec["tables"], *spec["conditionals"]], "node", "applied")
        self.first: str | None = spec["init_table"]
        self.tables = {each["name"]: tables[each["name"]] for each in spec["tables"]}
        self.conditions = {
            each["name"]: Scope(headers).tree(each["expression"]) for each in spec["conditionals"]
        }
        self._specs = {each["name"]: each for each in (*spec["conditionals"], *spec["tables"])}
        self.successors = {name: self._successors(name) for name in self._specs}
        try:
            backwards = list(TopologicalSorter[Json](self.successors).static_order())
        except CycleError as cycle:
            raise ProgramError(f"a control loops through {cycle.args[1][0]}") from None
        self.order: list[str] = [name for name in reversed(backwards) if name in self._specs]
        """Each node comes before those that it leads to."""

    def code(self, actions: Actions) -> str:
        nodes = [
            self.table(self.tables[name], actions.body)
            if name in self.tables
            else self.branch(name)
            for name in self._specs
        ]
        return self.join(dict(zip(self._specs, nodes, strict=True)))

    def join(self, nodes: dict[str, str]) -> str:
        """The whole control, from the C of its nodes."""
        lines = [f"{self._labels[name]}: {{\n{code}\n}}" for name, code in nodes.items()]
        return "\n".join([self.goto(self.first), *lines, "applied:;"])

    def goto(self, target: Json) -> str:
        return f"goto {named(self._labels, target, 'table or conditional')};"

    def branch(self, name: str) -> str:
        yes, no = map(self.goto, self.successors[name])
        return f"if {truth(self.conditions[name])} {yes} else {no}"

    def table(self, table: Table, body: Body) -> str:
        def leave(action: str | None) -> str:
            return " else ".join(map(self.goto, self._after(table.name, action)))

        test = "if (hit) " if "__HIT__" in self._specs[table.name]["next_tables"] else ""
        lines = [select(table), "switch (action) {"]
        for action in table.actions.values():
            scope = Scope(self._headers, [_argument(each) for each in action.parameters])
            lines += [f"case {action.index}: {{", body(action.primitives, scope)]
            lines.append(f"if (exiting) goto applied; {test}{leave(action.name)} }}")
        return "\n".join([*lines, "}", test + leave(None)])

    def _after(self, table: str, action: str | None) -> list[Json]:
        """The next node, or one for a hit and one for a miss."""
        spec = self._specs[table]
        following = spec["next_tables"]
        if "__HIT__" in following:
            return [following["__HIT__"], following["__MISS__"]]
        return [following.get(action, spec["base_default_next"])]

    def _successors(self, name: str) -> list[Json]:
        if name in self.conditions:
            return [self._specs[name]["true_next"], self._specs[name]["false_next"]]
        actions = [None, *(action.name for action in self.tables[name].actions.values())]
        return [node for action in actions for node in self._after(name, action)]


def _argument(parameter: Parameter) -> Node:
    (word, bit), width = divmod(parameter.offset, 64), parameter.width
    code = (
        f"data[{word}] >> {bit}" if width <= 64 else f"(u128)data[{word + 1}] << 64 | data[{word}]"
    )
    return ("bits", f"(({code}) & {literal(ones(width), width)})", width) if width else ("const", 0)
