"""C for a control: a label for each table and conditional, with the actions written in place."""

from graphlib import CycleError, TopologicalSorter

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator.actions import Actions
from netsum_softswitch.translator.arithmetic import literal, truth
from netsum_softswitch.translator.document import Json, labels, named, ones
from netsum_softswitch.translator.expressions import Node, Scope
from netsum_softswitch.translator.headers import Headers
from netsum_softswitch.translator.matching import select
from netsum_softswitch.translator.tables import Parameter, Table


class Control:
    """A writer of C for one control."""

    def __init__(
        self, spec: Json, tables: dict[str, Table], headers: Headers, actions: Actions
    ) -> None:
        if spec.get("action_calls"):
            raise UnsupportedError("action calls outside tables")
        self._spec = spec
        self._tables = tables
        self._headers = headers
        self._actions = actions
        self._labels = labels([*spec["tables"], *spec["conditionals"]], "node", "applied")
        self._graph: TopologicalSorter[Json] = TopologicalSorter()

    def code(self) -> str:
        lines = [self._goto(None, self._spec["init_table"])]
        for spec in self._spec["conditionals"]:
            name, condition = spec["name"], truth(Scope(self._headers).tree(spec["expression"]))
            yes, no = self._goto(name, spec["true_next"]), self._goto(name, spec["false_next"])
            lines.append(f"{self._labels[name]}: if {condition} {yes} else {no}")
        for spec in self._spec["tables"]:
            lines += [f"{self._labels[spec['name']]}: {{", *self._apply(spec), "}"]
        try:
            self._graph.prepare()
        except CycleError as cycle:
            raise ProgramError(f"a control loops through {cycle.args[1][0]}") from None
        return "\n".join([*lines, "applied:;"])

    def _goto(self, source: Json, target: Json) -> str:
        if source is not None:
            self._graph.add(source, target)
        return f"goto {named(self._labels, target, 'table or conditional')};"

    def _apply(self, spec: Json) -> list[str]:
        table, following = self._tables[spec["name"]], spec["next_tables"]

        def leave(action: str | None) -> str:
            if "__HIT__" in following:
                hit, miss = (self._goto(table.name, following[n]) for n in ("__HIT__", "__MISS__"))
                return f"if (hit) {hit} else {miss}"
            return self._goto(table.name, following.get(action, spec["base_default_next"]))

        lines = [select(table), "switch (action) {"]
        for action in table.actions.values():
            scope = Scope(self._headers, [_argument(each) for each in action.parameters])
            lines += [f"case {action.index}: {{", self._actions.body(action.primitives, scope)]
            lines.append(f"if (exiting) goto applied; {leave(action.name)} }}")
        return [*lines, "}", leave(None)]


def _argument(parameter: Parameter) -> Node:
    (word, bit), width = divmod(parameter.offset, 64), parameter.width
    code = (
        f"data[{word}] >> {bit}" if width <= 64 else f"(u128)data[{word + 1}] << 64 | data[{word}]"
    )
    return ("bits", f"(({code}) & {literal(ones(width), width)})", width) if width else ("const", 0)
