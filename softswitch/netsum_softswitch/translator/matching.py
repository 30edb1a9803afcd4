"""C that picks a table's entry: a lookup for the controller's entries, tests for the program's."""

from collections import Counter
from itertools import groupby

from netsum_softswitch.translator.actions import count_packet
from netsum_softswitch.translator.arithmetic import literal
from netsum_softswitch.translator.document import ones
from netsum_softswitch.translator.tables import Call, Entry, Key, Match, Table


def packed_data(call: Call) -> int:
    pairs = zip(call.arguments, call.action.parameters, strict=True)
    return sum(value << parameter.offset for value, parameter in pairs)


def shape(table: Table) -> str:
    """The table's struct ss_shape."""
    exact = int(all(key.kind == "exact" for key in table.keys))
    return f"{{{table.capacity}, {table.key_words}, {table.ranges}, {table.data_words}, {exact}}}"


def select(table: Table) -> str:
    """Declares and sets hit, action and data."""
    lines = ["bool hit = true; u64 action; const u64 *data = NULL;"]
    stored = f"&tables[{table.index}], (struct ss_shape){shape(table)}"
    use = f"action = entry[SS_ACTION]; data = ss_data((struct ss_shape){shape(table)}, entry);"
    if table.capacity:
        lines.append(f"const u64 key[] = {{{', '.join(_key_words(table))}}};")
        lines.append(f"const u64 *entry = ss_lookup({stored}, key);")
        counted = count_packet(table.counter, "entry[SS_HANDLE]") if table.counter else ""
        lines.append(f"if (entry) {{ {use} {counted} }} else")
    lines += _constant_entries(table)
    if table.default and table.constant_default:
        miss = _choose(table.default)
    else:
        miss = f"const u64 *entry = ss_default({stored}); {use}"
    return "\n".join([*lines, f"{{ hit = false; {miss} }}"])


def _value(key: Key) -> str:
    if key.mask == ones(key.field.width):
        return key.field.code
    return f"({key.field.code} & {literal(key.mask, key.field.width)})"


def _key_words(table: Table) -> list[str]:
    words: list[list[str]] = [[] for _ in range(table.key_words)]
    for key in table.keys:
        if key.kind == "range":
            words.append([_value(key)])
        elif key.field.width:
            words[key.offset // 64].append(f"(u64){_value(key)} << {key.offset % 64}")
            if key.field.width > 64:
                words[key.offset // 64 + 1].append(f"(u64)({_value(key)} >> 64)")
    return [" | ".join(word) for word in words] or ["0"]


def _choose(call: Call) -> str:
    code = f"action = {call.action.index};"
    if call.action.words:
        words = (literal(packed_data(call) >> 64 * n, 64) for n in range(call.action.words))
        code += f" static const u64 words[] = {{{', '.join(words)}}}; data = words;"
    return code


def _test(key: Key, match: Match) -> str:
    width = key.field.width
    if key.kind == "range":
        low, high = (literal(end, width) for end in match)
        return f"{_value(key)} >= {low} && {_value(key)} <= {high}"
    value, mask = (literal(part & key.mask, width) for part in match)
    return f"({key.field.code} & {mask}) == {value}"


def _lone_bit(table: Table, entry: Entry) -> int:
    """The single-bit mask that most of the entry's keys use, or 0."""
    pairs = zip(table.keys, entry.matches, strict=True)
    masks = Counter(
        mask for key, (_, mask) in pairs if key.kind != "range" and key.mask & mask == mask
    )
    return max((m for m in masks if m.bit_count() == 1), key=masks.__getitem__, default=0)


def _constant_entries(table: Table) -> list[str]:
    """A chain of ifs. Neighbours that differ only in which one bit they test are tested at once."""

    def pattern(handle: int) -> tuple[Call, int | None, list[Match | bool]]:
        entry = table.entries[handle]
        bit = _lone_bit(table, entry)
        tests = [
            bool(match[0]) if key.kind != "range" and key.mask & bit and match[1] == bit else match
            for key, match in zip(table.keys, entry.matches, strict=True)
        ]
        return entry.call, handle if table.counter else None, tests

    order = sorted(range(len(table.entries)), key=lambda n: -table.precedence(table.entries[n]))
    lines = []
    for (call, handle, patterns), run in groupby(order, pattern):
        bits = 0
        for each in run:
            bits |= _lone_bit(table, table.entries[each])
        tests, planes = [], []
        for key, match in zip(table.keys, patterns, strict=True):
            if isinstance(match, bool):
                planes.append(f"{'' if match else '~'}{key.field.code}")
            elif match != key.wildcard:
                tests.append(_test(key, match))
        if planes:
            tests.append(f"({' & '.join(planes)} & {literal(bits, bits.bit_length())})")
        counted = count_packet(table.counter, str(handle)) if table.counter else ""
        lines.append(f"if ({' && '.join(tests) or '1'}) {{ {_choose(call)} {counted} }} else")
    return lines
