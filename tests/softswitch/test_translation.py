"""Parsers, externs and the way from ingress to egress behave as in simple_switch."""

import random
import struct
import zlib

from softswitch.programs import INSERT, Program, assign, call, multicast, pack, ref, update

from netsum_p4runtime import p4runtime


def test_a_stack_is_parsed_until_its_end_and_errors_reach_ingress():
    program = Program(error=8)
    labels = [program.header(f"label{n}", {"last": 1, "value": 7}) for n in range(3)]
    program.json["header_stacks"] = [{"name": "labels", "header_ids": labels}]
    program.start["transitions"] = [{"type": "default", "next_state": "label"}]
    state = {
        "name": "label",
        "parser_ops": [call("extract", ref("stack", "labels"))],
        "transition_key": [ref("stack_field", ["labels", "last"])],
        "transitions": [{"value": "0x00", "mask": None, "next_state": "label"}],
    }
    program.json["parsers"][0]["parse_states"].append(state)
    pop = call("pop", ref("header_stack", "labels"), 1)
    device = program.ingress(assign("h.error", "std.parser_error"), pop).device()
    assert device.process(1, b"\xff\x01\x82rest") == [(0, b"\x00\x82rest")]
    assert device.process(1, b"\xff\x01\x02") == [(0, b"\x01\x02")]  # PacketTooShort
    assert device.process(1, b"\xff\x01\x02\x03\x04") == [(0, b"\x03\x02\x03\x04")]  # out of bounds
    assert device.process(1, b"") == [(0, b"")]


def test_each_replica_starts_from_what_ingress_left():
    words = {f"w{n}": 32 for n in range(8)}
    program = Program(group=8, port=8, kind=8, **words)
    program.ingress(assign("std.mcast_grp", "h.group"), assign("std.egress_spec", "h.port"))
    program.egress(
        assign("h.w3", ("+", "h.w3", "std.egress_rid")),
        assign("h.kind", "std.instance_type"),
        assign("std.egress_spec", ("?", ("==", "std.egress_port", 9), 511, 0)),
    )
    device = program.device()
    device.write([multicast(INSERT, 7, [(2, 10), (9, 1), (2, 20), (3, 30)])])

    def frame(group, kind=0, added=0):
        return struct.pack("!3B8I", group, 4, kind, 0, 1, 2, 3 + added, 4, 5, 6, 7) + b"rest"

    copies = [(2, frame(7, 5, 10)), (2, frame(7, 5, 20)), (3, frame(7, 5, 30))]
    assert device.process(1, frame(7)) == copies
    assert device.process(1, frame(0)) == [(4, frame(0))]
    assert device.process(1, frame(8)) == []


def test_exit_ends_ingress_but_not_egress():
    program = Program(a=8, b=8, c=8).ingress(assign("h.a", 1), call("exit"))
    program.ingress(assign("h.b", 2)).egress(assign("h.c", 3))
    assert program.device().process(1, bytes(3)) == [(0, b"\x01\x00\x03")]


def test_a_rolled_loop_keeps_the_order_of_dependent_statements():
    program = Program(row=8, **{f"w{n}": 32 for n in range(20)})
    program.header("scalars", {"held": 32}, metadata=True)
    statements = []
    for n in range(1, 20):
        register = program.register(f"r{n}", 32, 256)
        statements += [
            call("register_read", "scalars.held", register, "h.row"),
            assign(f"h.w{n}", ("+", ("+", f"h.w{n}", f"h.w{n - 1}"), "scalars.held")),
            call("register_write", register, "h.row", f"h.w{n}"),
        ]
    device, rng, held = program.ingress(*statements).device(), random.Random(1), [0] * 20
    for _ in range(3):
        words = [rng.getrandbits(32) for _ in range(20)]
        frame = struct.pack("!B20I", 9, *words)
        for n in range(1, 20):
            held[n] = words[n] = (words[n] + words[n - 1] + held[n]) % 2**32
        assert device.process(1, frame) == [(0, struct.pack("!B20I", 9, *words))]
    assert [device.registers(f"r{n}")[9] for n in range(1, 20)] == held[1:]


