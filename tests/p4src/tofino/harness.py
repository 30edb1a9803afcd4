"""The two switches that play a trace: Intel's model of the chip, and the embedded switch.

The model runs in its `simple_test_harness`, which loads the compiler's binary with no driver. What
a driver would do and the harness cannot is done here with raw writes to the chip's memories.
"""

import json
import re
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from p4src.tofino import stf
from support.simulated.switch import sums_only_build

from netsum_controller.switches.pipeline import MULTICAST, action, key
from netsum_p4runtime import p4runtime
from netsum_protocol import wire
from netsum_softswitch import Device

HARNESSES = {1: "simple_test_harness", 2: "simple_test_harness_tofino2"}
CPU_PORT = 64
"""Pipe 0 alone is loaded, and the ports below this one are the hosts'."""

_REPLICATION = {
    1: (0x61001000000 // 16, 0x61000000000 // 16, 0x27F0000, 8, 4),
    2: (0x66000000000 // 16, 0x67004000000 // 16, 0x4D00000, 4, 5),
}
"""Addresses of pipe 0's index of groups and of the nodes, in 16-byte words. Then the address of the
table of each group's pipes, in bytes, the groups in one of its words, and the bits for each."""
_SRAM_ROWS = 1024
_UNUSED_CELL = ("occupancy", 3)


class Embedded:
    """With maxima and the sparing of words turned off, which a Tofino lacks by design."""

    def __init__(self, words, build=None):
        build = build or sums_only_build(words)
        self._pipeline, self._keys = build.pipeline, set()
        self._device = Device(build.pipeline.info, build.program)
        self.process = self._device.process

    def set(self, entry_key, entry_action):
        kinds = p4runtime.Update
        kind = kinds.MODIFY if entry_key in self._keys else kinds.INSERT
        self._keys.add(entry_key)
        if entry_action is None:
            kind = kinds.DELETE
            self._keys.remove(entry_key)
        self._device.write([self._pipeline.update(kind, entry_key, entry_action)])

    def count(self, name, index):
        cell = {"counter_id": self._pipeline.counter_id(name), "index": {"index": index}}
        (found,) = self._device.read([p4runtime.Entity(counter_entry=cell)])
        return found.counter_entry.data.packet_count


def _pattern(value, mask, bits):
    digits = (str(value >> bit & 1) if mask >> bit & 1 else "*" for bit in reversed(range(bits)))
    return "0b" + "".join(digits)


def _take_constant_entries(context):
    """The harness garbles their masks. They leave the context, and are added at full width."""
    for table in context["tables"]:
        keys = {field["name"]: field for field in table.get("match_key_fields", ())}
        actions = {each["handle"]: each["name"] for each in table.get("actions", ())}
        for entry in table.pop("static_entries", ()):
            match = []
            for field in entry["match_key_fields_values"]:
                name = field["field_name"]
                # It takes a slice's value at its place in the whole field.
                start, bits = keys[name]["start_bit"], keys[name]["bit_width"]
                value, mask = (int(field[part], 0) << start for part in ("value", "mask"))
                match.append(f"{name}:{_pattern(value, mask, start + bits)}")
            given = {p["parameter_name"]: p["value"] for p in entry["action_parameters_values"]}
            called = stf.call(action(actions[entry["action_handle"]], **given))
            row = table["size"] - 1 - entry["priority"]
            yield f"add {table['name']} {row} {' '.join(match)} {called}"


def _replication(generation, groups):
    """Raw writes that program the chip's own replication engine, in the binary's format."""
    index, nodes, pipes, per_word, bits = _REPLICATION[generation]
    memory, registers, row = {}, {}, 1
    for group, replicas in groups.items():
        head = 0
        for port, instance in replicas:
            # A level 2 node with the port, and a level 1 node that names it and the next.
            memory[nodes + row] = 9 | 1 << 7 | 1 << 8 + port
            memory[nodes + row + 1] = 1 | head << 4 | 2 * row << 24 | instance << 48
            head, row = 2 * (row + 1), row + 2
        at = index + group // 4
        memory[at] = memory.get(at, 0) | head << 20 * (group % 4)
        at = pipes + 4 * (group // per_word)
        registers[at] = registers.get(at, 0) | 1 << bits * (group % per_word)
    writes = [
        struct.pack("<3xcQII", b"d", at, 128, 1) + word.to_bytes(16, "little")
        for at, word in memory.items()
    ]
    writes += [struct.pack("<3xcII", b"r", at, word) for at, word in registers.items()]
    return b"".join(writes)


class _Model:
    """The harness can only add entries, so a table that loses or changes one is filled afresh."""

    def __init__(self, chip, context, process, folder):
        self._chip, self._process, self._folder = chip, process, folder
        self._tables = {table["name"]: table for table in context["tables"]}
        self._groups, self._entries, self._rows = {}, {}, {}
        self._pending, self._outdated = [], set()
        self._read = 0

    def set(self, entry_key, entry_action):
        table = entry_key.table
        if table == MULTICAST:
            self._groups[entry_key.match[0][1]] = entry_action.params if entry_action else ()
            self._outdated.add(table)
            return
        if entry_key in self._entries or not self._is_exact(table):
            self._outdated.add(table)
        self._entries[entry_key] = entry_action
        if entry_action is None:
            del self._entries[entry_key]
        elif table not in self._outdated:
            self._pending.append(self._add(entry_key, entry_action))

    def process(self, port, frame):
        self.run(stf.packet_line(CPU_PORT if port == wire.CPU_PORT else port, frame))
        with open(self._folder / "left", encoding="ascii") as log:
            log.seek(self._read)
            left, self._read = [line.split() for line in log.readlines()], log.tell()
        return [(int(number), bytes.fromhex(digits)) for number, digits in left]

    def count(self, name, index):
        """The virtual reading is unreliable. A word that was never written has no physical one."""
        said = "".join(self.run(f"check_counter {name}({index})")).split(f"{name}(virtual")[1]
        found = re.search(r"physical .*packets=(\d+)", said)
        return int(found[1]) if found else 0

    def run(self, *lines):
        """What the harness prints. Only a counter's reading is flushed, so one marks the end."""
        refills = [line for table in sorted(self._outdated) for line in self._refill(table)]
        name, index = _UNUSED_CELL
        lines = (*self._pending, *refills, *lines, "wait", f"check_counter {name}({index})")
        self._pending, self._outdated = [], set()
        self._process.stdin.write("".join(f"{line}\n" for line in lines))
        self._process.stdin.flush()
        said = []
        while not (line := self._process.stdout.readline()).startswith(
            f"counter {name}(virtual {index})"
        ):
            assert line, f"the harness has ended: {(self._folder / 'errors').read_text()}"
            said.append(line)
        return said

    def _is_exact(self, table):
        return all(k["match_type"] == "exact" for k in self._tables[table]["match_key_fields"])

    def _refill(self, table):
        if table == MULTICAST:
            writes = _replication(self._chip.generation, self._groups)
            (self._folder / "multicast.bin").write_bytes(writes)
            return ["load multicast.bin"]
        entries = [entry for entry in self._entries.items() if entry[0].table == table]
        if self._is_exact(table):
            return [*self._wipe(table), *(self._add(*entry) for entry in entries)]
        # Each entry overwrites a row of the TCAM. Rows that are left over get a group of none.
        self._rows[table] = max(len(entries), self._rows.get(table, 0))
        spare = (key("pages", group=0xFFFF), action("map_page"))
        assert table == "pages" or len(entries) == self._rows[table], f"{table} cannot shrink"
        entries += [spare] * (self._rows[table] - len(entries))
        return [self._add(*entry, row) for row, entry in enumerate(entries)]

    def _wipe(self, table):
        for stage in self._tables[table]["match_attributes"]["stage_tables"]:
            for way in stage["ways"]:
                for each in way["memory_resource_allocation"]["memory_units_and_vpns"]:
                    for unit in each["memory_units"]:
                        sram = f"{stage['stage_number']}:{unit}"
                        yield from (f"write_raw_sram {sram}:{row} 0" for row in range(_SRAM_ROWS))

    def _add(self, entry_key, entry_action, row=""):
        given, match = {name: rest for name, *rest in entry_key.match}, []
        for field in self._tables[entry_key.table]["match_key_fields"]:
            name, kind = field["name"], field["match_type"]
            assert kind != "range" or name not in given, "the harness cannot encode a range"
            value, mask = given.get(name, (0, 0))
            if kind != "exact":
                value = _pattern(value, mask, field["bit_width"])
            match.append(f"{name}:{value}")
        return f"add {entry_key.table} {row} {' '.join(match)} {stf.call(entry_action)}"


@contextmanager
def model(chip, output):
    """A chip just out of reset, with the program that the compiler left in output."""
    pipe = output.absolute() / "pipe"
    context = json.loads((pipe / "context.json").read_text())
    constant = list(_take_constant_entries(context))
    command = [HARNESSES[chip.generation], "-l0", pipe / f"{chip.target}.bin"]
    command += ["-l0", "context.json", "--observation-log", "left", "-"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, pipes = Path(scratch), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        (folder / "context.json").write_text(json.dumps(context))
        with (
            open(folder / "errors", "w") as errors,
            subprocess.Popen(command, cwd=folder, stderr=errors, text=True, **pipes) as process,
        ):
            try:
                switch = _Model(chip, context, process, folder)
                # With no frame named, the harness allows any output, and only logs it.
                switch.run(*constant, *(f"expect {port}" for port in range(CPU_PORT + 8)))
                switch.set(key("cpu_ports", port=CPU_PORT), action("from_controller"))
                yield switch
                process.communicate()
            finally:
                process.kill()
        complaints = (folder / "errors").read_text()
        assert not (process.returncode or complaints), f"the harness failed: {complaints}"
