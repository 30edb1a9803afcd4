"""Several threads give the frames, registers and counts that one gives."""

import random
import socket
import struct
from contextlib import ExitStack, closing, suppress

import pytest
from p4src.dataplane.rig import EPOCH, Rig, frame
from softswitch.programs import MODIFY, Program, assign, call, mirror, operand, update
from softswitch.running import HOST, MAC, UDP_PORT, plugged, running

from netsum_controller.switches.entries import MODE_HOLD, MODE_PREEMPT
from netsum_controller.switches.pipeline import action, key
from netsum_p4runtime import p4runtime
from netsum_protocol.wire import CPU_PORT, Header, Kind
from netsum_softswitch import SoftSwitch, UdpPorts, loop
from netsum_softswitch.native import runtime

THREADS = 4
PORTS = (0, 1, CPU_PORT, 3)
"""One for each thread, in the threads' order, which is that of a shared turn."""
READS = 8
"""Frames that a turn takes from a port."""
EVERYTHING = [p4runtime.Entity(counter_entry={}), p4runtime.Entity(register_entry={})]


@pytest.fixture(autouse=True)
def every_turn_is_shared(monkeypatch):
    monkeypatch.setattr(loop, "BUSY_FRAMES", 0)


def shared_turn(device, arriving):
    """What leaves each port, and how many frames each thread ran."""
    with ExitStack() as stack:
        pairs = {port: socket.socketpair(type=socket.SOCK_SEQPACKET) for port in PORTS}
        for end in (end for pair in pairs.values() for end in pair):
            stack.enter_context(end).setblocking(False)
        threads = stack.enter_context(closing(loop.Loop(THREADS)))
        for port, (near, far) in pairs.items():
            threads.add(port, runtime().ss_frame_port_new(far.fileno(), port))
            for each in arriving[port]:
                near.send(each)
        threads.run(device.core)
        threads.run(None)  # This waits for the turn.
        left = {port: [] for port in PORTS}
        for port, (near, _) in pairs.items():
            with suppress(BlockingIOError):
                while True:
                    left[port].append(near.recv(999))
        return left, threads.thread_counts()


def assert_as_one_thread(shared, alone, arriving):
    """Returns how many frames each thread ran."""
    sent = [out for port in PORTS for each in arriving[port] for out in alone.process(port, each)]
    left, counts = shared_turn(shared, arriving)
    assert left == {port: [each for at, each in sent if at == port] for port in PORTS}
    return counts


def mixing(register, index):
    """What this leaves in the register and the packet shows the order of a cell's packets."""
    return [
        call("register_read", "h.old", register, index),
        assign("h.value", ("+", ("*", "h.old", 31), "h.value")),
        call("register_write", register, index, "h.value"),
    ]


def two_indices(program, wide, narrow):
    program.ingress(*mixing(wide, "h.a"), *mixing(narrow, ("&", "h.b", 15)))


def many_rows(program, wide, _):
    program.ingress(*(p for n in range(5) for p in mixing(wide, ("^", "h.a", 9 * n))))


def branch_on_a_register(program, wide, narrow):
    program.ingress(*mixing(wide, "h.a"))
    program.ingress(assign("h.b", ("&", "h.b", 15)))
    program.ingress(*mixing(narrow, "h.b"))
    branch(program, "table2", ("&", "h.value", 1), "table3")


def index_from_a_register(program, wide, narrow):
    program.ingress(*mixing(wide, "h.a"), *mixing(narrow, ("&", "h.value", 15)))


def index_from_a_branch(program, wide, narrow):
    program.ingress(*mixing(wide, "h.a"))
    program.ingress(assign("h.b", 3))
    program.ingress(*mixing(narrow, ("&", "h.b", 15)))
    branch(program, "table1", ("&", "h.value", 1), "table2", otherwise="table3")


def index_from_a_jump(program, wide, narrow):
    skip = call("_jump_if_zero", ("&", "h.value", 1), 5)
    program.ingress(*mixing(wide, "h.a"), skip, assign("h.b", 3), *mixing(narrow, ("&", "h.b", 15)))


def register_in_egress(program, wide, _):
    program.egress(*mixing(wide, "h.a"))


def branch(program, after, condition, then, otherwise=None):
    control = program.json["pipelines"][0]
    next(t for t in control["tables"] if t["name"] == after)["base_default_next"] = "if"
    ways = {"true_next": then, "false_next": otherwise}
    control["conditionals"].append({"name": "if", "expression": operand(condition), **ways})


def devices(logic):
    program = Program(a=8, b=8, to=8, old=32, value=32)
    logic(program, program.register("wide", 64, 64), program.register("narrow", 32, 16))
    counter = program.counter("frames", 64)
    program.start["parser_ops"].append(call("set", "std.egress_spec", "h.to"))
    program.egress(call("count", counter, "h.a"))
    return program.device(), program.device()


