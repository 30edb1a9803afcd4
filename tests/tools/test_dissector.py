"""tshark must find in a capture what wire.py, or a real job, put there."""

import random
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from netsum_protocol import wire
from netsum_protocol.wire import Flag, Header, Kind, Op, State

pytestmark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not on PATH")

DISSECTOR = Path(wire.__file__).with_name("netsum.lua")
INFO = "_ws.col.Info"
HEADERS = 14 + wire.IP_UDP_BYTES


def frame(payload, sport=40000, dport=wire.UDP_PORT, snap=None):
    link = Ether(src="02:00:00:00:00:01", dst=wire.SWITCH_MAC) / IP(src="10.0.0.1", dst="10.0.0.9")
    whole = bytes(link / UDP(sport=sport, dport=dport) / payload)
    captured = Ether(whole if snap is None else whole[: HEADERS + snap])
    captured.wirelen = len(whole)
    return captured


@pytest.fixture
def dissect(tmp_path):
    """The named fields of each frame. No frame may make the Lua fail."""

    def run(frames, *fields):
        wrpcap(str(tmp_path / "frames.pcap"), frames)
        command = ["tshark", "-n", "-r", "frames.pcap", "-X", f"lua_script:{DISSECTOR}"]
        command += ["-T", "fields", "-e", "_ws.lua.error", *(f"-e{field}" for field in fields)]
        # In this home, a copy that the user has installed is not loaded beside ours.
        env = {"HOME": str(tmp_path), "PATH": str(Path(shutil.which("tshark")).parent)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "Lua" not in done.stderr, done.stderr
        rows = [line.split("\t") for line in done.stdout.splitlines()]
        assert [row[0] for row in rows] == [""] * len(frames)
        return [row[1:] for row in rows]

    return run


def test_every_field_flag_and_word_of_every_kind(dissect):
    rng = random.Random(1)
    packets = [
        (
            Header.unpack(rng.randbytes(wire.HEADER_BYTES))._replace(
                version=wire.VERSION, kind=kind
            ),
            [rng.getrandbits(32) for _ in range(count)],
        )
        for kind in Kind
        for count in (0, 32, 360)
    ]
    frames = [frame(h.pack() + struct.pack(f"!{len(words)}I", *words)) for h, words in packets]
    names = [*Header._fields, *(f"flags.{flag.name.lower()}" for flag in Flag), "count"]
    rows = dissect(frames, INFO, "netsum.word", *(f"netsum.{name}" for name in names))
    for (header, words), (info, shown, *values) in zip(packets, rows, strict=True):
        numbers = [int({"True": "1", "False": "0"}.get(value, value), 0) for value in values]
        assert numbers == [*header, *(bool(header.flags & flag) for flag in Flag), len(words)]
        assert [int(word, 0) for word in shown.split(",") if word] == words
        assert info.split()[0] == Kind(header.kind).name


def test_the_info_column(dissect):
    chunk = Header(group=7, epoch=2, seq=2**32 - 1, source=3, target=1, bitmap=0b1000)
    name = "group=7.2 seq=4294967295 from=3"
    everyone = {"target": wire.TARGET_ALL, "bitmap": 2**32 - 1}

    def packet(kind, words=0, **fields):
        return chunk._replace(kind=kind, **fields).pack() + bytes(4 * words)

    lines = {
        packet(Kind.CONTRIBUTION, 32): f"CONTRIBUTION {name} to=1 ranks=3 words=32",
        packet(Kind.PARTIAL, 32, bitmap=0b100111, flags=Flag.EVICTED, aux=9 << 16 | 5): (
            f"PARTIAL {name} to=1 ranks=0-2,5 words=32 [EVICTED] by group 9"
        ),
        packet(Kind.RESULT, flags=Flag.REDUCED | Flag.CONGESTED, **everyone): (
            f"RESULT {name} to=all ranks=0-31 zeros [REDUCED,CONGESTED]"
        ),
        packet(Kind.MAXIMUM, 32, op=Op.MAX64, flags=Flag.SOURCED, rack_aux=3): (
            f"MAXIMUM {name} to=1 ranks=3 MAX64 root=3 words=32 [SOURCED]"
        ),
        packet(Kind.RESULT, flags=Flag.OWNED, rack_aux=2): (
            f"RESULT {name} to=1 ranks=3 root=2 spared [OWNED]"
        ),
        packet(Kind.PROBE, aux=0b11): f"PROBE {name} to=1 seen=0-1",
        packet(Kind.RESULT, level=1): f"RESULT {name} to=1 level=1 racks=3 zeros",
        packet(Kind.PROBE): f"PROBE {name} to=1 seen=none",
        packet(Kind.AVOID, aux=7): f"AVOID {name} to=1 switch=7",
        packet(Kind.ECHO, 360): "ECHO words=360",
        packet(Kind.SWEEP, aux=4097): "SWEEP slot=4097",
    }
    for kind in (Kind.RESEND, Kind.ASK, Kind.FLUSH):
        lines[packet(kind)] = f"{kind.name} {name} to=1"
    for op in set(Op) - {Op.SUM}:
        lines[packet(Kind.PARTIAL, op=op)] = f"PARTIAL {name} to=1 ranks=3 {op.name} zeros"
    for state in State:
        lines[packet(Kind.HEARTBEAT, op=state)] = f"HEARTBEAT {name} to=1 {state.name} blames=3"
    # As the switch sends them.
    frames = [frame(payload, sport=wire.UDP_PORT, dport=40000) for payload in lines]
    infos, winners = zip(*dissect(frames, INFO, "netsum.winner"), strict=True)
    assert list(infos) == list(lines.values())
    assert [winner for winner in winners if winner] == ["9"]


def test_a_malformed_packet_is_marked_with_its_fault(dissect):
    good = Header(kind=Kind.ASK).pack()
    unknown = max(Kind) + 1
    faults = {good[:n]: f"{n} bytes, and the header takes 32" for n in range(1, len(good))}
    faults[Header(version=9, kind=Kind.ASK).pack()] = "unknown version 9"
    faults[Header(kind=0).pack()] = "unknown kind 0"
    faults[Header(kind=unknown).pack()] = f"unknown kind {unknown}"
    faults[good + bytes(6)] = "a payload of 6 bytes is not whole words"
    *bad, last = dissect([*map(frame, faults), frame(good)], INFO, "netsum.malformed")
    assert [info for info, _ in bad] == [f"Malformed: {fault}" for fault in faults.values()]
    assert all(mark for _, mark in bad)
    assert last[1] == ""


def test_a_packet_cut_by_the_capture_is_not_malformed(dissect):
    packet = Header(kind=Kind.ECHO, group=7).pack() + struct.pack("!32I", *range(1, 33))
    frames = [frame(packet, snap=snap) for snap in (7, 32, 42)]
    assert dissect(frames, INFO, "netsum.group", "netsum.word", "netsum.malformed") == [
        ["Header cut short by the capture", "7", "", ""],
        ["ECHO words=32", "7", "", ""],
        ["ECHO words=32", "7", "0x00000001,0x00000002", ""],
    ]


def test_a_capture_of_a_job(dissect, terminals, mininet, switch, tmp_path):
    terminals.folder = tmp_path
    (tmp_path / "job.py").write_text(
        "import netsum, numpy as np\n"
        "with netsum.join() as group:\n"
        "    group.all_reduce(np.arange(3200, dtype=np.int32) + 1000 * group.rank)\n"
    )
    terminals.run(f"netsum testbed star:2 --switch {switch} --words 32 --pcap out -- python job.py")
    frames = [each for path in (tmp_path / "out").glob("*.pcap") for each in rdpcap(str(path))]
    rows = dissect(frames, INFO, "netsum.word", "netsum.malformed")
    assert not [info for info, _, malformed in rows if malformed]
    sums = {
        int(word, 0)
        for info, words, _ in rows
        if info.startswith("RESULT") and words
        for word in words.split(",")
    }
    assert sums >= {2 * i + 1000 for i in range(3200)}
