import random

import pytest
from softswitch.programs import (
    DELETE,
    INSERT,
    MODIFY,
    Program,
    assign,
    entry,
    exact,
    multicast,
    pack,
    ref,
    shortest,
    update,
)

from netsum_p4runtime import p4runtime
from netsum_softswitch import WriteError

EXACT, LPM, MIXED, CONSTANT = 1, 2, 3, 4
FIELDS = {"wide": 128, "a": 8, "b": 8, "out1": 8, "out2": 8, "out3": 8, "out4": 8}
# In order of precedence: (value, mask, result). The single bits are merged into one test.
ROWS = [(0x30, 0xF0, 1), (0x01, 0x01, 2), (0x02, 0x02, 2), (0x00, 0x04, 3), (0x00, 0x08, 3)]


@pytest.fixture
def device():
    program = Program(**FIELDS)

    def table(number, *keys, **spec):
        program.table([assign(f"h.out{number}", ref("runtime_data", 0))], keys, 8, **spec)

    table(EXACT, ("exact", "h.wide"), max_size=4)
    table(LPM, ("lpm", "h.a"))
    table(MIXED, ("ternary", "h.a"), ("range", "h.b"))
    rows = [
        {
            "match_key": [{"match_type": "ternary", "key": hex(value), "mask": hex(mask)}],
            "action_entry": {"action_id": CONSTANT, "action_data": [hex(result)]},
            "priority": priority,
        }
        for priority, (value, mask, result) in enumerate(ROWS, 1)
    ]
    table(CONSTANT, ("ternary", "h.a"), entries=rows)
    program.json["counter_arrays"].append({"name": "hits", "is_direct": True, "binding": "table1"})
    return program.device()


def chosen(device, table, wide=0, a=0, b=0):
    ((_, frame),) = device.process(1, pack(FIELDS.values(), (wide, a, b, 0, 0, 0, 0)))
    return frame[17 + table]


def write(device, kind, *entries):
    device.write(update(kind, table_entry=each) for each in entries)


def read(device, **wanted):
    return [found.table_entry for found in device.read([p4runtime.Entity(table_entry=wanted)])]


def ternary(value, mask):
    return {"ternary": {"value": shortest(value), "mask": shortest(mask)}} if mask else None


def test_an_entry_is_inserted_counted_modified_and_deleted(device):
    key = 1 << 127 | 5
    write(device, INSERT, entry(EXACT, [exact(key)], 7))
    assert [chosen(device, EXACT, wide) for wide in (key, 5, 1 << 127)] == [7, 0, 0]
    write(device, MODIFY, entry(EXACT, [exact(key)], 8))
    assert chosen(device, EXACT, key) == 8
    assert read(device, table_id=EXACT) == [entry(EXACT, [exact(key)], 8)]
    assert read(device, table_id=EXACT, counter_data={})[0].counter_data.packet_count == 2
    write(device, DELETE, entry(EXACT, [exact(key)]))
    default = entry(EXACT, [], 9)
    default.is_default_action = True
    write(device, MODIFY, default)
    assert chosen(device, EXACT, key) == 9
    assert read(device, table_id=EXACT) == []


def test_the_longest_prefix_wins(device):
    for value, length in [(0xA0, 4), (0x80, 1), (0xAB, 8), (0xA8, 6)]:
        lpm = {"lpm": {"value": shortest(value), "prefix_len": length}}
        write(device, INSERT, entry(LPM, [lpm], length))
    assert [chosen(device, LPM, a=a) for a in (0xAB, 0xAA, 0xA1, 0xF0, 0x10)] == [8, 6, 4, 1, 0]


def test_the_highest_priority_wins_as_entries_come_and_go(device):
    rng, live = random.Random(1), {}
    for _ in range(600):
        priority = rng.randint(1, 60)
        if priority in live:
            write(device, DELETE, live.pop(priority)[-1])
        else:
            mask, (low, high) = rng.choice([0, 1, 3, 0x81, 0xF0]), sorted(rng.sample(range(255), 2))
            value = rng.getrandbits(8) & mask
            span = {"range": {"low": shortest(low), "high": shortest(high)}}
            message = entry(MIXED, [ternary(value, mask), span], priority, priority)
            write(device, INSERT, message)
            live[priority] = value, mask, low, high, message
        a, b = rng.randbytes(2)
        hits = [p for p, (v, m, low, high, _) in live.items() if a & m == v and low <= b <= high]
        assert chosen(device, MIXED, a=a, b=b) == max(hits, default=0)
    assert read(device, table_id=MIXED) == [each[-1] for each in live.values()]


def test_constant_entries_match_in_order(device):
    for a in range(256):
        expected = next((result for value, mask, result in ROWS if a & mask == value), 0)
        assert chosen(device, CONSTANT, a=a) == expected


def test_a_bad_update_is_refused_and_the_others_apply(device):
    def insert(*arguments):
        return update(INSERT, table_entry=entry(*arguments))

    batch = [
        *((insert(EXACT, [exact(key)], 10 + key), None) for key in range(4)),
        (insert(EXACT, [exact(0)], 1), "ALREADY_EXISTS"),
        (insert(EXACT, [exact(4)], 1), "RESOURCE_EXHAUSTED"),
        (insert(EXACT, [exact(1 << 128)], 1), "OUT_OF_RANGE"),
        (insert(EXACT, [], 1), "INVALID_ARGUMENT"),
        (insert(MIXED, [ternary(1, 1)], 1), "INVALID_ARGUMENT"),
        (insert(MIXED, [ternary(3, 1)], 1, 1), "INVALID_ARGUMENT"),
        (insert(MIXED, [ternary(1, 1)], 256, 1), "OUT_OF_RANGE"),
        (insert(CONSTANT, [ternary(1, 1)], 1, 1), "PERMISSION_DENIED"),
        (insert(99, [], 1), "NOT_FOUND"),
        (update(DELETE, table_entry=entry(EXACT, [exact(9)])), "NOT_FOUND"),
        (update(MODIFY, meter_entry={}), "UNIMPLEMENTED"),
        (multicast(INSERT, 0), "INVALID_ARGUMENT"),
        (multicast(INSERT, 1, [(512, 0)]), "INVALID_ARGUMENT"),
        (multicast(MODIFY, 1), "NOT_FOUND"),
        (insert(MIXED, [], 44, 1), None),
    ]
    with pytest.raises(WriteError) as refusal:
        device.write(each for each, _ in batch)
    codes = {at: error.code for at, error in refusal.value.failures.items()}
    assert codes == {at: code for at, (_, code) in enumerate(batch) if code}
    assert [chosen(device, EXACT, key) for key in range(5)] == [10, 11, 12, 13, 0]
    assert chosen(device, MIXED) == 44
