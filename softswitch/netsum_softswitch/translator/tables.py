"""What the generated C and the control plane agree on about a table.

Keys and action data are packed into 64-bit words, lowest first. c/pipeline.h has the entry layout.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from netsum_softswitch.errors import ProgramError, UnsupportedError
from netsum_softswitch.translator.document import Json, named, natural, number, ones, width_of
from netsum_softswitch.translator.headers import Field, Headers
from netsum_softswitch.translator.memory import StateLayout

MAX_ENTRIES = 1 << 24
_MATCH_KINDS = ("exact", "lpm", "ternary", "optional", "range")

Match = tuple[int, int]
"""A value and a mask, or for a range its two ends."""


@dataclass(frozen=True)
class Key:
    """One match field of a table."""

    name: str
    kind: str
    field: Field
    mask: int
    offset: int
    """In bits, among the masked words. A range has a word of its own after those."""

    @property
    def wildcard(self) -> Match:
        return (0, ones(self.field.width)) if self.kind == "range" else (0, 0)

    def prefix(self, length: int) -> int:
        return ones(length) << self.field.width - length


@dataclass(frozen=True)
class Parameter:
    """One parameter of an action, and its place in an entry's data."""

    name: str
    width: int
    offset: int


@dataclass(frozen=True, eq=False)
class Action:
    """An action that a table may run."""

    name: str
    index: int
    """Counts from 1 within the table. 0 is no action."""
    parameters: tuple[Parameter, ...]
    words: int
    primitives: Json


@dataclass(frozen=True)
class Call:
    """An action with its arguments."""

    action: Action
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Entry:
    """A table entry."""

    matches: tuple[Match, ...]
    call: Call
    priority: int
    """The highest wins, as in P4Runtime. In the JSON the lowest does."""


def _pack(widths: Iterable[int]) -> tuple[list[int], int]:
    """Bit offsets at which only a value over 64 bits crosses a word, and the words used."""
    offsets, bit = [], 0
    for width in widths:
        if bit % 64 + width > 64:
            bit += -bit % 64
        offsets.append(bit)
        bit += width
    return offsets, -(-bit // 64)


class Table:
    """A match-action table."""

    def __init__(
        self,
        spec: Json,
        index: int,
        actions: dict[int, Json],
        headers: Headers,
        memory: StateLayout,
    ) -> None:
        self.name: str = spec["name"]
        self.index = index
        if spec["type"] != "simple":
            raise UnsupportedError(f"action profiles and selectors (table {self.name})")
        if spec.get("support_timeout"):
            raise UnsupportedError(f"idle timeouts (table {self.name})")
        self._read_keys(spec["key"], headers)
        self.actions = {
            each: _action(named(actions, each, "action"), at)
            for at, each in enumerate(spec["action_ids"], 1)
        }
        self.data_words = max((action.words for action in self.actions.values()), default=0)
        default = spec.get("default_entry")
        self.default = self._call(default) if default and "action_data" in default else None
        self.constant_default = bool(self.default and default.get("action_entry_const"))
        rows = spec.get("entries", ())
        last = max(
            (natural(row.get("priority", 0), "a priority", 1 << 30) for row in rows), default=0
        )
        self.entries = [self._entry(row, last) for row in rows]
        """From the program. As in BMv2, a table that has some takes no others."""
        size = natural(spec["max_size"], f"a size for table {self.name}", MAX_ENTRIES)
        self.capacity = size if self.keys and not self.entries else 0
        counted = self.name in memory.direct_counters.values()
        self.counter = memory.counter(len(self.entries) or self.capacity) if counted else None

    def _read_keys(self, specs: Json, headers: Headers) -> None:
        fields = [headers.field(spec["target"]) for spec in specs]
        kinds = [spec["match_type"] for spec in specs]
        widths = (0 if k == "range" else f.width for k, f in zip(kinds, fields, strict=True))
        offsets, self.key_words = _pack(widths)
        self.keys: list[Key] = []
        for spec, kind, field, offset in zip(specs, kinds, fields, offsets, strict=True):
            if kind not in _MATCH_KINDS:
                raise UnsupportedError(f"the match kind {kind} (table {self.name})")
            if kind == "range" and field.width > 64:
                raise UnsupportedError(f"range keys over 64 bits (table {self.name})")
            mask = ones(field.width) & (number(spec["mask"]) if spec.get("mask") else -1)
            self.keys.append(Key(spec.get("name", ""), kind, field, mask, offset))
        self.ranges = kinds.count("range")
        self.prioritised = not set(kinds) <= {"exact", "lpm"}

    def precedence(self, entry: Entry) -> int:
        """Of the entries that match, the highest wins: by priority, or else by prefix length."""
        if self.prioritised:
            return entry.priority
        return sum(mask.bit_count() for _, mask in entry.matches)

    def _call(self, spec: Json) -> Call:
        action = named(self.actions, spec["action_id"], f"action in table {self.name} with id")
        pairs = zip(spec["action_data"], action.parameters, strict=True)
        return Call(action, tuple(number(text) & ones(p.width) for text, p in pairs))

    def _entry(self, spec: Json, last: int) -> Entry:
        matches = tuple(_match(*pair) for pair in zip(self.keys, spec["match_key"], strict=True))
        priority = last + 1 - spec["priority"] if self.prioritised else 0
        return Entry(matches, self._call(spec["action_entry"]), priority)


def _action(spec: Json, index: int) -> Action:
    names = [parameter["name"] for parameter in spec["runtime_data"]]
    widths = [width_of(p["bitwidth"], p["name"]) for p in spec["runtime_data"]]
    offsets, words = _pack(widths)
    parameters = tuple(map(Parameter, names, widths, offsets))
    return Action(spec["name"], index, parameters, words, spec["primitives"])


def _match(key: Key, spec: Json) -> Match:
    kind, every = spec["match_type"], ones(key.field.width)
    if (kind == "range") != (key.kind == "range"):
        raise ProgramError(f"an entry matches the {key.kind} key {key.name} as {kind}")
    if kind == "range":
        return number(spec["start"]) & every, number(spec["end"]) & every
    if kind == "lpm":
        mask = key.prefix(natural(spec["prefix_length"], "a prefix length", key.field.width))
    else:
        mask = number(spec["mask"]) & every if "mask" in spec else every
    return number(spec["key"]) & mask, mask
