"""Indirect counters and registers. An entry with no index means every cell."""

from collections.abc import Iterator

from netsum_p4runtime import LOAD_COUNTER, p4runtime
from netsum_softswitch.entities.values import Message, by_id, decode, encode, in_program, selected
from netsum_softswitch.errors import RequestError
from netsum_softswitch.native import Core
from netsum_softswitch.translator.document import ones
from netsum_softswitch.translator.memory import Block, StateLayout

_COUNTS = ("packet_count", "byte_count")


def read_counts(core: Core, counter: Block, rows: range) -> list[dict[str, int]]:
    packets, sizes = (core.peek(counter, column, rows) for column in range(len(_COUNTS)))
    return [
        {"packet_count": count & ones(63), "byte_count": size & ones(63)}
        for count, size in zip(packets, sizes, strict=True)
    ]


def write_counts(core: Core, counter: Block, rows: range, data: Message) -> None:
    for column, name in enumerate(_COUNTS):
        core.fill(counter, column, rows, getattr(data, name))


def _rows(message: Message, size: int) -> range:
    if not message.HasField("index"):
        return range(size)
    index = message.index.index
    if not 0 <= index < size:
        code = "INVALID_ARGUMENT" if index < 0 else "OUT_OF_RANGE"
        raise RequestError(code, f"index {index} is outside an array of {size}")
    return range(index, index + 1)


class Counters:
    """A program's indirect counters and the switch's load, as P4Runtime reads and writes them."""

    def __init__(self, core: Core, info: Message, memory: StateLayout) -> None:
        self._core = core
        self._blocks = {
            each.preamble.id: in_program(memory.counters, each.preamble.name, "counter")
            for each in info.counters
        }

    def write(self, message: Message) -> None:
        block = by_id(self._blocks, message.counter_id, "counter")
        write_counts(self._core, block, _rows(message, block.rows), message.data)

    def read(self, message: Message) -> Iterator[Message]:
        if message.counter_id == LOAD_COUNTER:
            times = self._core.load()
            for index in _rows(message, len(times)):
                data = {"packet_count": times[index] // 1000}
                cell = {"counter_id": LOAD_COUNTER, "index": {"index": index}, "data": data}
                yield p4runtime.Entity(counter_entry=cell)
            return
        for counter_id, block in selected(self._blocks, message.counter_id, "counter").items():
            rows = _rows(message, block.rows)
            for index, counts in zip(rows, read_counts(self._core, block, rows), strict=True):
                found = {"counter_id": counter_id, "index": {"index": index}, "data": counts}
                yield p4runtime.Entity(counter_entry=found)


class Registers:
    """A program's registers, as P4Runtime reads and writes them."""

    def __init__(self, core: Core, info: Message, memory: StateLayout) -> None:
        self._core = core
        self._registers = {
            each.preamble.id: in_program(memory.registers, each.preamble.name, "register")
            for each in info.registers
        }

    def write(self, message: Message) -> None:
        register = by_id(self._registers, message.register_id, "register")
        value = decode(message.data.bitstring, register.width, "the register's bitstring")
        self._core.fill(register.block, register.column, _rows(message, register.block.rows), value)

    def read(self, message: Message) -> Iterator[Message]:
        for each, register in selected(self._registers, message.register_id, "register").items():
            rows = _rows(message, register.block.rows)
            values = self._core.peek(register.block, register.column, rows)
            for index, value in zip(rows, values, strict=True):
                data = {"bitstring": encode(value)}
                found = {"register_id": each, "index": {"index": index}, "data": data}
                yield p4runtime.Entity(register_entry=found)
