"""C for the parser: a label for each state. It leaves `at` past the bytes it took."""

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator import header_ops
from netsum_softswitch.translator.actions import Actions
from netsum_softswitch.translator.arithmetic import literal, low_bits, truth
from netsum_softswitch.translator.document import Json, labels, named, natural, number, ones
from netsum_softswitch.translator.expressions import Node, Scope
from netsum_softswitch.translator.headers import Header, Headers

# More states than a parser can visit on the longest frame, unless it loops without advancing.
MAX_STATES = 1 << 18


class Parser:
    """A writer of C for a program's parser."""

    def __init__(self, document: Json, headers: Headers, actions: Actions) -> None:
        if len(document["parsers"]) != 1:
            raise UnsupportedError("architectures other than v1model")
        self._spec = document["parsers"][0]
        self._headers = headers
        self._actions = actions
        self._errors = {
            name: natural(n, "an error code", 1 << 31) for name, n in document["errors"]
        }
        self._labels = labels(self._spec["parse_states"], "state", "parsed")

    def code(self) -> str:
        lines = [f"u32 states = 0, error = {self._error('NoError')};"]
        lines.append(self._goto(self._spec["init_state"]))
        for state in self._spec["parse_states"]:
            lines.append(f"{self._labels[state['name']]}:")
            lines.append(self._fail_if(f"++states > {MAX_STATES}", "ParserTimeout"))
            for operation in state["parser_ops"]:
                scope = Scope(self._headers, parser=True)
                code = self._operation(operation["op"], operation["parameters"], scope)
                lines += [self._need(scope.bytes_ahead), code]
            lines += self._transitions(state)
        lines.append(f"parsed: {self._headers.standard('parser_error').code} = error;")
        return "\n".join(filter(None, lines))

    def _error(self, name: str) -> int:
        return named(self._errors, name, "error")

    def _goto(self, state: Json) -> str:
        return f"goto {named(self._labels, state, 'parser state')};"

    def _fail_if(self, condition: str, error: str) -> str:
        return f"if ({condition}) {{ error = {self._error(error)}; goto parsed; }}"

    def _need(self, size: int | str) -> str:
        return self._fail_if(f"packet->length - at < {size}", "PacketTooShort") if size else ""

    def _extract(self, header: Header) -> str:
        return f"{self._need(header.size)}\n{header_ops.extract(header)}"

    def _operation(self, op: str, operands: Json, scope: Scope) -> str:
        if op == "extract" and operands[0]["type"] == "regular":
            return self._extract(self._headers.header(operands[0]["value"]))
        if op == "extract" and operands[0]["type"] == "stack":
            stack = named(self._headers.stacks, operands[0]["value"], "header stack")
            position = stack.next.code
            full = self._fail_if(f"{position} >= {len(stack.elements)}", "StackOutOfBounds")
            cases = (f"case {n}: {self._extract(h)} break;" for n, h in enumerate(stack.elements))
            return "\n".join([full, f"switch ({position}) {{", *cases, f"}} {position}++;"])
        if op == "set":
            return self._actions.body([{"op": op, "parameters": operands}], scope)
        if op == "primitive":
            return self._actions.body(operands, scope)
        if op == "verify":
            holds, error = truth(scope.tree(operands[0])), low_bits(scope.tree(operands[1]), 32)
            return f"if (!{holds}) {{ error = {error}; goto parsed; }}"
        if op == "advance":
            bits = low_bits(scope.tree(operands[0]), 64)
            ragged = self._fail_if(f"{bits} % 8", "ParserInvalidArgument")
            return f"{ragged} {self._need(f'{bits} / 8')} at += {bits} / 8;"
        raise UnsupportedError(f"the parser operation {op}")

    def _transitions(self, state: Json) -> list[str]:
        scope = Scope(self._headers, parser=True)
        keys = [_sized(scope.tree(key)) for key in state["transition_key"]]
        lines, default = [self._need(scope.bytes_ahead)], None
        for case in state["transitions"]:
            if "default" in (case.get("type"), case.get("value")):
                default = case["next_state"]
                continue
            if case.get("type", "hexstr") != "hexstr":
                raise UnsupportedError(f"transitions of type {case['type']}")
            value, mask = number(case["value"]), number(case["mask"]) if case["mask"] else -1
            tests = []
            # The value is the keys side by side, each padded to whole bytes.
            for key, width in reversed(keys):
                padded = -(-width // 8) * 8
                care = mask & ones(padded)
                bits = f"({low_bits(key, width)} & {literal(care, padded)})"
                tests.append(f"{bits} == {literal(value & care, padded)}")
                value, mask = value >> padded, mask >> padded
            if tests:
                lines.append(f"if ({' && '.join(tests)}) {self._goto(case['next_state'])}")
        return [*lines, self._goto(default)]


def _sized(key: Node) -> tuple[Node, int]:
    leaf = key[2] if key[0] == "?" else key
    if leaf[0] not in ("field", "bits"):
        raise ProgramError("a transition key must be a field or a lookahead")
    return key, leaf[1].width if leaf[0] == "field" else leaf[2]
