"""Table entries and their direct counters. Every check is made here; the C only stores."""

from collections.abc import Iterator
from dataclasses import dataclass

from netsum_p4runtime import p4runtime
from netsum_softswitch.entities.arrays import read_counts, write_counts
from netsum_softswitch.entities.schema import Schema
from netsum_softswitch.entities.values import DELETE, INSERT, MODIFY, Message, invalid
from netsum_softswitch.errors import RequestError
from netsum_softswitch.native import Core, words
from netsum_softswitch.translator.matching import packed_data
from netsum_softswitch.translator.memory import Block
from netsum_softswitch.translator.tables import MAX_ENTRIES, Call, Entry, Table


@dataclass(frozen=True)
class _Stored:
    entry: Entry
    handle: int
    metadata: bytes = b""
    controller_metadata: int = 0


def stage_default(core: Core, table: Table, call: Call | None) -> None:
    unmatched = [0] * (table.key_words + 2 * table.ranges)
    core.stage("SS_DEFAULT", [table.index, *_entry_words(table, 0, 0, call, unmatched)])


def _entry_words(
    table: Table, handle: int, precedence: int, call: Call | None, key: list[int]
) -> list[int]:
    data = words(packed_data(call) if call else 0, table.data_words)
    return [0, 0, handle, precedence, call.action.index if call else 0, *key, *data]


class TableEntries:
    """One table's entries, as P4Runtime reads and writes them."""

    def __init__(self, core: Core, table: Table, schema: Schema) -> None:
        self.table = table
        self._core = core
        self._schema = schema
        self._default = table.default
        self._stored = {
            (e.matches, e.priority): _Stored(e, at) for at, e in enumerate(table.entries)
        }
        self._free_handles: list[int] = []

    def write(self, kind: int, message: Message) -> None:
        table = self.table
        if message.idle_timeout_ns or message.HasField("meter_config"):
            raise invalid(f"{table.name} has no idle timeout and no meter")
        if message.is_default_action:
            self._write_default(kind, message)
            return
        if table.entries:
            raise RequestError("PERMISSION_DENIED", f"the entries of {table.name} are constant")
        identity = self._schema.identity(message)
        old = self._stored.get(identity)
        if kind == INSERT and old:
            raise RequestError("ALREADY_EXISTS", f"{table.name} already has this entry")
        if kind != INSERT and not old:
            raise RequestError("NOT_FOUND", f"{table.name} has no such entry")
        if old and kind == DELETE:
            self._core.stage("SS_DELETE", (table.index, old.handle))
            self._free_handles.append(self._stored.pop(identity).handle)
            return
        entry = Entry(identity[0], self._schema.call(message), identity[1])
        counted = message.HasField("counter_data")
        counter = self._counter() if counted or table.counter else None
        if old:
            handle = old.handle
            self._core.stage("SS_DELETE", (table.index, handle))
        elif len(self._stored) < table.capacity:
            handle = self._free_handles.pop() if self._free_handles else len(self._stored)
        else:
            raise RequestError(
                "RESOURCE_EXHAUSTED", f"{table.name} is full: {table.capacity} entries"
            )
        self._stage_insert(entry, handle)
        self._stored[identity] = _Stored(
            entry, handle, message.metadata, message.controller_metadata
        )
        if counter and (counted or not old):
            write_counts(self._core, counter, range(handle, handle + 1), message.counter_data)

    def _stage_insert(self, entry: Entry, handle: int) -> None:
        table, values, masks, ends = self.table, 0, 0, []
        for key, (first, second) in zip(table.keys, entry.matches, strict=True):
            if key.kind == "range":
                ends += [first, second]
            else:
                values |= (first & key.mask) << key.offset
                masks |= second << key.offset
        # Between equals the lower handle wins, as in BMv2.
        precedence = (table.precedence(entry) + 1) * MAX_ENTRIES - handle
        key_words = [*words(values, table.key_words), *ends]
        stored = _entry_words(table, handle, precedence, entry.call, key_words)
        self._core.stage("SS_INSERT", [table.index, *words(masks, table.key_words), *stored])

    def _write_default(self, kind: int, message: Message) -> None:
        table = self.table
        if kind != MODIFY or message.match or message.priority or message.HasField("counter_data"):
            raise invalid("a default entry is only modified, and has no match, priority or counter")
        if table.constant_default:
            raise RequestError("PERMISSION_DENIED", f"the default of {table.name} is constant")
        self._default = self._schema.call(message) if message.HasField("action") else table.default
        stage_default(self._core, table, self._default)

    def _select(self, message: Message) -> list[_Stored]:
        if message.match:
            found = self._stored.get(self._schema.identity(message))
            return [found] if found else []
        return [s for s in self._stored.values() if message.priority in (0, s.entry.priority)]

    def read(self, message: Message) -> Iterator[Message]:
        if message.is_default_action:
            found = p4runtime.TableEntry(table_id=self._schema.id, is_default_action=True)
            if self._default:
                self._schema.add_call(found, self._default)
            yield p4runtime.Entity(table_entry=found)
            return
        for stored in self._select(message):
            found = self._schema.key_message(stored.entry)
            self._schema.add_call(found, stored.entry.call)
            if message.action.action.action_id not in (0, found.action.action.action_id):
                continue
            found.metadata, found.controller_metadata = stored.metadata, stored.controller_metadata
            found.is_const = bool(self.table.entries)
            if self.table.counter and message.HasField("counter_data"):
                found.counter_data.CopyFrom(self._counts(stored))
            yield p4runtime.Entity(table_entry=found)

    def _counter(self) -> Block:
        if not self.table.counter:
            raise invalid(f"{self.table.name} has no direct counter")
        return self.table.counter

    def _counts(self, stored: _Stored) -> Message:
        rows = range(stored.handle, stored.handle + 1)
        return p4runtime.CounterData(**read_counts(self._core, self._counter(), rows)[0])

    def read_counters(self, message: Message) -> Iterator[Message]:
        self._counter()
        if message.is_default_action:
            raise RequestError("UNIMPLEMENTED", "default entries are not counted")
        for stored in self._select(message):
            key = self._schema.key_message(stored.entry)
            found = {"table_entry": key, "data": self._counts(stored)}
            yield p4runtime.Entity(direct_counter_entry=found)

    def write_counter(self, message: Message) -> None:
        stored = self._stored.get(self._schema.identity(message.table_entry))
        if not stored:
            raise RequestError("NOT_FOUND", f"{self.table.name} has no such entry")
        write_counts(
            self._core, self._counter(), range(stored.handle, stored.handle + 1), message.data
        )