def random_frames(rng):
    def one():
        fields = rng.randrange(70), rng.randrange(256), rng.choice([0, 1, 3]), rng.getrandbits(32)
        return struct.pack("!BBB4xI", *fields)

    return {port: [one() for _ in range(READS)] for port in PORTS}


@pytest.mark.parametrize(
    ("logic", "divisible"),
    [
        (two_indices, True),
        (many_rows, True),
        (branch_on_a_register, True),
        (index_from_a_register, False),
        (index_from_a_branch, False),
        (index_from_a_jump, False),
        (register_in_egress, False),
    ],
)
def test_only_a_program_whose_rows_are_known_beforehand_is_shared(logic, divisible):
    rng, (shared, alone) = random.Random(1), devices(logic)
    if not divisible:
        assert shared_turn(shared, random_frames(rng))[1] == [READS * len(PORTS), 0, 0, 0]
        return
    counts = [assert_as_one_thread(shared, alone, random_frames(rng)) for _ in range(8)]
    assert all(map(sum, zip(*counts, strict=True)))
    assert shared.read(EVERYTHING) == alone.read(EVERYTHING)


def test_a_write_replaces_every_threads_count():
    shared, _ = devices(two_indices)
    shared_turn(shared, random_frames(random.Random(2)))
    shared.write([update(MODIFY, counter_entry={"counter_id": 1, "data": {"packet_count": 5}})])
    assert {each.counter_entry.data.packet_count for each in shared.read(EVERYTHING[:1])} == {5}


def test_stuck_bits_keep_the_switch_to_one_thread():
    shared, _ = devices(two_indices)
    shared.stick("narrow", 3, 7)
    assert shared_turn(shared, random_frames(random.Random(3)))[1][1:] == [0, 0, 0]


def test_jobs_preempt_each_other_while_their_pages_move():
    rng, rigs, hosts = random.Random(4), (Rig(), Rig()), (0, 1, 3)
    groups = {1: None, 2: None, 3: {"untracked": 1, "contest": 2}}
    for rig in rigs:
        for group, baseline in groups.items():
            rig.group(group, hosts, baseline=baseline)

    def packet(port, turn):
        if port == CPU_PORT:
            return frame(port, Header(kind=Kind.SWEEP, aux=rng.randrange(128)))
        rank, (kind,) = hosts.index(port), rng.choices(list(kinds), list(kinds.values()))
        name = {"group": rng.choice(list(groups)), "epoch": EPOCH, "seq": turn + rng.randrange(4)}
        words = [rng.getrandbits(32) for _ in range(32 * (kind == Kind.CONTRIBUTION))]
        return frame(port, Header(kind=kind, source=rank, bitmap=1 << rank, **name), words)

    kinds, counts = {Kind.CONTRIBUTION: 12, Kind.PROBE: 1, Kind.FLUSH: 1}, []
    for turn in range(60):
        group = rng.choice(list(groups))
        page = action(
            "map_page",
            mode=rng.choice([MODE_PREEMPT, MODE_PREEMPT, MODE_HOLD]),
            tracker_page=rng.randrange(3),
            first_slot=rng.choice([0, 13, 45]),
            slot_mask=rng.choice([3, 31]),
            priority=rng.randrange(2, 30),
            layer_cap=0,
        )
        for rig in rigs:
            rig.device.write([rig.pipeline.update(MODIFY, key("pages", group=group), page)])
        arriving = {port: [packet(port, turn) for _ in range(READS)] for port in PORTS}
        counts.append(assert_as_one_thread(*(rig.device for rig in rigs), arriving))
    assert all(map(sum, zip(*counts, strict=True)))
    for event in ("preempting", "summed", "diverted", "split"):
        shared, alone = ([rig.events(group, event) for group in groups] for rig in rigs)
        assert shared == alone and any(shared)
    for name in ("tag_seq", "tag_priority", "slot_bitmap", "slot_check", "tracker_seen"):
        assert rigs[0].device.registers(name) == rigs[1].device.registers(name)


def test_a_served_switch_has_threads_for_each_program_that_it_loads():
    with running(count=2, threads=2) as (switch, _, client), plugged(switch, 1) as host:
        for loads in (1, 2):
            client.load(mirror().config())
            host.send(b"payload")
            assert host.recv(99).endswith(b"payload")
            client.load(mirror().config())
            assert switch.thread_counts() == [0, loads]


@pytest.mark.parametrize("threads", [0, loop.MAX_THREADS + 1])
def test_too_few_or_too_many_threads_are_refused(threads):
    assert runtime().SS_THREADS == loop.MAX_THREADS
    with pytest.raises(ValueError, match=f"1 to 16 threads, not {threads}"):
        SoftSwitch(UdpPorts(1, HOST, MAC, UDP_PORT), threads=threads)
