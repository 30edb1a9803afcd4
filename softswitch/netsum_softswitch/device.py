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
from netsum_softswitch.prebuild import translated
from netsum_softswitch.shaping import PRIORITIES, QueueCounts, Shaping
from netsum_softswitch.translator.document import ones
from netsum_softswitch.translator.memory import Register

_ONLY_MODIFIED = ("counter_entry", "direct_counter_entry", "register_entry")


class Device:
    """A switch with no sockets, which runs p4c's BMv2 JSON and takes P4Runtime's entities.

    The program's timestamps count ticks of tick_ns nanoseconds: microseconds, as in BMv2.

    Raises UnsupportedError for a construct it does not implement, and ProgramError for JSON that
    is malformed or that p4info does not describe.
    """

    def __init__(self, p4info: Message, program: bytes, tick_ns: int = 1000) -> None:
        if tick_ns < 1:
            raise ValueError(f"a tick is at least 1 ns, not {tick_ns}")
        translation = translated(program)
        self.core = Core(program, tick_ns)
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
            return self.core.process(port, bytes(frame), 1000 * now_us)

    def shape(self, port: int, shaping: Shaping) -> None:
        """Gives a port a rate and queues. Frames that must wait there come out of release."""
        _check_port(port)
        with self._lock:
            self.core.shape(port, shaping)

    def release(self, now_us: int) -> list[tuple[int, bytes]]:
        """The (port, frame) pairs whose turn in a queue has come."""
        with self._lock:
            return self.core.release(1000 * now_us)

    def wakeup(self) -> int | None:
        """When to call release, or None while no frame waits."""
        with self._lock:
            due_ns = self.core.wakeup()
        return None if due_ns is None else -(-due_ns // 1000)

    def queue_counts(self, port: int, priority: int | None = None) -> QueueCounts:
        """Of one of a port's queues, or of all together. Zeros for a port that has no rate."""
        _check_port(port)
        if priority is not None and not 0 <= priority < PRIORITIES:
            raise ValueError(f"priorities are 0 to {PRIORITIES - 1}, not {priority}")
        return self.core.queue_counts(port, priority)

    def registers(self, name: str) -> list[int]:
        """Every cell of the register with this name, or with this last part of a dotted name."""
        register = self._register(name)
        return self.core.peek(register.block, register.column, range(register.block.rows))

    def flip(self, name: str, index: int, bit: int) -> None:
        """A fault: inverts one bit of a register's cell, between two packets. Bit 0 is lowest."""
        register = self._register(name)
        if not 0 <= bit < register.width:
            raise ValueError(f"{name} has bits 0 to {register.width - 1}, not {bit}")
        self._damage("SS_FLIP", register, index, 1 << bit)

    def stick(self, name: str, index: int, value: int, mask: int | None = None) -> None:
        """A fault: a cell keeps this value, or its bits that are in mask, whatever is written."""
        register = self._register(name)
        mask = ones(register.width) if mask is None else mask
        if (value | mask) & ~ones(register.width):
            raise ValueError(f"the value and the mask must fit the {register.width} bits of {name}")
        self._damage("SS_STICK", register, index, mask, value)

    def unstick(self) -> None:
        """Lets every stuck cell be written again."""
        with self._lock:
            self.core.stage("SS_UNSTICK", [])
            self.core.commit()

    def _register(self, name: str) -> Register:
        known = self._memory.registers
        names = [name] if name in known else [full for full in known if full.endswith(f".{name}")]
        if len(names) != 1:
            raise KeyError(f"{len(names)} registers are named {name!r}")
        return known[names[0]]

    def _damage(self, command: str, register: Register, index: int, *operands: int) -> None:
        block = register.block
        if not 0 <= index < block.rows:
            raise ValueError(f"the register has cells 0 to {block.rows - 1}, not {index}")
        start = block.address(index, register.column)
        columns = [operand.to_bytes(block.cell_bytes, "little") for operand in operands]
        with self._lock:
            for at, each in enumerate(zip(*columns, strict=True)):
                self.core.stage(command, [start + at, *each])
            self.core.commit()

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