def test_a_rolled_loop_may_skip_fields_and_change_its_factors():
    program = Program(total=64, **{f"w{n}": 32 for n in range(20)})
    rng, statements = random.Random(1), []
    factors = [rng.getrandbits(32) for _ in range(10)]
    for n, factor in zip(range(0, 20, 2), factors, strict=True):
        statements += [
            assign(f"h.w{n}", ("usat_cast", ("-", f"h.w{n}", f"h.w{n + 1}"), 32)),
            assign("h.total", ("+", ("*", "h.total", 3), ("*", f"h.w{n}", factor))),
        ]
    words, total = [rng.getrandbits(32) for _ in range(20)], 0
    frame = struct.pack("!Q20I", total, *words)
    for n, factor in zip(range(0, 20, 2), factors, strict=True):
        words[n] = max(0, words[n] - words[n + 1])
        total = (3 * total + words[n] * factor) % 2**64
    assert 0 < words.count(0) < 10
    device = program.ingress(*statements).device()
    assert device.process(1, frame) == [(0, struct.pack("!Q20I", total, *words))]


def test_registers_and_counters_are_shared_with_the_control_plane():
    program = Program(index=32, value=72)
    register, counter = program.register("wide", 70, 4), program.counter("seen", 4)
    program.ingress(
        call("register_read", "h.value", register, "h.index"),
        call("register_write", register, "h.index", ("+", "h.value", 1)),
        call("count", counter, "h.index"),
    )
    device, top = program.device(), (1 << 70) - 1
    cell = {"register_id": 1, "index": {"index": 2}, "data": {"bitstring": top.to_bytes(9, "big")}}
    device.write([update("MODIFY", register_entry=cell)])
    assert device.process(1, pack((32, 72), (2, 0))) == [(0, pack((32, 72), (2, top)))]
    device.process(1, pack((32, 72), (3, 0)) + b"abc")
    outside = pack((32, 72), (1 << 31, 77))
    assert device.process(1, outside) == [(0, outside)]
    assert device.registers("wide") == [0, 0, 0, 1]
    counts = [e.counter_entry.data for e in device.read([p4runtime.Entity(counter_entry={})])]
    assert [(c.packet_count, c.byte_count) for c in counts] == [(0, 0), (0, 0), (1, 13), (1, 16)]


def test_hashes_and_checksums():
    program = Program(text=72, crc32=32, crc16=16, checksum=16, bad=8)
    text = [ref("field", ["h", "text"])]
    program.json["calculations"] = [
        *({"name": algo, "algo": algo, "input": text} for algo in ("crc32", "crc16")),
        {"name": "csum", "algo": "csum16", "input": [*text, {"type": "payload"}]},
    ]
    program.json["checksums"] = [
        {"type": "generic", "target": ["h", "checksum"], "calculation": "csum"}
    ]
    hashed = "modify_field_with_hash_based_offset"
    program.ingress(
        call(hashed, "h.crc32", 0, ref("calculation", "crc32"), 1 << 32),
        call(hashed, "h.crc16", 5, ref("calculation", "crc16"), 1000),
        assign("h.bad", "std.checksum_error"),
    )
    device = program.device()
    checksum = 0xFFFF - sum(struct.unpack("!6H", b"123456789xyz")) % 0xFFFF
    # 0xBB3D is the published check value of CRC-16/ARC.
    head = b"123456789" + struct.pack("!IHH", zlib.crc32(b"123456789"), 5 + 0xBB3D % 1000, checksum)
    assert device.process(1, b"123456789" + bytes(9) + b"xyz") == [(0, head + b"\x01xyz")]
    assert device.process(1, head + b"\x01xyz") == [(0, head + b"\x00xyz")]
