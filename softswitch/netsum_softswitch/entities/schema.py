"""Converts one table's entries between P4Runtime's messages and the translator's values."""

from collections.abc import Mapping

from netsum_p4runtime import p4info, p4runtime
from netsum_softswitch.entities.values import Message, decode, encode, in_program, invalid
from netsum_softswitch.errors import ProgramError, RequestError
from netsum_softswitch.translator.document import ones
from netsum_softswitch.translator.tables import Call, Entry, Key, Match, Table

_MATCH_KINDS = {number: name.lower() for name, number in p4info.MatchField.MatchType.items()}


class Schema:
    """One table's keys and actions, as its P4Info and its program both give them."""

    def __init__(self, info: Message, actions: Mapping[int, Message], table: Table) -> None:
        self.id: int = info.preamble.id
        self._table = table
        if [field.name for field in info.match_fields] != [key.name for key in table.keys]:
            raise ProgramError(f"the P4Info is for another program: {table.name} has other keys")
        self._fields = {
            field.id: (at, _MATCH_KINDS.get(field.match_type, "unknown"))
            for at, field in enumerate(info.match_fields)
        }
        if len(self._fields) < len(table.keys):
            raise ProgramError(f"the P4Info gives two keys of {table.name} one id")
        for at, kind in self._fields.values():
            if kind.replace("optional", "ternary") != table.keys[at].kind != kind:
                raise ProgramError(
                    f"the P4Info is for another program: {table.name} has other keys"
                )
        self._exact = [at for at, kind in self._fields.values() if kind == "exact"]
        self._wildcards = [key.wildcard for key in table.keys]
        self._scopes = {reference.id: reference.scope for reference in info.action_refs}
        known = {action.name: action for action in table.actions.values()}
        self._actions = {}
        for each in self._scopes:
            if each not in actions:
                raise ProgramError(f"the P4Info lacks action {each}, which {table.name} uses")
            action = in_program(known, actions[each].preamble.name, f"action in {table.name} named")
            if [p.name for p in actions[each].params] != [p.name for p in action.parameters]:
                raise ProgramError(
                    f"the P4Info is for another program: {action.name} has other parameters"
                )
            self._actions[each] = action, [p.id for p in actions[each].params]
        self._action_ids = {action: each for each, (action, _) in self._actions.items()}

    def identity(self, message: Message) -> tuple[tuple[Match, ...], int]:
        """What tells an entry from the others: its matches and its priority."""
        table, matches, given = self._table, self._wildcards.copy(), set()
        for match in message.match:
            if match.field_id not in self._fields:
                raise invalid(f"{table.name} has no match field {match.field_id}")
            at, kind = self._fields[match.field_id]
            if at in given or match.WhichOneof("field_match_type") != kind:
                raise invalid(f"{table.name} takes one {kind} match on {table.keys[at].name}")
            given.add(at)
            matches[at] = _match(table.keys[at], kind, getattr(match, kind))
        for at in self._exact:
            if at not in given:
                raise invalid(f"{table.name} needs a value for {table.keys[at].name}")
        if message.priority < 0 or table.prioritised != (message.priority > 0):
            raise invalid(
                f"{table.name} takes {'a positive' if table.prioritised else 'no'} priority"
            )
        return tuple(matches), message.priority

    def call(self, message: Message) -> Call:
        name = self._table.name
        if message.action.WhichOneof("type") != "action":
            raise invalid(f"an entry of {name} needs a direct action")
        chosen = message.action.action
        if chosen.action_id not in self._actions:
            raise invalid(f"{name} has no action {chosen.action_id}")
        action, ids = self._actions[chosen.action_id]
        barred = "TABLE_ONLY" if message.is_default_action else "DEFAULT_ONLY"
        if self._scopes[chosen.action_id] == getattr(p4info.ActionRef, barred):
            raise RequestError("PERMISSION_DENIED", f"{action.name} is {barred} in {name}")
        values = {parameter.param_id: parameter.value for parameter in chosen.params}
        if len(chosen.params) != len(ids) or values.keys() != set(ids):
            names = ", ".join(parameter.name for parameter in action.parameters)
            raise invalid(f"{action.name} takes ({names}), each once")
        pairs = zip(ids, action.parameters, strict=True)
        return Call(action, tuple([decode(values[each], p.width, p.name) for each, p in pairs]))

    def key_message(self, entry: Entry) -> Message:
        message = p4runtime.TableEntry(table_id=self.id, priority=entry.priority)
        for field_id, (at, kind) in self._fields.items():
            first, second = entry.matches[at]
            if kind != "exact" and (first, second) == self._wildcards[at]:
                continue
            match = getattr(message.match.add(field_id=field_id), kind)
            if kind == "range":
                match.low, match.high = encode(first), encode(second)
                continue
            match.value = encode(first)
            if kind == "ternary":
                match.mask = encode(second)
            elif kind == "lpm":
                match.prefix_len = second.bit_count()
        return message

    def add_call(self, message: Message, call: Call) -> None:
        chosen = message.action.action
        chosen.action_id = self._action_ids[call.action]
        for each, value in zip(self._actions[chosen.action_id][1], call.arguments, strict=True):
            chosen.params.add(param_id=each, value=encode(value))


def _match(key: Key, kind: str, match: Message) -> Match:
    width, name = key.field.width, key.name
    if kind == "range":
        result = decode(match.low, width, name), decode(match.high, width, name)
        if result[0] > result[1]:
            raise invalid(f"the range for {name} is empty")
    else:
        mask = ones(width)
        if kind == "ternary":
            mask = decode(match.mask, width, name)
        elif kind == "lpm":
            if not 0 <= match.prefix_len <= width:
                raise invalid(f"{name} has {width} bits, so no prefix of {match.prefix_len}")
            mask = key.prefix(match.prefix_len)
        result = decode(match.value, width, name), mask
        if result[0] & ~mask:
            raise invalid(f"the value for {name} has bits outside its mask")
    if kind != "exact" and result == key.wildcard:
        raise invalid(f"to match any {name}, leave the field out")
    return result
