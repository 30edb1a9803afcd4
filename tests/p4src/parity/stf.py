"""Runs a script in STF, the language of p4c's packet tests, on the embedded switch."""

import re
from collections import defaultdict

from softswitch.programs import INSERT, MODIFY, multicast, shortest, update

from netsum_p4runtime import p4runtime
from netsum_softswitch import Device

_DIGIT_BITS = {"0x": 4, "0o": 3, "0b": 1}
_CALL = re.compile(r"(.*?)([\w.]+)\s*\((.*)\)")
_PAIR = re.compile(r"([^\s:,]+)\s*:\s*([^\s,]+)")


def _named(things, name, full_name=lambda thing: thing.preamble.name):
    """STF may leave out the start of a dotted name."""
    exact = [thing for thing in things if full_name(thing) == name]
    (found,) = exact or [thing for thing in things if full_name(thing).endswith(f".{name}")]
    return found


def _match(field, text):
    """A number may have * for some digits, and a prefix may have its length after a slash."""
    text, _, length = text.partition("/")
    value, bits = int(text.replace("*", "0"), 0), _DIGIT_BITS.get(text[:2])
    mask = (1 << field.bitwidth) - 1
    if bits:
        mask &= int("".join(("0" if digit == "*" else "1") * bits for digit in text[2:]), 2)
    kind = field.MatchType.Name(field.match_type).lower()
    match = {"value": shortest(value)}
    if kind == "ternary":
        match["mask"] = shortest(mask)
    elif kind == "lpm":
        match["prefix_len"] = mask = int(length) if length else mask.bit_count()
    # P4Runtime states a wildcard by leaving the field out.
    return [{"field_id": field.id, kind: match}] if mask else []


class Script:
    """Each public method but run is the statement of that name."""

    def __init__(self, info, program):
        self._info = info
        self._device = Device(info, program)
        self._expected, self._left = defaultdict(list), defaultdict(list)
        self._nodes, self._groups = [], {}

    def run(self, text):
        """Asserts that each port gave the packets that the script expects, and no others."""
        for line in text.splitlines():
            if words := line.partition("#")[0].split():
                getattr(self, words[0].lower())(*words[1:])
        for port in sorted({*self._expected, *self._left}):
            patterns, packets = self._expected[port], self._left[port]
            # An expectation with no bytes lets the port give anything.
            if "" in patterns:
                continue
            assert len(packets) == len(patterns), f"port {port} gave {packets}, not {patterns}"
            for pattern, packet in zip(patterns, packets, strict=True):
                assert re.match(pattern, packet), f"port {port} gave {packet}, not {pattern}"

    def packet(self, port, *digits):
        for egress, frame in self._device.process(int(port), bytes.fromhex("".join(digits))):
            self._left[egress].append(frame.hex())

    def expect(self, port, *digits):
        self._expected[int(port)].append("".join(digits).lower().replace("*", "."))

    def add(self, name, *words):
        table = _named(self._info.tables, name)
        keys, action_name, arguments = _CALL.match(" ".join(words)).groups()
        entry = p4runtime.TableEntry(table_id=table.preamble.id)
        for key, text in _PAIR.findall(keys):
            field = _named(table.match_fields, re.sub(r"\$(\d+)", r"[\1]", key), lambda f: f.name)
            for match in _match(field, text):
                entry.match.add(**match)
        if any(field.match_type not in (field.EXACT, field.LPM) for field in table.match_fields):
            entry.priority = 1 + (int(words[0]) if words[0].isdecimal() else 0)
        allowed = {reference.id for reference in table.action_refs}
        action = _named([a for a in self._info.actions if a.preamble.id in allowed], action_name)
        entry.action.action.action_id = action.preamble.id
        for parameter, text in _PAIR.findall(arguments):
            number = _named(action.params, parameter, lambda p: p.name).id
            entry.action.action.params.add(param_id=number, value=shortest(int(text, 0)))
        self._device.write([update(INSERT, table_entry=entry)])

    def mc_mgrp_create(self, group):
        self._groups[group] = []
        self._device.write([multicast(INSERT, int(group))])

    def mc_node_create(self, instance, *ports):
        self._nodes.append([(int(port), int(instance)) for port in ports])

    def mc_node_associate(self, group, node):
        self._groups[group] += self._nodes[int(node)]
        self._device.write([multicast(MODIFY, int(group), self._groups[group])])

    def register_write(self, name, index, value):
        self._fill(name, int(value, 0), index={"index": int(index)})

    def register_reset(self, name):
        self._fill(name, 0)

    def register_read(self, name, index):
        """BMv2 only prints the value."""

    def wait(self):
        """Each packet is done before the next statement."""

    def _fill(self, name, value, **where):
        register = _named(self._info.registers, name).preamble.id
        entry = {"register_id": register, "data": {"bitstring": shortest(value)}, **where}
        self._device.write([update(MODIFY, register_entry=entry)])
