"""The C targets: their sources, their first inputs, and how they are built and replayed."""

import struct
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from fuzz.recording import recording_device
from p4src.dataplane import rig
from support.simulated.switch import shipped_build

from netsum.native.build import library as engine_library
from netsum_controller.switches.entries import MODE_HOLD, mac_number
from netsum_protocol import wire
from netsum_protocol.wire import Header, Kind
from netsum_softswitch.prebuild import pipeline_library, runtime_library
from netsum_softswitch.translator import translate

HERE = Path(__file__).parent
SANITIZERS = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
QUICK = ("-O0", "-Dalways_inline=unused", "-Dtarget_clones(...)=unused")
"""Forced inlining and a variant for each vector unit are most of the time to compile."""
WORDS = 32
HOSTS = (0, 1, 2)


class Target(NamedTuple):
    name: str
    sources: Callable[[], dict[str, str]]
    """By file name. Each .c file is compiled."""
    seeds: Callable[[], Iterable[bytes]] = tuple
    """Beside the committed corpus."""


def _own(*names):
    return {name: (HERE / name).read_text() for name in ("input.h", *names)}


def _runtime(*units):
    sources = runtime_library().sources
    return {name: text for name, text in sources.items() if name.endswith(".h") or name in units}


def _engine_sources():
    sources = engine_library().sources.items()
    return {name: text for name, text in sources if not name.startswith("io/")} | _own(
        "engine_target.c"
    )


def switch_sources(program, commands, **constants):
    constants |= {"CPU_PORT": wire.CPU_PORT, "COMMAND_WORDS": len(commands)}
    setup = [f"#define {name} {value}" for name, value in constants.items()]
    setup.append(f"static const u64 commands[] = {{{''.join(f'{w}u, ' for w in commands)}0}};")
    return {
        **_runtime("commands.c", "core.c", "queue.c", "table.c"),
        **pipeline_library(program).sources,
        **_own("switch_target.c"),
        "setup.h": "\n".join(setup),
    }


def _netsum_sources():
    """Groups of every kind on one switch. A host's rank is its port."""
    switch = rig.Rig(WORDS, recording_device)
    switch.group(1, HOSTS)
    switch.group(2, HOSTS[:2], priority=20, mode=MODE_HOLD)
    switch.group(3, HOSTS[:2], rack=1)
    switch.group(4, HOSTS[:2], baseline={"untracked": 1, "through_reducer": 1, "contest": 2})
    switch.group(5, HOSTS[:2], baseline={"contest": 3})
    switch.group(6, rig.DOWNLINKS)
    switch.queues({1: 3, 255: 7})
    switch.shed(wire.TrafficClass.RELIABLE, 1)
    program = shipped_build(WORDS).program
    counters = translate(program).memory.counters
    drops = next(block for name, block in counters.items() if name.endswith("drops"))
    return switch_sources(
        program,
        switch.device.core.commands,
        DROPS_AT=drops.address(0, 0),
        DROPS_STRIDE=drops.stride,
        SWITCH_MAC_PREFIX=mac_number(wire.SWITCH_MAC) >> 16,
        UDP_PORT=wire.UDP_PORT,
        WORDS=WORDS,
        EPOCH=rig.EPOCH,
        HOST_PORTS=min(rig.UPLINKS),
        LAST_GROUP=5,
    )


def switch_input(*frames):
    """Of (port, frame) pairs."""
    return b"".join(struct.pack("!BH", min(port, 15), len(f)) + f for port, f in frames)


def _netsum_seeds():
    def sent(port, kind, group, source, **fields):
        level = int(port in rig.NEIGHBOURS)
        header = Header(
            kind=kind, group=group, epoch=rig.EPOCH, source=source, level=level, **fields
        )
        words = range(WORDS) if kind == Kind.CONTRIBUTION and not source else ()
        return port, rig.frame(port, header, words)

    for group, ports in {**dict.fromkeys(range(1, 6), HOSTS[:2]), 6: rig.DOWNLINKS}.items():
        first = sent(ports[0], Kind.CONTRIBUTION, group, 0)
        for kind in (Kind.CONTRIBUTION, Kind.PROBE, Kind.FLUSH, Kind.RESULT):
            yield switch_input(first, sent(ports[1], kind, group, 1))
        yield switch_input(first, sent(1, Kind.CONTRIBUTION, 2, 1, seq=1))
        yield switch_input(first, sent(wire.CPU_PORT, Kind.SWEEP, 0, 0))
    for kind in (Kind.RESULT, Kind.HEARTBEAT, Kind.ASK):
        yield switch_input(sent(rig.UPLINKS[0], kind, 3, 0, target=1))


def _offload_seeds():
    from scapy.layers.inet import IP, TCP, UDP
    from scapy.layers.inet6 import IPv6
    from scapy.layers.l2 import Ether

    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    for network in (IP(src="10.0.0.1", dst="10.0.0.2"), IPv6(src="fd00::1", dst="fd00::2")):
        for transport in (TCP(flags="A"), UDP()):
            frame = bytes(link / network / transport / bytes(range(20)))
            yield struct.pack("=BBHHHH", 0, 1, 0, 8, 0, 0) + frame


TARGETS = (
    Target("engine", _engine_sources),
    Target("offload", lambda: _runtime("offload.c") | _own("offload_target.c"), _offload_seeds),
    Target("switch", _netsum_sources, _netsum_seeds),
)


def write(sources, folder):
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def build(sources, folder, *compiler):
    write(sources, folder)
    units = [name for name in sources if name.endswith(".c")]
    flags = ["-std=c11", "-D_GNU_SOURCE=", "-w", "-pthread", *SANITIZERS]
    subprocess.run([*compiler, *flags, *units, "-lm", "-o", "target"], cwd=folder, check=True)
    return folder / "target"


def replay(sources, inputs, folder):
    """Runs the inputs under the sanitizers of the ordinary compiler, and asserts that all pass."""
    program = build(sources | _own("replay.c"), folder, "cc", *QUICK)
    stream = b"".join(struct.pack("=I", len(each)) + each for each in inputs)
    done = subprocess.run([program], input=stream, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:4000]
    assert int(done.stdout) == len(inputs) > 0
