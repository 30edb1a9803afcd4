"""Lays out registers and counters in one block of lazily zeroed memory, struct state."""

from collections import defaultdict
from dataclasses import dataclass

from netsum_softswitch.errors import UnsupportedError
from netsum_softswitch.translator.document import Json, natural, width_of

CACHE_LINE = 64
MAX_CELLS = 1 << 28
MAX_BYTES = 1 << 34


@dataclass(eq=False)
class Block:
    """A two-dimensional array of cells."""

    name: str
    offset: int
    rows: int
    columns: int
    cell_bytes: int
    skew: int = 0
    """Bytes between offset and the first cell."""
    base: str = "state"
    """The struct state that holds it. Each thread has its own counters."""

    @property
    def code(self) -> str:
        return f"{self.base}->{self.name}"

    @property
    def stride(self) -> int:
        return self.columns * self.cell_bytes

    def align(self, column: int) -> None:
        """Starts this column on a cache line, so that no vector of a loop from it spans two."""
        self.skew = -column * self.cell_bytes % CACHE_LINE

    def address(self, row: int, column: int) -> int:
        return self.offset + self.skew + row * self.stride + column * self.cell_bytes

    def members(self) -> str:
        """In struct state. Their size does not depend on the skew."""
        return (
            f"_Alignas({CACHE_LINE}) u8 before_{self.name}[{self.skew}]; "
            f"u{self.cell_bytes * 8} {self.name}[{self.rows}][{self.columns}]; "
            f"u8 after_{self.name}[{CACHE_LINE - self.skew}];"
        )


@dataclass(eq=False)
class Register:
    """A register array, which is one column of a block."""

    block: Block
    column: int
    width: int
    step: str = ""
    """What a rolled loop adds to the column."""

    def cell(self, index: str) -> str:
        return f"{self.block.code}[{index}][{self.column}{self.step}]"


class StateLayout:
    """The places of a program's registers and counters in struct state."""

    def __init__(self, document: Json) -> None:
        self.size = 0
        self.blocks: list[Block] = []
        self.registers: dict[str, Register] = {}
        self._lay_out_registers(document)
        self.counters = {
            spec["name"]: self.counter(natural(spec["size"], "a counter's size", MAX_CELLS))
            for spec in document.get("counter_arrays", ())
            if not spec.get("is_direct")
        }
        self.direct_counters = {
            spec["name"]: spec["binding"]
            for spec in document.get("counter_arrays", ())
            if spec.get("is_direct")
        }

    def counter(self, size: int) -> Block:
        """Rows of packets and bytes."""
        block = self._block(size, 2, 8)
        block.base = "counters"
        return block

    def _block(self, rows: int, columns: int, cell_bytes: int) -> Block:
        block = Block(f"m{len(self.blocks)}", self.size, rows, columns, cell_bytes)
        self.blocks.append(block)
        self.size += _round_up(rows * block.stride, CACHE_LINE) + CACHE_LINE
        if self.size > MAX_BYTES:
            raise UnsupportedError(f"over {MAX_BYTES >> 30} GiB of registers and counters")
        return block

    def _lay_out_registers(self, document: Json) -> None:
        """Registers of one shape that the same actions use share rows, in order of first use."""
        users: dict[str, set[int]] = defaultdict(set)
        for at, action in enumerate(document["actions"]):
            for primitive in action["primitives"]:
                for parameter in primitive["parameters"]:
                    if parameter["type"] == "register_array":
                        users[parameter["value"]].add(at)
        first_use = {name: at for at, name in enumerate(users)}
        families: dict[tuple[int, int, frozenset[int]], list[str]] = defaultdict(list)
        for spec in document.get("register_arrays", ()):
            name = spec["name"]
            size = natural(spec["size"], f"a size for register {name}", MAX_CELLS)
            families[size, width_of(spec["bitwidth"], name), frozenset(users[name])].append(name)
        for (size, width, _), names in families.items():
            cell_bytes = next(n for n in (1, 2, 4, 8, 16) if width <= 8 * n)
            columns = len(names)
            if columns * cell_bytes > CACHE_LINE:
                columns = _round_up(columns, CACHE_LINE // cell_bytes)
            block = self._block(size, columns, cell_bytes)
            for column, name in enumerate(sorted(names, key=lambda n: first_use.get(n, 0))):
                self.registers[name] = Register(block, column, width)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
