"""A build of the data plane as its P4Info describes it: sizes, and entries to and from messages."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format

from netsum_controller.errors import InvalidError
from netsum_controller.policies.base import PAGE
from netsum_p4runtime import p4info, p4runtime

MULTICAST = "multicast"
"""Multicast groups, as if they were a table: keyed by id, with (port, instance) replicas."""
TABLES = (MULTICAST, "hosts", "addresses", "routes", "pages", "members")
"""What every build has."""
TOFINO_TABLES = ("cpu_ports", "detours")
OPTIONAL_TABLES = (*TOFINO_TABLES, "baselines", "queues", "shedding", "trunks", "parents", "lanes")
_STEPS = (
    (MULTICAST, "addresses"),
    ("hosts", "routes", "pages"),
    *((table,) for table in OPTIONAL_TABLES),
    ("members",),
)
WRITE_STEP = {table: step for step, tables in enumerate(_STEPS) for table in tables}
"""A packet is admitted only once it has somewhere to go. One step's tables share a write."""
_KEPT_UPDATES = 1024


class Key(NamedTuple):
    """A table, and the match of one entry in it."""

    table: str
    match: tuple[tuple[str, int, int | None], ...]
    """(field, value, mask), sorted. An exact field has no mask, and a wildcard is left out.

    A range is (field, low, high).
    """


class Action(NamedTuple):
    """An action, and its parameters."""

    name: str
    params: tuple[tuple[Any, int], ...]
    """(name, value), sorted."""


Entries = dict[Key, Action]


def key(table: str, **fields: int | tuple[int, int]) -> Key:
    """An entry's key. A ternary field is given as (value, mask), and a range as (low, high)."""
    match = [(n, *v) if isinstance(v, tuple) else (n, v, None) for n, v in fields.items()]
    return Key(table, tuple(sorted(field for field in match if field[2] != 0)))


def action(name: str, /, **params: int) -> Action:
    return Action(name, tuple(sorted(params.items())))


def replicas(pairs: list[tuple[int, int]]) -> Action:
    return Action(MULTICAST, tuple(sorted(pairs)))


