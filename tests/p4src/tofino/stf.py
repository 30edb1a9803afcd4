"""Traces in STF, p4c's format for packet tests: what a switch was given, and what it gave.

    add TABLE FIELD:VALUE ... ACTION(PARAMETER:VALUE,...)   inserts an entry, or replaces it
    remove TABLE FIELD:VALUE ...
    packet PORT FRAME
    expect PORT FRAME                                       all that left, in the order of ports
    check_counter NAME(INDEX) packets == COUNT

Entries go by name, since each build numbers its tables in its own way. A multicast group is an
entry too, with PORT:INSTANCE for parameters. The controller's port is the embedded switch's.
"""

from netsum_controller.switches.pipeline import MULTICAST, Action, Key


def entry_line(key, action):
    """With no action, the entry's removal."""
    match = [f"{n}:{value}" + (f"&&&{mask}" if mask else "") for n, value, mask in key.match]
    if action is None:
        return " ".join(["remove", key.table, *match])
    return " ".join(["add", key.table, *match, call(action)])


def call(action):
    return f"{action.name}({','.join(f'{name}:{value}' for name, value in action.params)})"


def packet_line(port, frame):
    return f"packet {port} {frame.hex()}"


def counter_line(name, index, count=0):
    return f"check_counter {name}({index}) packets == {count}"


def entry(line):
    """The inverse of entry_line."""
    command, table, *fields = line.split()
    action = None
    if command == "add":
        name, given = fields.pop().rstrip(")").split("(")
        pairs = [pair.split(":") for pair in given.split(",") if pair]
        named = int if table == MULTICAST else str
        action = Action(name, tuple((named(n), int(value)) for n, value in pairs))
    match = []
    for field in fields:
        name, value, *mask = field.replace("&&&", ":").split(":")
        match.append((name, int(value), int(mask[0]) if mask else None))
    return Key(table, tuple(match)), action


def counter(line):
    """The inverse of counter_line."""
    _, cell, _, _, count = line.split()
    name, index = cell.rstrip(")").split("(")
    return name, int(index), int(count)


def play(switch, lines):
    """The trace of this switch: the same input, with its own frames and counts."""
    trace = []
    for line in lines:
        command, *rest = line.split()
        if command == "packet":
            left = switch.process(int(rest[0]), bytes.fromhex(rest[1]))
            trace += [line, *(f"expect {port} {frame.hex()}" for port, frame in sorted(left))]
        elif command == "check_counter":
            name, index, _ = counter(line)
            trace.append(counter_line(name, index, switch.count(name, index)))
        elif command != "expect":
            switch.set(*entry(line))
            trace.append(line)
    return trace


def assert_same(trace, expected):
    cause = None
    for number, (ours, theirs) in enumerate(zip(trace, expected, strict=False), 1):
        assert ours == theirs, f"line {number} differs:\n{ours}\n{theirs}\nafter\n{cause}"
        cause = ours if ours.startswith("packet") else cause
    assert len(trace) == len(expected), f"one trace ends early, after\n{cause}"
