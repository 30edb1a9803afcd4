"""A loaded program, with no sockets, threads or clock."""

import threading
from collections.abc import Iterable, Iterator

from netsum_softswitch.entities.arrays import Counters, Registers
from netsum_softswitch.entities.multicast import PORTS, MulticastGroups
from netsum_softswitch.entities.schema import Schema
from netsum_softswitch.entities.tables import TableEntries, stage_default
from netsum_softswitch.entities.values import (
    DELETE,
    INSERT,
    MODIFY,
    Message,
    by_id,
    in_program,
    invalid,
    selected,
)
from netsum_softswitch.errors import RequestError, WriteError
from netsum_softswitch.native import Core
from netsum_softswitch.shaping import Shaping
from netsum_softswitch.translator import translate

_ONLY_MODIFIED = ("counter_entry", "direct_counter_entry", "register_entry")


class Device:
    """Runs p4c's BMv2 JSON for v1model, and takes P4Runtime's entities as p4info names them.

    Raises UnsupportedError for a construct it does not implement, and ProgramError for JSON that
    is malformed or that p4info does not describe.
    """

    def __init__(self, p4info: Message, program: bytes) -> None:
        translation = translate(program)
        self.core = Core(program)
        self._lock = threading.Lock()
        self._memory = translation.memory
        actions = {action.preamble.id: action for action in p4info.actions}
        self._tables: dict[int, TableEntries] = {}
        for info in p4info.tables:
            table = in_program(translation.tables, info.preamble.name, "table")
            schema = Schema(info, actions, table)
            self._tables[schema.id] = TableEntries(self.core, table, schema)
        self._counters = Counters(self.core, p4info, self._memory)
        self._registers = Registers(self.core, p4info, self._memory)
        self._groups = MulticastGroups(self.core)
        for table in translation.tables.values():
            stage_default(self.core, table, table.default)
        self.core.commit()

    def process(self, port: int, frame: bytes, now_us: int = 0) -> list[tuple[int, bytes]]:
        """The (port, frame) pairs that leave when frame arrives. now_us feeds the timestamps."""
        _check_port(port)
        with self._lock:
            return self.core.process(port, bytes(frame), now_us)

    def shape(self, port: int, shaping: Shaping) -> None:
        """Gives a port a rate and a queue. Frames that must wait there come out of release."""
        _check_port(port)
        with self._lock:
            self.core.shape(port, shaping)

    def release(self, now_us: int) -> list[tuple[int, bytes]]:
        """The (port, frame) pairs whose turn in a queue has come."""
        with self._lock:
            return self.core.release(now_us)

    def wakeup(self) -> int | None:
        """When to call release, or None while no frame waits."""
        with self._lock:
            return self.core.wakeup()

    def registers(self, name: str) -> list[int]:
        """Every cell of the register with this name, or with this last part of a dotted name."""
        known = self._memory.registers
        names = [name] if name in known else [full for full in known if full.endswith(f".{name}")]
        if len(names) != 1:
            raise KeyError(f"{len(names)} registers are named {name!r}")
        register = known[names[0]]
        return self.core.peek(register.block, register.column, range(register.block.rows))

    def write(self, updates: Iterable[Message]) -> None:
        """Applies the updates in order, all between two packets.

        Raises WriteError, which says which updates failed and why, after applying the others.
        """
        batch, failures = list(updates), {}
        with self._lock:
            try:
                for at, update in enumerate(batch):
                    try:
                        self._write(update.type, *_unwrap(update.entity))
                    except RequestError as error:
                        failures[at] = error
            finally:
                self.core.commit()
        if failures:
            raise WriteError(failures, len(batch))

    def read(self, entities: Iterable[Message]) -> list[Message]:
        """The entities that match these, wildcards included. Raises RequestError."""
        with self._lock:
            return [found for entity in entities for found in self._read(*_unwrap(entity))]

    def _write(self, kind: int, name: str, message: Message) -> None:
        if kind not in (INSERT, MODIFY, DELETE):
            raise invalid("the update has no type")
        if name in _ONLY_MODIFIED and kind != MODIFY:
            raise invalid(f"a {name} can only be modified")
        if name == "table_entry":
            by_id(self._tables, message.table_id, "table").write(kind, message)
        elif name == "direct_counter_entry":
            by_id(self._tables, message.table_entry.table_id, "table").write_counter(message)
        elif name == "counter_entry":
            self._counters.write(message)
        elif name == "register_entry":
            self._registers.write(message)
        else:
            self._groups.write(kind, message)

    def _read(self, name: str, message: Message) -> Iterator[Message]:
        if name == "table_entry":
            for entries in selected(self._tables, message.table_id, "table").values():
                yield from entries.read(message)
        elif name == "direct_counter_entry":
            wanted = message.table_entry
            for entries in selected(self._tables, wanted.table_id, "table").values():
                if wanted.table_id or entries.table.counter:
                    yield from entries.read_counters(wanted)
        elif name == "counter_entry":
            yield from self._counters.read(message)
        elif name == "register_entry":
            yield from self._registers.read(message)
        else:
            yield from self._groups.read(message)


def _check_port(port: int) -> None:
    if not 0 <= port < PORTS:
        raise ValueError(f"ports are 0 to {PORTS - 1}, not {port}")


def _unwrap(entity: Message) -> tuple[str, Message]:
    name = entity.WhichOneof("entity")
    if name is None:
        raise invalid("the entity is empty")
    if name not in ("table_entry", "packet_replication_engine_entry", *_ONLY_MODIFIED):
        raise RequestError("UNIMPLEMENTED", f"the embedded switch has no {name}")
    return name, getattr(entity, name)