class Pipeline:
    """A build's P4Info. Tables, actions, counters and registers are found by alias."""

    def __init__(self, info: Any) -> None:
        self.info = info
        self._tables = {t.preamble.alias: t for t in info.tables}
        self._actions = {a.preamble.alias: a for a in info.actions}
        self._counters = {c.preamble.alias: c for c in info.counters}
        self._by_id = {item.preamble.id: item for item in (*info.tables, *info.actions)}
        self._parts = {
            item.preamble.id: {part.name: (part.id, part.bitwidth) for part in _parts(item)}
            for item in self._by_id.values()
        }
        self._ranges = {
            t.preamble.id: {f.name for f in t.match_fields if f.match_type == f.RANGE}
            for t in info.tables
        }
        # P4Runtime wants a priority in such a table, though no two of our entries overlap.
        self._priorities = {
            t.preamble.id: int(any(f.match_type != f.EXACT for f in t.match_fields))
            for t in info.tables
        }
        registers = {r.preamble.alias: r.size for r in info.registers}
        try:
            self.sizes: dict[str, int] = {name: self._tables[name].size for name in TABLES[1:]}
            self.slots: int = registers["slot_bitmap"]
            self.tracker_pages: int = registers["tracker_seq"] // PAGE
            self.groups: int = self._counters["evictions"].size - 1
            self.events_per_group: int = self._counters["events"].size // (self.groups + 1)
            self.counter_id("occupancy")
        except KeyError as error:
            raise InvalidError(f"the P4Info is not netsum's: it has no {error}") from None
        self.sizes |= {n: self._tables[n].size for n in OPTIONAL_TABLES if n in self._tables}
        self.update = lru_cache(_KEPT_UPDATES)(self._update)
        """A P4Runtime Update, not to be changed. All of a group's switches get the same ones."""
        self.words = sum(bool(re.fullmatch(r"w\d+_[01]*", name)) for name in registers)

    @classmethod
    def load(cls, path: Path) -> "Pipeline":
        """Reads a P4Info in protobuf's text format."""
        try:
            text = path.read_text(encoding="utf-8-sig")
            return cls(text_format.Parse(text, p4info.P4Info(), allow_unknown_field=True))
        except (OSError, ValueError, text_format.ParseError) as error:
            raise InvalidError(f"cannot use the P4Info {path}: {error}") from error

    def counter_id(self, alias: str) -> int:
        return int(self._counters[alias].preamble.id)

    def wildcards(self) -> list[Any]:
        """Entities that read every entry that the controller may write."""
        entities = [p4runtime.Entity() for _ in (MULTICAST, *self.sizes)]
        entities[0].packet_replication_engine_entry.multicast_group_entry.SetInParent()
        for entity, name in zip(entities[1:], self.sizes, strict=True):
            entity.table_entry.table_id = self._tables[name].preamble.id
        return entities

    def _update(self, kind: int, entry_key: Key, entry_action: Action | None) -> Any:
        """A deletion has no action."""
        update = p4runtime.Update(type=kind)
        if entry_key.table == MULTICAST:
            group = update.entity.packet_replication_engine_entry.multicast_group_entry
            group.multicast_group_id = entry_key.match[0][1]
            for port, instance in entry_action.params if entry_action else ():
                group.replicas.add(egress_port=port, instance=instance)
            return update
        entry, table = update.entity.table_entry, self._tables[entry_key.table].preamble.id
        entry.table_id, entry.priority = table, self._priorities[table]
        for name, value, mask in entry_key.match:
            number, bits = self._parts[table][name]
            field = entry.match.add(field_id=number)
            if mask is None:
                field.exact.value = _bytes(value, bits)
            elif name in self._ranges[table]:
                field.range.low, field.range.high = _bytes(value, bits), _bytes(mask, bits)
            else:
                field.ternary.value, field.ternary.mask = _bytes(value, bits), _bytes(mask, bits)
        if entry_action:
            call = entry.action.action
            call.action_id = self._actions[entry_action.name].preamble.id
            params, add = self._parts[call.action_id], call.params.add
            for name, value in entry_action.params:
                number, bits = params[name]
                add(param_id=number, value=_bytes(value, bits))
        return update

    def decode(self, entity: Any) -> tuple[Key, Action]:
        """The inverse of update, for an entity read from the switch."""
        if not entity.HasField("table_entry"):
            group = entity.packet_replication_engine_entry.multicast_group_entry
            pairs = [(r.egress_port or _int(r.port), r.instance) for r in group.replicas]
            return key(MULTICAST, id=group.multicast_group_id), replicas(pairs)
        entry, call = entity.table_entry, entity.table_entry.action.action
        table, called = self._by_id[entry.table_id], self._by_id[call.action_id]
        names = {field.id: field.name for field in table.match_fields}
        fields = {names[match.field_id]: _matched(match) for match in entry.match}
        names = {param.id: param.name for param in called.params}
        params = {names[p.param_id]: _int(p.value) for p in call.params}
        return key(table.preamble.alias, **fields), action(called.preamble.alias, **params)


def _matched(match: Any) -> int | tuple[int, int]:
    if match.HasField("exact"):
        return _int(match.exact.value)
    if match.HasField("range"):
        return _int(match.range.low), _int(match.range.high)
    return _int(match.ternary.value), _int(match.ternary.mask)


def _parts(item: Any) -> Any:
    return item.match_fields if isinstance(item, p4info.Table) else item.params


@lru_cache(4096)
def _bytes(value: int, bits: int) -> bytes:
    """Padded to the field's width, since Intel's server takes no other form and all take this.

    A value that is too large is left for the switch to refuse.
    """
    return value.to_bytes((max(bits, value.bit_length()) + 7) // 8, "big")


def _int(value: bytes) -> int:
    return int.from_bytes(value, "big")
