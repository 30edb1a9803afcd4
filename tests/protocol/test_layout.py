"""The P4 program, the C engine and the Scapy layers, each against netsum_protocol.wire."""

import json
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from support.paths import ROOT

from netsum.codec.runs import raw_run
from netsum.native import ffi, lib
from netsum.scapy.layers import Netsum, Words
from netsum_pipelines import PROGRAM, SHIPPED_WORDS, shipped
from netsum_protocol import wire
from netsum_protocol.wire import Contest, Flag, Header, Kind, Op, State, TrafficClass

C_HEADER = ROOT / "hostlib/netsum/native/codec/wire.h"
BITS = [8 * struct.calcsize(f"!{code}") for code in wire.LAYOUT.format[1:].replace(" ", "")]
FIELDS = list(zip(Header._fields, BITS, strict=True))
CONSTANTS = {
    **{name: value for name, value in vars(wire).items() if name.isupper()},
    **{
        f"{enum.__name__.upper()}_{member.name}": member.value
        for enum in (Kind, Flag, Op, State, Contest)
        for member in enum
    },
    **{f"CLASS_{member.name}": member.value for member in TrafficClass},
    "SWITCH_MAC": int(wire.SWITCH_MAC.replace(":", ""), 16),
}


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_the_compiled_p4_has_the_layout(words):
    program = json.loads((shipped(words) / PROGRAM).read_text())
    types = {t["name"]: [tuple(f[:2]) for f in t["fields"]] for t in program["header_types"]}
    # A slot keeps group, epoch and target in one register, so they are one field in P4.
    assert FIELDS[4:7] == [("group", 16), ("epoch", 8), ("target", 8)]
    assert types["netsum_t"] == [*FIELDS[:4], ("owner", 32), *FIELDS[7:]]
    assert [bits for _, bits in types["payload_t"]] == [32] * words


def test_the_c_struct_has_the_layout():
    body = re.search(r"typedef struct \{(.*?)\} header;", C_HEADER.read_text(), re.S)[1]
    declarations = re.findall(r"uint(\d+)_t ([^;]+);", body)
    assert [(n, int(bits)) for bits, names in declarations for n in names.split(", ")] == FIELDS


@pytest.mark.parametrize("path", [ROOT / "p4src/shared/headers.p4", C_HEADER], ids=["p4", "c"])
def test_constants_agree(path):
    found = re.findall(r"\b([A-Z][A-Z0-9_]+) = (0x[0-9a-f]+|\d+)\s*[,;}]", path.read_text())
    stated = {name: int(value, 0) for name, value in found}
    assert {"VERSION", "TARGET_ALL", "KIND_FLUSH", "FLAG_URGENT"} <= stated.keys()
    assert stated == {name: CONSTANTS.get(name) for name in stated}


def test_scapy_builds_and_dissects_every_field():
    header = Header.unpack(bytes(range(0x81, 0x81 + wire.HEADER_BYTES)))
    words = [0xFFFF_FFFF - 0x0101_0101 * (i % 200) - i for i in range(360)]
    datagram = header.pack() + struct.pack("!360I", *words)
    assert bytes(Netsum(**header._asdict()) / Words(words=words)) == datagram
    parsed = Netsum(datagram)
    assert Header(*(int(getattr(parsed, name)) for name in Header._fields)) == header
    assert parsed.carried() == words


@pytest.mark.parametrize("ports", [(wire.UDP_PORT, 40000), (40000, wire.UDP_PORT)])
def test_a_capture_dissects_in_both_directions(ports):
    beat = Header(kind=Kind.HEARTBEAT, op=State.LEAVING).pack()
    frame = IP(src="127.0.0.1", dst="127.0.0.1") / UDP(sport=ports[0], dport=ports[1]) / beat
    assert IP(bytes(frame))[Netsum].sprintf("%kind% %op%") == "HEARTBEAT LEAVING"


def test_the_c_engine_and_scapy_write_the_same_packets():
    config = {"words": 32, "ranks": 5, "rank": 3, "group": 0x0102, "epoch": 7, "ring": 32}
    first_seq = 0xFFFF_FFFE
    engine = lib.ns_engine_new(ffi.new("ns_config *", config | {"first_seq": first_seq}), 0)
    words = np.random.default_rng(0).integers(1 << 32, size=32, dtype=np.uint32)
    run = raw_run(words, None, words.nbytes, layer=9)
    lib.ns_engine_submit(engine, run.c)
    buffer = ffi.new("uint8_t[]", wire.packet_bytes(32))
    beat, contribution = [
        ffi.buffer(buffer, lib.ns_engine_poll(engine, buffer, 0))[:] for _ in range(2)
    ]
    lib.ns_engine_free(engine)

    name = {"group": 0x0102, "epoch": 7, "source": 3, "seq": first_seq}
    assert beat == bytes(Netsum(kind=Kind.HEARTBEAT, target=255, aux=first_seq, **name))
    header = Netsum(kind=Kind.CONTRIBUTION, target=first_seq % 5, bitmap=8, layer=9, **name)
    assert contribution == bytes(header / Words(words=words.tolist()))


def test_importing_netsum_leaves_scapy_alone():
    code = "import sys, netsum; netsum.join; assert 'scapy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
